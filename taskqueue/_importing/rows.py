"""The result of reading a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

type NumberedRow = tuple[int, dict[str, Any]]
"""A row, after the number of the line on which it starts."""


@dataclass(frozen=True)
class RowStream:
    """The rows of one file, which can be iterated once."""

    format: str
    """`"jsonl"`, or `"csv"`, in which every value is a string or `None`."""
    rows: Iterator[NumberedRow]
    columns: tuple[str, ...] = ()
    """CSV only: the keys of every row."""
    header_line: int = 1
    delimiter: str | None = None
