"""Numbers, dates, booleans and nulls, in each way that an export writes them."""

from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest

MODEL_FACTORIES = {
    "dataclass": lambda fields: make_dataclass("Row", fields.items()),
    "pydantic": lambda fields: pydantic.create_model("Row", **fields),
}


@pytest.fixture(params=MODEL_FACTORIES)
def build_model(request):
    return lambda value_type: MODEL_FACTORIES[request.param]({"id": int, "value": value_type})


def build_csv(cells, delimiter=";"):
    rows = [("id", "value"), *((str(index), f'"{cell}"') for index, cell in enumerate(cells))]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("value_type", "expected_by_cell"),
    [
        (bool, {"t": True, "f": False, "Y": True, "n": False, "on": True, "FALSCH": False}),
        (bool, {"1.0": True, "0.0": False}),
        (int, {"7.00": 7, " 8 ": 8, "1,234,567": 1234567, "1 234": 1234, "\u22125": -5}),
        (Decimal, {"\uff11\uff12\uff0e\uff15": Decimal("12.5")}),
        (int, {"7,00": 7, "1.000": 1000, f"{2**64 + 1},0": 2**64 + 1}),
        (float, {"1,250": 1.25, "2,5": 2.5, "1,5E+03": 1500.0, "1.234,5": 1234.5}),
        (float, {"1,250": 1250.0, "1,23,456.5": 123456.5, "1'234.5": 1234.5, ".5": 0.5}),
        (Decimal, {"2,50": Decimal("2.50"), "1\u202f234,50 €": Decimal("1234.50")}),
        (Decimal, {"1.250": Decimal(1250), "3": Decimal(3), "0,125": Decimal("0.125")}),
        (Decimal, {"-$1,234.50": Decimal("-1234.50"), "($2.00)": Decimal("-2.00")}),
        (Decimal, {f"{'9' * 40}.10": Decimal(f"{'9' * 40}.10"), "5.00-": Decimal("-5.00")}),
        (Decimal | None, {"2,50": Decimal("2.50"), "NULL": None, r"\N": None, "NA": None}),
        (date, dict.fromkeys(["2027-01-31 ", "31.01.2027", "31 Jan 2027"], date(2027, 1, 31))),
        (date, dict.fromkeys(["2027/1/2", "January 2nd, 2027", "02-JAN-2027"], date(2027, 1, 2))),
        (date, dict.fromkeys(["1. März 2027", "1 de marzo de 2027"], date(2027, 3, 1))),
        (date, dict.fromkeys(["2027-03-01 00:00:00", "Monday, March 1, 2027"], date(2027, 3, 1))),
        (date, {"01/02/2027": date(2027, 2, 1), "13/02/2027": date(2027, 2, 13)}),
        (date, {"01/02/2027": date(2027, 1, 2), "2/13/2027": date(2027, 2, 13)}),
        (date, {"02/02/2027": date(2027, 2, 2)}),
        (
            datetime,
            dict.fromkeys(
                [
                    "2027-02-01 09:30:00+00",
                    "2027-02-01T09:30Z",
                    "2027-02-01 09:30:00 UTC",
                    "2027-02-01 10:30:00 +0100",
                    "Mon, 01 Feb 2027 09:30:00 GMT",
                    "1 Feb 2027 10:30 GMT+1",
                ],
                datetime(2027, 2, 1, 9, 30, tzinfo=UTC),
            ),
        ),
        (
            datetime | None,
            {
                "1/2/2027 9:30 PM": datetime(2027, 1, 2, 21, 30),
                "1/31/2027": datetime(2027, 1, 31),
                "2027-01-31": datetime(2027, 1, 31),
                "": None,
            },
        ),
        (
            time,
            {
                "9:30": time(9, 30),
                "12:05 am": time(0, 5),
                "09:30:00+01": time(9, 30, tzinfo=timezone(timedelta(hours=1))),
            },
        ),
        (timedelta, {"1 day 02:30:00": timedelta(hours=26.5), "PT5S": timedelta(seconds=5)}),
        (UUID, {f" {UUID(int=7)} ": UUID(int=7)}),
        (Literal["new", "paid"], {"Paid ": "paid"}),
        (float | str, {"2,50": "2,50"}),
        (str, {"NULL": "NULL", " 31.01.2027": " 31.01.2027"}),
    ],
)
def test_cells_are_read_as_the_field_type(importer, build_model, value_type, expected_by_cell):
    payloads = importer.import_payloads(build_model(value_type), build_csv(expected_by_cell))
    values = [payload.value for payload in payloads]
    assert values == list(expected_by_cell.values())
    assert list(map(str, values)) == list(map(str, expected_by_cell.values())) or (
        value_type is datetime  # The offsets differ.
    )


