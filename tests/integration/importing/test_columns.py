"""Matching columns to fields, and telling data rows from headers and footers."""

from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest


@dataclass
class Parcel:
    order_id: int
    express: bool = False


@dataclass
class Item:
    item: str
    price: Decimal


ITEMS = "item,price\ntea,2.50\njam,3.00\n"
ITEM_ROWS = [{"item": "tea", "price": "2.50"}, {"item": "jam", "price": "3.00"}]


@pytest.mark.parametrize(
    "content",
    [
        "order_id,Express\n7,yes\n",
        "Order ID,EXPRESS?\n7,yes\n",
        "orderId;express\n7;yes\n",
        "Exported,today\nOrder-ID,Express\n7,yes\n",
        '{"OrderId": 7, "Express": true}\n',
    ],
)
@pytest.mark.parametrize("annotation", [Parcel, Parcel | None])
def test_columns_match_fields_ignoring_case_and_separators(importer, annotation, content):
    assert importer.import_payloads(annotation, content) == [Parcel(7, express=True)]
    assert importer.stderr == ""


def test_every_pydantic_alias_matches(importer):
    class Account(pydantic.BaseModel):
        number: int = pydantic.Field(0, validation_alias=pydantic.AliasChoices("id", "ref"))

    for column in ("ID", "Ref", "number"):
        assert importer.import_payloads(Account, f"{column}\n7\n")[0].number == 7


@pytest.mark.parametrize("content", ["order_id,expres\n7,yes\n", '{"order_id": 7, "expres": true}'])
def test_unknown_column_is_rejected_when_a_field_has_no_column(importer, content):
    error = importer.get_error(Parcel, content)
    assert "line 1: " in error and "'expres'" in error and "'express'" in error
    assert "--allow-extra-columns" in error
    assert importer.import_payloads(Parcel, content, "--allow-extra-columns") == [Parcel(7)]


def test_unknown_column_gets_one_warning_when_every_field_has_a_column(importer):
    content = "order_id,express,note,type\n7,yes,a,mail\n8,no,b,mail\n"
    assert importer.import_payloads(Parcel, content) == [Parcel(7, True), Parcel(8, False)]
    assert importer.stderr.count("Warning") == importer.stderr.count("'note'") == 1
    assert "'type'" not in importer.stderr


class StrictParcel(pydantic.BaseModel, extra="forbid"):
    order_id: int


@pytest.mark.parametrize("content", ["Order ID,note\n7,a\n", '{"order_id": 7, "note": "a"}'])
@pytest.mark.parametrize("name", ["ship_order", "ship_parcel"])
def test_extra_column_is_dropped_on_request_if_the_payload_rejects_it(importer, name, content):
    @importer.queue.task
    def ship_order(order_id: int): ...

    @importer.queue.handler
    def ship_parcel(payload: StrictParcel): ...

    importer.name = name
    assert importer.run_command(content).exit_code == 1
    assert "'note'" in importer.stderr and "--allow-extra-columns" in importer.stderr
    assert "Warning" not in importer.stderr
    assert importer.run_command(content, "--allow-extra-columns").exit_code == 0
    assert [task.payload for task in importer.queue.get_pending_tasks(None)] == [{"order_id": 7}]


def test_a_function_with_arbitrary_keywords_receives_extra_columns(importer):
    @importer.queue.task
    def ship(order_id: int, **details): ...

    importer.name = "ship"
    assert importer.run_command("Order ID,note\n7,a\n").exit_code == 0
    assert importer.stderr == ""
    assert importer.queue.get_pending_tasks(None)[0].payload == {"order_id": 7, "note": "a"}


