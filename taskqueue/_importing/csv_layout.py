"""Infer a CSV file's dialect and header from its first lines, or name the option to pass."""

import csv
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from taskqueue._importing.csv_records import ESCAPED_NULL, Dialect, create_reader
from taskqueue._importing.errors import ParseError, quote_cell
from taskqueue._importing.fields import normalize_name
from taskqueue._importing.non_data_rows import NUMERIC_CELL, find_label_above_numbers
from taskqueue._importing.options import ImportOptions

_DELIMITERS = "\t,;|"
# In a file of one column, a comma is text. ASCII's unit separator stands in for the delimiter.
_NO_DELIMITER = "\x1f"
_SEP_DIRECTIVE = re.compile(r'"?sep=(.)"?[,;\t ]*[\r\n]*', re.IGNORECASE)
_COLUMN_NAME = re.compile(r"[^\W\d][^@]*")
_WORDS = re.compile(r"[^\W\d][\w ]*")
_EMAIL_OR_URL = re.compile(r"[^\s@]++@\S+|https?://\S+")
_COMMENT = re.compile(r"[^\w\s]|.*: ")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    first_line: int
    """The line of the header, or of the first row if there is no header."""
    has_header: bool
    is_header_assumed: bool
    """True if no option, field name or value distinguishes the header from a row of data."""