@pytest.mark.parametrize(
    ("value_type", "cells", "line_number", "hint"),
    [
        (Decimal, ["3", "1,250"], 3, "--decimal-mark"),
        (float, ["1.250", "3"], 2, "--decimal-mark"),
        (int, ["1.000"], 2, "--decimal-mark"),
        (Decimal, ["2,50", "2.50"], 3, "--decimal-mark"),
        (Decimal, ["NaN"], 2, "finite"),
        (Decimal, ["1.5", "-Infinity"], 3, "finite"),
        (float, ["1.5", "inf"], 3, "finite"),
        (float, ["1e999"], 2, "finite"),
        (Decimal, ["$2.00", "€2.00"], 3, "currency"),
        (Decimal, ["15%"], 2, "number"),
        (Decimal, ["1,2,3"], 2, "number"),
        (int, ["7.5"], 2, "integer"),
        (int, ["1.23457E+11"], 2, "digits"),
        (date, ["01/02/2027", "03/04/2027"], 2, "--date-format '%d/%m/%Y'"),
        (date, ["31/01/2027", "01/31/2027"], 3, "--date-format"),
        (date, ["31.01.27"], 2, "--date-format"),
        (date, ["31-Jan-27"], 2, "--date-format"),
        (date, ["Jan 2027"], 2, "--date-format"),
        (date, ["30.02.2027"], 2, "date"),
        (date, ["2027-01-31 09:30"], 2, "time"),
        (datetime, ["46418"], 2, "--date-format"),
        (datetime, ["2027-01-31 09:30 CST"], 2, "offset"),
        (datetime, ["2027-01-31+01:00"], 2, "--date-format"),
        (str | None, ["NULL"], 2, "--null"),
    ],
)
def test_invalid_or_ambiguous_cell_is_reported(
    importer, build_model, value_type, cells, line_number, hint
):
    error = importer.get_error(build_model(value_type), build_csv(cells))
    assert f"line {line_number}: " in error
    assert repr(cells[line_number - 2]) in error
    assert hint in error


@pytest.mark.parametrize(
    ("value_type", "cell", "options", "expected"),
    [
        (Decimal, "1,250", ["--decimal-mark", ","], Decimal("1.250")),
        (Decimal, "1,250", ["--decimal-mark", "."], Decimal(1250)),
        (date, "01/02/2027", ["--date-format", "%d/%m/%Y"], date(2027, 2, 1)),
        (date, "01.02.27", ["--date-format", "%m.%d.%y"], date(2027, 1, 2)),
        (date, "2027-01-02", ["--date-format", "%d/%m/%Y"], date(2027, 1, 2)),
        (datetime, "1/2/27 9:30", ["--date-format", "%d/%m/%y"], datetime(2027, 2, 1, 9, 30)),
        (str | None, "NULL", ["--null", "NULL"], None),
        (str | None, "NULL", ["--null", ""], "NULL"),
    ],
)
def test_option_resolves_ambiguous_cell(importer, build_model, value_type, cell, options, expected):
    (payload,) = importer.import_payloads(build_model(value_type), build_csv([cell]), *options)
    assert payload.value == expected


def test_cell_that_contradicts_an_option_is_reported(importer):
    error = importer.get_error(dict[str, date], "day\n01/31/2027\n", "--date-format", "%d/%m/%Y")
    assert "'01/31/2027'" in error and "--date-format '%d/%m/%Y'" in error
    error = importer.get_error(dict[str, Decimal], "price\n2.50\n", "--decimal-mark", ",")
    assert "'2.50'" in error and "--decimal-mark ','" in error


