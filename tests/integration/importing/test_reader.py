import codecs
import csv
import io
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskqueue._importing.options import ImportOptions
from taskqueue._importing.reader import read_rows
from taskqueue._model.errors import InvalidSetting, InvalidTask

CLEAN = "name,zip\nZoë,01234\nBob,99999\n"
PEOPLE = [{"name": "Zoë", "zip": "01234"}, {"name": "Bob", "zip": "99999"}]
MIB = 1024 * 1024


class Pipe:
    """A stream that can only be read, in short chunks, and that repeats `repeated` after `data`."""

    def __init__(self, data, *, chunk_size=MIB, repeated=b""):
        self.data, self.chunk_size, self.repeated, self.byte_count = (
            io.BytesIO(data),
            chunk_size,
            repeated,
            0,
        )

    def read(self, size):
        chunk = self.data.read(min(size, self.chunk_size)) or self.repeated
        self.byte_count += len(chunk)
        assert self.byte_count < 20 * MIB
        return chunk


def reject_unexpected_warning(message):
    assert "is read as the header" in message


def open_rows(stream, name, **options):
    return read_rows(stream, name, ImportOptions(**options), warn=reject_unexpected_warning)


def parse_numbered_rows(content, name="people.csv", **options):
    data = content.encode() if isinstance(content, str) else content
    return list(open_rows(Pipe(data), name, **options).rows)


def parse_rows(content, name="people.csv", **options):
    return [row for _, row in parse_numbered_rows(content, name, **options)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\n\n", 1),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", ",,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Customers\n" + CLEAN,
        "Customers,\n,\n" + CLEAN,
        "# Exported: today\n# Source: shop\n" + CLEAN,
        "Customers, March;\n" + CLEAN.replace(",", ";"),
        "\n\nname,zip\n,\nZoë,01234\n  \nBob,99999\n,\n\n",
        ",name,,zip\n,Zoë,,01234\n,Bob,,99999\n",
        '"name ","zip"\n"Zoë","01234"\n"Bob","99999"\n',
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    ],
)
def test_files_as_spreadsheets_save_them(content):
    assert parse_rows(content) == PEOPLE


def test_rows_carry_the_line_that_they_start_on():
    assert parse_numbered_rows('Notes\r\n\r\nid,note\r\n1,"a,\r\n""b"""\r\n\r\n2, c \r\n') == [
        (4, {"id": "1", "note": 'a,\r\n"b"'}),
        (7, {"id": "2", "note": " c "}),
    ]


def test_decimal_commas_are_not_taken_for_delimiters():
    assert parse_rows("item;price\ntea;1,5\njam;2,5\n") == [
        {"item": "tea", "price": "1,5"},
        {"item": "jam", "price": "2,5"},
    ]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('name\nAda\n\n"Doe, J"\n', {}),
        ('name,\nAda,\n"Doe, J",\n', {}),
        ("name\nAda\nDoe, J\n", {"header_line": 1}),
        ('Customers\n\nname\nAda\n"Doe, J"\n', {"header_line": 3}),
    ],
)
def test_a_single_column(content, options):
    assert parse_rows(content, **options) == [{"name": "Ada"}, {"name": "Doe, J"}]


def test_options_resolve_ambiguous_layouts():
    assert parse_rows("a,b;c\n1,2;3\n", delimiter=";") == [{"a,b": "1,2", "c": "3"}]
    assert parse_rows(CLEAN.replace(",", "\t"), delimiter="\t") == PEOPLE
    assert parse_rows("Exported,today,by me\n" + CLEAN, header_line=2) == PEOPLE
    assert parse_rows("\n" * 500 + CLEAN, header_line=501) == PEOPLE
    assert parse_rows("id,2027\n1,2\n", header_line=1) == [{"id": "1", "2027": "2"}]


@pytest.mark.parametrize("content", ["", "\n\n", "name,zip\n", "Customers\n\nname,zip\n"])
def test_a_file_without_rows(content):
    assert parse_rows(content) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Cy\n", "line 4: the row has 1 of the 2 cells"),
        (CLEAN + "Doe,J,123\n", "line 4: cell 3 contains '123'.*quotes"),
        ("Exported,today\na,b,c\n1,2,3\n", "line 2: .*--header-line"),
        ("a,b,a\n1,2,3\n", "line 1: the header names 'a' 2 times"),
        (CLEAN + CLEAN, "line 4: this repeats the header"),
        (CLEAN + 'Cy,"1\nDi,2\n', "line 4: a quote is not closed"),
        ("a,b;c\n1,2;3\n", "line 1: .*--delimiter"),
        ("name\nDoe, J\nRoe, K\n", "line 1: .*--header-line 1 or --header-line 2"),
        ("Customers\n\nname\nAda\n", "line 1: .*--header-line 1 or --header-line 3"),
        ("a@x.org\nb@x.org\n", "line 1: 'a@x.org' doesn't look like a column's name"),
        ("Ada,7\nBob,8\n", "line 1: '7' doesn't look like"),
        ("# Source: shop\nname\nAda\n", "line 1: .*--header-line"),
        ("\n" * 500 + CLEAN, "line 1: there is no header.*--header-line"),
        (CLEAN.encode("cp1252"), "line 2: .*--encoding"),
        (CLEAN.encode() + b"Cy,\xc3", "line 4: .*--encoding"),
        ("a,b\n".encode("utf-16-le"), "line 1: .*--encoding utf-16le"),
        (b"PK\x03\x04\x14\x00\xff", "line 1: .*Save a workbook as CSV"),
        (b"\x1f\x8b\x08", "line 1: .*decompress"),
    ],
)
def test_parse_error_names_the_line_and_the_fix(content, message):
    with pytest.raises(InvalidTask, match=f"^{message}"):
        parse_rows(content)


