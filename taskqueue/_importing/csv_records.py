"""Split lines into cells, by CSV quoting or by the backslash escapes of database dumps."""

import csv
import re
from _csv import Reader
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from taskqueue._importing.errors import ROW_TOO_LARGE, ParseError, quote_cell
from taskqueue._model.payload import MAX_BYTES

type Record = tuple[int, list[str]]
"""A row's cells, after the number of the line on which it starts."""

ESCAPED_NULL = r"\N"

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPED_CHARACTERS = dict(zip("0bfnrtvZ", "\0\b\f\n\r\t\v\x1a", strict=True))
_CELL_WITH_ONLY_ESCAPES = re.compile(r"\\N|[^\\]*+(?:\\[\\nrt][^\\]*+)++")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    skip_initial_space: bool = False
    backslash_escapes: bool | None = False
    """`None` if unknown: a cell whose value depends on it is then an error."""


def read_records(
    line_batches: Iterable[list[str]], dialect: Dialect, first_line: int
) -> Iterator[Record]:
    """Yield the records that have a non-blank cell."""
    line_number = first_line

    def limit_record_size() -> Iterator[list[str]]:
        # A quoted cell spans lines, so an unclosed quote could buffer the whole file.
        record_size = 0
        for lines in line_batches:
            previous_line_number = line_number
            yield lines
            is_same_record = line_number == previous_line_number
            record_size = record_size + sum(map(len, lines)) if is_same_record else 0
            if record_size > MAX_BYTES:
                raise ParseError(line_number, f"{ROW_TOO_LARGE} Check for an unclosed quote.")

    lines = chain.from_iterable(limit_record_size())
    reader = create_reader(lines, dialect, strict=True)
    reject_escapes = dialect.backslash_escapes is None
    try:
        for cells in reader:
            if text := "".join(cells).strip():
                if reject_escapes and "\\" in text:
                    _reject_escapes(line_number, cells)
                yield line_number, cells
            line_number = first_line + reader.line_num
    except csv.Error:
        raise ParseError(
            line_number,
            "a quote is not closed where its cell ends. Quote the whole cell, and double each "
            'quote inside it (""). For a tab-separated database dump, pass --backslash-escapes.',
        ) from None


def create_reader(
    lines: Iterable[str], dialect: Dialect, *, strict: bool
) -> Reader | _BackslashReader:
    if dialect.backslash_escapes:
        return _BackslashReader(lines, dialect.delimiter)
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_BYTES))  # MAX_BYTES is checked first.
    return csv.reader(
        lines,
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.skip_initial_space,
        strict=strict,
    )


class NullCell(str):
    """An unescaped `\\N`, as distinct from a cell whose text is a backslash and an N."""


class _BackslashReader:
    """A `csv.reader` for PostgreSQL's and MySQL's text format, in which quotes are literal."""

    def __init__(self, lines: Iterable[str], delimiter: str) -> None:
        self._lines = lines
        self._delimiter = delimiter
        separator = re.escape(delimiter)
        self._cell = re.compile(rf"((?:[^\\{separator}]++|\\.)*+){separator}", re.DOTALL)
        self.line_num = 0

    def __iter__(self) -> Iterator[list[str]]:
        parts: list[str] = []
        for line in self._lines:
            self.line_num += 1
            parts.append(line)
            # MySQL leaves a CR unescaped, and writes an LF as a backslash before a literal LF.
            if line.endswith("\n") and not _ends_in_escape(line[:-1]):
                yield self._split_cells("".join(parts)[:-1].removesuffix("\r"))
                parts.clear()
        if parts:
            yield self._split_cells("".join(parts))

    def _split_cells(self, text: str) -> list[str]:
        if "\\" not in text:
            return text.split(self._delimiter)
        if _ends_in_escape(text):
            text += "\\"
        return [_unescape_cell(cell) for cell in self._cell.findall(text + self._delimiter)]


def _ends_in_escape(text: str) -> bool:
    return (len(text) - len(text.rstrip("\\"))) % 2 == 1


def _unescape_cell(cell: str) -> str:
    if cell == ESCAPED_NULL:
        return NullCell(cell)
    return _ESCAPE.sub(lambda match: _ESCAPED_CHARACTERS.get(match[1], match[1]), cell)


def _reject_escapes(line_number: int, cells: list[str]) -> None:
    if cell := next(filter(_CELL_WITH_ONLY_ESCAPES.fullmatch, cells), None):
        raise ParseError(
            line_number,
            f"the backslash in {quote_cell(cell)} may be an escape or literal text. Pass "
            "--backslash-escapes for a database dump, or otherwise --no-backslash-escapes.",
        )
