"""Choose a file's format, and stream its rows."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import PurePath
from typing import BinaryIO

from taskqueue._importing.csv_layout import infer_layout
from taskqueue._importing.csv_rows import read_csv_rows
from taskqueue._importing.errors import ParseError
from taskqueue._importing.fields import PayloadFields
from taskqueue._importing.jsonl import read_json_rows
from taskqueue._importing.lines import read_line_batches
from taskqueue._importing.options import ImportOptions
from taskqueue._importing.rows import RowStream
from taskqueue._model.payload import MAX_BYTES

_SAMPLE_LINE_COUNT = 100
_FORMATS_BY_EXTENSION = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_JSON_START = re.compile(r'\s*(\{|\[\s*[\[\]{"])')


def read_rows(
    stream: BinaryIO,
    file_name: str,
    options: ImportOptions,
    warn: Callable[[str], object],
    fields: PayloadFields | None = None,
) -> RowStream:
    """Read `stream` once, in constant memory. Raises `ParseError`, now or during iteration."""
    line_batches = read_line_batches(stream, options.encoding)
    sample_size = (options.header_line or 1) + _SAMPLE_LINE_COUNT
    head = _read_head(line_batches, sample_size)
    lines = chain(head, chain.from_iterable(line_batches))
    file_format = (
        options.format
        or _FORMATS_BY_EXTENSION.get(PurePath(file_name).suffix.lower())
        or ("jsonl" if _JSON_START.match("".join(head)) else "csv")
    )
    if file_format == "jsonl":
        options.reject_csv_options()
        get_locator = fields.get_decimal_locator if fields and fields.has_decimals else None
        return RowStream("jsonl", read_json_rows(lines, get_locator))

    if layout := infer_layout(head[:sample_size], options, fields.names if fields else ()):
        return read_csv_rows(
            chain([head[layout.first_line - 1 :]], line_batches), layout, options, warn
        )
    if options.header_line or any(map(str.strip, islice(lines, _SAMPLE_LINE_COUNT, None))):
        raise ParseError(
            options.header_line or 1, "there is no header. Pass its line as --header-line."
        )
    return RowStream("csv", iter(()))


def _read_head(line_batches: Iterator[list[str]], line_count: int) -> list[str]:
    """Read whole batches until there are `line_count` lines, or twice the size limit of a row."""
    head: list[str] = []
    character_count = 0
    for lines in line_batches:
        head += lines
        character_count += sum(map(len, lines))
        if len(head) >= line_count or character_count > 2 * MAX_BYTES:
            break
    return head