def test_point_is_the_default_decimal_mark_of_a_comma_separated_file(importer):
    assert importer.import_payloads(dict[str, float], "a,b\n1.250,2\n") == [{"a": 1.25, "b": 2}]
    error = importer.get_error(dict[str, float], 'a,b\n1.250,2\n3,"2,5"\n')
    assert "line 2: " in error and "'1.250'" in error and "--decimal-mark" in error


def test_last_row_determines_the_format_of_several_columns(importer):
    class Sale(TypedDict):
        day: date
        price: Decimal
        count: int

    rows = [f"01/02/2027;1,250;{count}\n" for count in range(300)]
    rows[100] = "13/02/2027;1,250;100\n"
    content = "day;price;count\n" + "".join(rows) + "01/02/2027;1,25;300\n"
    assert importer.import_payloads(Sale, content) == [
        {"day": date(2027, 2, 13 if count == 100 else 1), "price": Decimal("1.25"), "count": count}
        for count in range(301)
    ]


def test_renamed_and_constrained_fields_keep_their_type(importer):
    class Visit(msgspec.Struct, rename="camel"):
        seen_at: Annotated[datetime, msgspec.Meta(tz=False)] | None

    payloads = importer.import_payloads(Visit, "seen_at\n31.01.2027 09:30\n")
    assert payloads == [Visit(datetime(2027, 1, 31, 9, 30))]


def test_unrecognized_cell_reaches_the_validator(importer):
    class Shipment(pydantic.BaseModel):
        weight: Annotated[int, pydantic.BeforeValidator(lambda text: text.removesuffix(" kg"))]

    assert importer.import_payloads(Shipment, "weight\n7 kg\n")[0].weight == 7


def test_json_lines_keep_decimal_digits_and_accept_other_date_formats(importer, build_model):
    content = '{"id": 1, "value": 12345678901234567.90}\n{"id": 2, "value": "1.250"}\n'
    payloads = importer.import_payloads(build_model(Decimal), content)
    assert [str(payload.value) for payload in payloads] == ["12345678901234567.90", "1.250"]
    content = '{"id": 1, "value": "2027-02-01 09:30+00"}\n'
    (payload,) = importer.import_payloads(build_model(datetime), content)
    assert payload.value == datetime(2027, 2, 1, 9, 30, tzinfo=UTC)
    assert "finite" in importer.get_error(build_model(Decimal), '{"id": 1, "value": "NaN"}')


@pytest.mark.parametrize(
    ("value_type", "json_value", "expected"),
    [(int, "7.0", 7), (int, '"7"', 7), (float, '"1.250"', 1.25), (bool, "1", True)],
)
def test_json_value_of_another_type_is_converted_without_loss(
    importer, build_model, value_type, json_value, expected
):
    content = f'{{"id": 1, "value": {json_value}}}'
    (payload,) = importer.import_payloads(build_model(value_type), content)
    assert repr(payload.value) == repr(expected)


@pytest.mark.parametrize(("value_type", "json_value"), [(int, "7.5"), (int, "1e22"), (bool, "2")])
def test_json_value_that_would_change_is_rejected(importer, value_type, json_value):
    assert "line 1: " in importer.get_error(dict[str, value_type], f'{{"a": {json_value}}}')


@pytest.mark.parametrize("is_csv", [False, True])
@pytest.mark.parametrize("define_model", [dataclass, pydantic.dataclasses.dataclass])
def test_a_nested_decimal_keeps_all_of_its_digits(importer, define_model, is_csv):
    @define_model
    class Line:
        price: Decimal | None
        weight: float

    @define_model
    class Order:
        lines: dict[str, list[Line]]
        limits: tuple[float, Decimal]

    digits = "12345678901234567.890"
    lines, limits = f'{{"a": [{{"price": {digits}, "weight": 0.5}}]}}', f"[0.5, {digits}]"
    content = f'{{"lines": {lines}, "limits": {limits}}}'
    if is_csv:
        content = f"lines;limits\n{lines};{limits}\n"
    (order,) = importer.import_payloads(Order, content)
    assert order == Order({"a": [Line(Decimal(digits), 0.5)]}, (0.5, Decimal(digits)))