class _SampleRecord(NamedTuple):
    line_number: int
    cells: list[str]
    filled_count: int

    @property
    def width(self) -> int:
        """The number of cells up to the last non-blank one."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell.strip())


@dataclass(frozen=True)
class _Candidate:
    """The non-blank sample records, as one delimiter splits them."""

    dialect: Dialect
    titles: list[_SampleRecord]
    header: _SampleRecord
    rows: list[_SampleRecord]
    matched_name_count: int
    column_count: int

    @cached_property
    def score(self) -> tuple[int, bool, int, int, bool]:
        """A sort key that is higher for the more probable delimiter."""
        aligned_count = sum(
            row.filled_count <= self.column_count <= len(row.cells)
            for row in (self.header, *self.rows)
        )
        return (
            self.matched_name_count,
            len(self.header.cells) > 1,
            aligned_count,
            -self.header.line_number,
            self.dialect.delimiter == "\t",  # Cells often contain commas, but rarely tabs.
        )


def infer_layout(
    lines: list[str], options: ImportOptions, field_names: Collection[str]
) -> Layout | None:
    """Return the layout, or `None` if `lines` are blank. `field_names` help to find the header."""
    delimiter = options.delimiter
    first_line = options.header_line or 1
    if lines and (directive := _SEP_DIRECTIVE.fullmatch(lines[0])):
        delimiter = delimiter or directive[1]
        first_line = max(first_line, 2)
    lines = lines[first_line - 1 :]
    names = {normalize_name(name) for name in options.columns or field_names} - {""}
    candidates = [
        _build_candidate(lines, first_line, _infer_dialect(lines, each, options), options, names)
        for each in delimiter or _DELIMITERS
    ]
    ranked = sorted(filter(None, candidates), key=lambda each: each.score, reverse=True)
    if not ranked:
        return None
    best, header = ranked[0], ranked[0].header
    if len(header.cells) > 1 and len(ranked) > 1 and ranked[1].score == best.score:
        raise ParseError(
            header.line_number,
            f"both {best.dialect.delimiter!r} and {ranked[1].dialect.delimiter!r} could separate "
            "the columns. Pass one of them as --delimiter.",
        )

    has_header = options.header_line != 0
    if options.header_line is None and options.columns:
        has_header = _infer_has_header(best)
    elif options.header_line is None:
        _validate_header(best)

    if len(options.columns or header.cells) == len(header.cells) == 1:
        dialect = Dialect(delimiter or _NO_DELIMITER, False, bool(options.backslash_escapes))
    else:
        is_padded = all(cell.startswith(" ") for cell in header.cells[1:])
        dialect = Dialect(best.dialect.delimiter, is_padded, best.dialect.backslash_escapes)
    is_header_assumed = options.header_line is None and not names and not _has_values(best.rows)
    return Layout(dialect, header.line_number, has_header, is_header_assumed)


def _infer_dialect(lines: list[str], delimiter: str, options: ImportOptions) -> Dialect:
    escapes = options.backslash_escapes
    if escapes is None and delimiter != "\t":
        escapes = False
    if escapes is None and any(ESCAPED_NULL in line.rstrip("\r\n").split("\t") for line in lines):
        escapes = True
    return Dialect(delimiter, backslash_escapes=escapes)


def _build_candidate(
    lines: list[str], first_line: int, dialect: Dialect, options: ImportOptions, names: set[str]
) -> _Candidate | None:
    records = _read_sample(lines, first_line, dialect)
    if not records:
        return None
    match_counts = [
        len(names.intersection(map(normalize_name, record.cells))) if names else 0
        for record in records
    ]
    # A title has one non-blank cell, and precedes a header that has more.
    index = next((index for index, each in enumerate(records) if each.filled_count > 1), 0)
    if options.header_line is not None:
        index = 0
    elif any(match_counts):
        matched_index = match_counts.index(max(match_counts))
        # Further down, a single match is more probably a value that equals a name.
        if matched_index <= index or match_counts[matched_index] > 1:
            index = matched_index
    header = records[index]
    column_count = len(options.columns) if options.columns else header.width
    return _Candidate(
        dialect, records[:index], header, records[index + 1 :], match_counts[index], column_count
    )


def _read_sample(lines: list[str], first_line: int, dialect: Dialect) -> list[_SampleRecord]:
    reader = create_reader(lines, dialect, strict=False)
    records, line_number = [], first_line
    with suppress(csv.Error):  # `read_records` reports it, with its line number.
        for cells in reader:
            if filled_count := sum(bool(cell.strip()) for cell in cells):
                records.append(_SampleRecord(line_number, cells, filled_count))
            line_number = first_line + reader.line_num
    return records


def _is_value(cell: str) -> bool:
    return bool(NUMERIC_CELL.fullmatch(cell.strip()) or _EMAIL_OR_URL.fullmatch(cell.strip()))


def _has_values(records: list[_SampleRecord]) -> bool:
    return any(_is_value(cell) for record in records for cell in record.cells)


def _infer_has_header(candidate: _Candidate) -> bool:
    """Return whether the file has a header for --columns to replace."""
    header = candidate.header
    has_values = any(map(_is_value, header.cells))
    if candidate.matched_name_count > has_values:
        return True
    if has_values and not candidate.titles and not candidate.matched_name_count:
        return False
    has_unusable_name = len(set(header.cells) - {""}) < len(header.cells)
    rows = [row.cells for row in candidate.rows]
    if has_unusable_name and find_label_above_numbers(header.cells, rows):
        return True
    record = candidate.titles[-1] if has_values and candidate.titles else header
    raise ParseError(
        record.line_number,
        f"{quote_cell(candidate.dialect.delimiter.join(record.cells))} could be a header or data. "
        f"Pass --header-line {record.line_number} to replace it with --columns, "
        "or --header-line 0 to import it.",
    )


def _validate_header(candidate: _Candidate) -> None:
    """Raise unless the header is certain: a wrong one drops a row and misnames all the others."""
    titles, header = candidate.titles, candidate.header
    if not candidate.matched_name_count and _is_header_ambiguous(candidate):
        first, second = (titles[0], header) if titles else (header, candidate.rows[0])
        raise ParseError(
            first.line_number,
            f"this could be the header, or a title above a header on line {second.line_number}. "
            f"Pass --header-line {first.line_number} or --header-line {second.line_number}.",
        )
    for cell in map(str.strip, header.cells):
        if _is_value(cell) or (header.filled_count == 1 and _COMMENT.match(cell)):
            raise ParseError(
                header.line_number,
                f"{quote_cell(cell)} doesn't look like a column's name. If the file has no header, "
                "name its columns with --columns. Otherwise pass the header's line as "
                f"--header-line ({header.line_number} if it is this one).",
            )


def _is_header_ambiguous(candidate: _Candidate) -> bool:
    titles, header, rows = candidate.titles, candidate.header, candidate.rows
    if not titles:
        # A title can be as wide as the table. A blank line then separates it from the header.
        if len(rows) < 2 or any("\n" in cell for cell in header.cells):
            return False
        first, second = rows[:2]
        gap = first.line_number - header.line_number
        is_separated = gap > second.line_number - first.line_number
        return is_separated and first.filled_count >= header.filled_count and _has_only_names(first)
    title = titles[-1]
    if title.line_number + 1 < header.line_number:
        return False  # A blank line follows it.
    if len(titles) == 1 and not _has_values(rows) and _WORDS.fullmatch("".join(title.cells)):
        return True  # It may be a header with unnamed columns, above rows of text.
    if len(title.cells) > 1:
        return False  # It is padded to the table's width.
    # The title may be the header of a single column whose values contain the delimiter.
    return not (_has_only_names(header) and rows and len(titles) <= len(rows) + 1)


def _has_only_names(record: _SampleRecord) -> bool:
    return all(_COLUMN_NAME.fullmatch(cell) for cell in record.cells if cell)