def test_a_bad_byte_deep_in_a_file_names_its_line():
    with pytest.raises(InvalidTask, match=r"line 50002: .*--encoding"):
        parse_rows(b"a,b\r\n" + b"1,2\r\n" * 50_000 + b"\xff,3\r\n")


def test_a_byte_order_mark_overrules_the_encoding():
    assert parse_rows(CLEAN.encode("cp1252"), encoding="windows-1252") == PEOPLE
    assert parse_rows(CLEAN.encode("utf-8-sig"), encoding="windows-1252") == PEOPLE


@pytest.mark.parametrize(
    "option",
    [
        {"format": "xml"},
        {"encoding": "klingon"},
        {"delimiter": ";;"},
        {"header_line": 0},
        {"header_line": -1},
        {"footer_rows": -1},
        {"skip_rows": 2**70},
        {"columns": ("a", "a")},
        {"columns": ("",)},
        {"decimal_mark": ";"},
        {"date_format": "%d/%m"},
        {"date_format": "%Y%m%d%d"},
        {"date_format": "%Y-%m-%d %Z"},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InvalidSetting, match="--" + next(iter(option)).replace("_", "-")):
        parse_rows(CLEAN, **option)


@pytest.mark.parametrize(
    ("content", "name", "option", "expected"),
    [
        (b"{a},b", "x.jsonl", "csv", "csv"),
        (b"{a},b", "X.CSV", None, "csv"),
        (b"", "x.ndjson", None, "jsonl"),
        (b'\xef\xbb\xbf\n {"a": 1}', "<stdin>", None, "jsonl"),
        (b'[{"a": 1}]', "x.json", None, "jsonl"),
        (b"[id],b", "<stdin>", None, "csv"),
    ],
)
def test_the_format_comes_from_option_extension_or_content(content, name, option, expected):
    assert open_rows(Pipe(content), name, format=option).format == expected


def test_json_lines_keep_their_values():
    content = '{"id": 18446744073709551617, "tags": [null]}\r\n\r\n{"text": "a\u2028b"}'
    assert parse_numbered_rows(content, "x.jsonl") == [
        (1, {"id": 2**64 + 1, "tags": [None]}),
        (3, {"text": "a\u2028b"}),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"a": 1,}', "not valid JSON"),
        ('{"a": NaN}', "not valid JSON"),
        ("7", "not an object"),
        ('[{"a": 1}]', "not an object.*jq"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        pytest.param('{"a": ' + "9" * 100_000 + "}", "not valid JSON", id="long number"),
    ],
)
def test_bad_json_names_its_line(line, message):
    with pytest.raises(InvalidTask, match=f"^line 2: .*{message}"):
        parse_rows("{}\n" + line, "x.jsonl")


@pytest.mark.parametrize(
    ("start", "repeated"),
    [(b"a,b\n1,", b"x" * 999), (b'a,b\n1,"', b"x" * 99 + b"\n"), (b'{}\n{"a": "', b"x" * 999)],
    ids=["line", "quote", "json"],
)
def test_an_unbounded_row_is_rejected(start, repeated):
    with pytest.raises(InvalidTask, match="line 2: the row is larger than 4 MiB"):
        list(open_rows(Pipe(start, repeated=repeated * 60), "<stdin>").rows)


def test_a_large_cell_within_the_limit_is_kept():
    cell = ("x" * 1023 + "\n") * 3000
    assert parse_rows(f'a,b\n1,"{cell}"\n2,"{cell}"\n') == [{"a": a, "b": cell} for a in "12"]


def test_rows_arrive_before_the_stream_ends():
    pipe = Pipe(b"a,b\n", repeated=b"1,2\n" * 1000)
    row_stream = open_rows(pipe, "<stdin>")
    assert next(islice(row_stream.rows, 5000, None)) == (5002, {"a": "1", "b": "2"})
    assert pipe.byte_count < MIB


@given(
    st.lists(st.tuples(*[st.text('xé😀 ,;\t"\r\n')] * 2), max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16"]),
    st.integers(1, 9),
)
def test_what_csv_writes_reads_back_in_chunks_of_any_size(cells, delimiter, encoding, chunk_size):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("a", "b"), *cells])
    pipe = Pipe(text.getvalue().encode(encoding), chunk_size=chunk_size)
    row_stream = open_rows(pipe, "x.csv", delimiter=delimiter, header_line=1, footer_rows=0)
    actual = [row for _, row in row_stream.rows]
    assert actual == [{"a": a, "b": b} for a, b in cells if (a + b).strip()]


@given(st.binary() | st.text('a1 ,;"\n\r{}\0').map(str.encode))
def test_any_bytes_give_rows_or_our_error(data):
    try:
        assert all(isinstance(row, dict) for row in parse_rows(data, "<stdin>"))
    except InvalidTask as error:
        assert str(error).startswith("line ")