@pytest.mark.parametrize("annotation", [dict, dict[str, str]])
@pytest.mark.parametrize("content", ["Ada,Paris\nBob,Rome\n", "Ada\nBob\n", "Ada,Paris\n"])
def test_a_header_that_could_be_data_gets_a_warning(importer, annotation, content):
    importer.import_payloads(annotation, content)
    assert "line 1" in importer.stderr and "'Ada'" in importer.stderr
    assert "--columns" in importer.stderr
    importer.import_payloads(annotation, content, "--header-line", "1")
    assert importer.stderr == ""


def test_a_header_above_numbers_gets_no_warning(importer):
    assert importer.import_payloads(dict, ITEMS) == ITEM_ROWS
    assert importer.stderr == ""


def test_two_columns_for_one_field_are_rejected(importer):
    error = importer.get_error(Parcel, "order_id,express,Express\n7,yes,no\n")
    assert "'express'" in error and "'Express'" in error and "--columns" in error


@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_header_with_trailing_delimiter_above_decimal_commas(importer, row_count):
    content = "item;price;\n" + "tea;2,50\n" * row_count
    assert importer.import_payloads(Item, content) == [Item("tea", Decimal("2.50"))] * row_count
    assert importer.import_payloads(dict, content) == [{"item": "tea", "price": "2,50"}] * row_count


@pytest.mark.parametrize(
    ("footer", "row_count"),
    [
        ("Total,5.50\n", 1),
        ("TOTAL:,5.50\n\n", 1),
        ("Total (2 items),5.50\n", 1),
        ("Summe,5.50\n", 1),
        (",5.50\n", 1),
        ("(2 rows)\n", 1),
        ("Exported by Ada,\n", 1),
        ("Subtotal,5.50\nVAT,1.00\nGrand total,6.50\n", 3),
    ],
)
def test_footer_is_rejected_until_footer_rows_is_given(importer, footer, row_count):
    error = importer.get_error(dict, ITEMS + footer)
    assert "line 4: " in error and f"--footer-rows {row_count}" in error
    options = ["--footer-rows", str(row_count)]
    assert importer.import_payloads(dict, ITEMS + footer, *options) == ITEM_ROWS
    assert "line 4" in importer.stderr


def test_zero_footer_rows_keeps_the_last_row(importer):
    payloads = importer.import_payloads(Item, ITEMS + "Total,5.50\n", "--footer-rows", "0")
    assert payloads[2:] == [Item("Total", Decimal("5.50"))]


def test_data_that_resembles_a_footer_is_kept(importer):
    content = "item,price\nTotal Recall,1\n,2\nTotally,3\n,4\n"
    assert len(importer.import_payloads(dict, content)) == 4


def test_subtotal_far_from_the_end_is_rejected(importer):
    error = importer.get_error(dict, ITEMS + "Drinks Total,5.50\n" + "pie,1\n" * 50)
    assert "line 4: " in error and "'Drinks Total'" in error and "Remove" in error


@pytest.mark.parametrize("units", [",EUR", "text,[€]", "----,-----"])
def test_row_of_units_is_rejected_until_skip_rows_is_given(importer, units):
    content = ITEMS.replace("\n", f"\n{units}\n", 1)
    error = importer.get_error(dict, content)
    assert "line 2: " in error and "--skip-rows 1" in error
    assert importer.import_payloads(dict, content, "--skip-rows", "1") == ITEM_ROWS
    assert len(importer.import_payloads(dict, content, "--skip-rows", "0")) == 3


def test_title_as_wide_as_the_table_is_rejected(importer):
    assert "--header-line 2" in importer.get_error(dict, "Exported,today\n" + ITEMS)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("tea,2.50\njam,3.00\n", ["--columns", "item,price"]),
        ("tea\t2.50\njam\t3.00\n", ["--columns", "item, price"]),
        ("item,item\ntea,2.50\njam,3.00\n", ["--columns", "item,price"]),
        ("x,x\ntea,2.50\njam,3.00\n", ["--columns", "item,price"]),
        ("item,\ntea,2.50\njam,3.00\n", ["--columns", "item,price"]),
        ("Prices\n\n,Item,Cost\n0,tea,2.50\n1,jam,3.00\n", ["--columns", ",item,price"]),
        ("tea,2.50,x\njam,3.00,y\n", ["--columns", "item,price,"]),
        ("Ware,Preis\ntea,2.50\njam,3.00\n", ["--columns", "item,price", "--header-line", "1"]),
    ],
)
def test_columns_option_names_the_columns(importer, content, options):
    assert importer.import_payloads(dict, content, *options) == ITEM_ROWS


