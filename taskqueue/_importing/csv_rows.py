"""Turn CSV records into rows keyed by column name."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from taskqueue._importing.csv_layout import Layout
from taskqueue._importing.csv_records import NullCell, Record, read_records
from taskqueue._importing.errors import ParseError, quote_cell
from taskqueue._importing.fields import normalize_name
from taskqueue._importing.non_data_rows import skip_footer, skip_subheader
from taskqueue._importing.options import ImportOptions
from taskqueue._importing.rows import NumberedRow, RowStream


def read_csv_rows(
    line_batches: Iterable[list[str]],
    layout: Layout,
    options: ImportOptions,
    warn: Callable[[str], object],
) -> RowStream:
    """Read the header now, and the rows on demand. `line_batches` start at `layout.first_line`."""
    records = read_records(line_batches, layout.dialect, layout.first_line)
    header = next(records, (0, []))[1] if layout.has_header else []
    columns = options.columns or _parse_header(header, layout.first_line)
    if layout.is_header_assumed:
        first_name = next(filter(None, columns), "")
        warn(
            f"line {layout.first_line}, which starts with {quote_cell(first_name)}, "
            "is read as the header and adds no task. If it is data, pass --columns and "
            f"--header-line 0. If it is the header, pass --header-line {layout.first_line}."
        )
    if layout.has_header or options.skip_rows:
        records = skip_subheader(records, options.skip_rows)
    records = skip_footer(records, options.footer_rows, warn)
    rows = _build_rows(records, header, columns, layout, options)
    if layout.dialect.backslash_escapes or options.null is not None:
        rows = _replace_nulls(rows, options.null)
    names = tuple(filter(None, columns))
    return RowStream("csv", rows, names, layout.first_line, layout.dialect.delimiter)


def _parse_header(header: list[str], line_number: int) -> list[str]:
    columns = [cell.strip() for cell in header]
    for column, count in Counter(filter(None, columns)).items():
        if "\0" in column:
            raise ParseError(
                line_number,
                f"the column name {quote_cell(column)} contains NUL. "
                "Pass the file's encoding, such as --encoding utf-16le.",
            )
        if count > 1:
            raise ParseError(
                line_number,
                f"the header names {quote_cell(column)} {count} times. Name the columns with "
                "--columns, or pass --header-line if this is not the header.",
            )
    while columns and not columns[-1]:
        columns.pop()
    return columns


def _build_rows(
    records: Iterator[Record],
    header: list[str],
    columns: Sequence[str],
    layout: Layout,
    options: ImportOptions,
) -> Iterator[NumberedRow]:
    column_count, is_fully_named = len(columns), all(columns)
    # In a single column, a value may equal the name. --header-line confirms that it is a value.
    may_repeat_header = header and (len(header) > 1 or options.header_line is None)
    last_header_cell = header[-1] if may_repeat_header else None
    for line_number, cells in records:
        if cells[-1] == last_header_cell and _is_same_header(cells, header):
            raise ParseError(
                line_number, "this repeats the header. Remove it, or import each file separately."
            )
        if len(cells) == column_count and is_fully_named:
            yield line_number, dict(zip(columns, cells))  # noqa: B905 (strict= slows every row)
        else:
            yield line_number, _build_irregular_row(line_number, cells, columns, layout, options)


def _is_same_header(cells: list[str], header: list[str]) -> bool:
    # The first cell of a concatenated file may start with a byte-order mark.
    return cells[1:] == header[1:] and normalize_name(cells[0]) == normalize_name(header[0])


def _build_irregular_row(
    line_number: int,
    cells: list[str],
    columns: Sequence[str],
    layout: Layout,
    options: ImportOptions,
) -> dict[str, str]:
    """Drop the unnamed cells that are blank or that --columns skips, and reject any others."""
    source = "--columns" if options.columns else f"the header on line {layout.first_line}"
    layout_hint = "If the header is misread, pass --header-line or --delimiter."
    if len(cells) < len(columns):
        raise ParseError(
            line_number,
            f"the row has {len(cells)} of the {len(columns)} cells that {source} names. Add the "
            f"missing cells, even if empty, or skip a footer with --footer-rows. {layout_hint}",
        )
    row = {}
    for index, cell in enumerate(cells):
        if index < len(columns) and columns[index]:
            row[columns[index]] = cell
        elif cell.strip() and index >= len(options.columns or ()):
            raise ParseError(
                line_number,
                f"cell {index + 1} contains {quote_cell(cell)}, but {source} has no name for it. "
                "Name every column with --columns, or put quotes around cells that contain "
                f"{layout.dialect.delimiter!r}. {layout_hint}",
            )
    return row


def _replace_nulls(rows: Iterator[NumberedRow], null_marker: str | None) -> Iterator[NumberedRow]:
    for line_number, row in rows:
        for column, cell in row.items():
            if cell == null_marker or type(cell) is NullCell:
                row[column] = None
        yield line_number, row