def test_columns_option_does_not_guess_whether_a_text_row_is_a_header(importer):
    content, options = "Ada,London\nBob,Paris\n", ["--columns", "name,city"]
    error = importer.get_error(dict, content, *options)
    assert "--header-line 0" in error and "--header-line 1" in error
    assert importer.import_payloads(dict, content, *options, "--header-line", "0") == [
        {"name": "Ada", "city": "London"},
        {"name": "Bob", "city": "Paris"},
    ]


@pytest.mark.parametrize("content", ["tea,2.50\n", "a,a\n1,2\n", "a,\nx,2\ny,3\n"])
def test_missing_repeated_or_empty_column_name_suggests_columns(importer, content):
    assert "--columns" in importer.get_error(dict, content)


@pytest.mark.parametrize("content", [ITEMS + "\ufeff" + ITEMS, "name\nAda\nname\nBob\n"])
def test_concatenated_files_are_rejected(importer, content):
    assert "repeats the header" in importer.get_error(dict, content)


@pytest.mark.parametrize("line_break", ["\r\n", "\r", "\n"])
def test_line_break_in_a_quoted_cell_is_preserved(importer, line_break):
    content = f'id,note\r\n1,"a{line_break}b"\r\n'.encode()
    assert importer.import_payloads(dict, content) == [{"id": "1", "note": f"a{line_break}b"}]


def test_backslash_escapes_are_decoded_in_a_file_with_null_markers(importer):
    content = 'id\tnote\n1\t"a"\\tb\\r\\nc\\\\n\n2\t\\N\n3\tx\\\ty\\\nz\n'
    notes = [row["note"] for row in importer.import_payloads(dict, content)]
    assert notes == ['"a"\tb\r\nc\\n', None, "x\ty\nz"]


def test_ambiguous_backslash_needs_an_option(importer):
    content = "id\tpath\n1\tC:\\new\n"
    assert "--backslash-escapes" in importer.get_error(dict, content)
    assert importer.import_payloads(dict, content, "--backslash-escapes")[0]["path"] == "C:\new"
    assert importer.import_payloads(dict, content, "--no-backslash-escapes")[0]["path"] == r"C:\new"
    assert importer.import_payloads(dict, "id\tpath\n1\tC:\\Users\\new\n")[0]["path"] == (
        r"C:\Users\new"
    )


def test_csv_option_is_rejected_for_json_lines(importer):
    assert "--footer-rows" in importer.get_error(dict, '{"a": 1}\n', "--footer-rows", "1")


@pytest.mark.parametrize(
    ("rows", "hint"),
    [("Totals (net),5.50\n", "--footer-rows 2"), ("Subtotal,5.50\n" + "pie,1\n" * 50, "Remove")],
)
def test_total_above_the_skipped_footer_is_rejected(importer, rows, hint):
    error = importer.get_error(dict, f"{ITEMS}{rows}Exported by Ada,\n", "--footer-rows", "1")
    assert "line 4: " in error and hint in error


def test_note_after_a_blank_line_is_rejected(importer):
    assert "--footer-rows 1" in importer.get_error(dict, ITEMS + "\nPrices include VAT,\n")


@pytest.mark.parametrize("first_line", ["name,", "name"])
def test_incomplete_header_above_text_is_not_skipped_as_a_title(importer, first_line):
    error = importer.get_error(dict, f"{first_line}\nAda,London\nBob,Paris\n")
    assert "--header-line 1 or --header-line 2" in error
