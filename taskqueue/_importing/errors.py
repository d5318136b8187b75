"""Errors in a file's content. They are raised without the file's name, which `importer` adds."""

from taskqueue._model.errors import InvalidTask

ROW_TOO_LARGE = "the row is larger than 4 MiB, the limit of a payload."


class ParseError(InvalidTask):
    """An error on one line of the file."""

    def __init__(self, line_number: int, message: str) -> None:
        super().__init__(f"line {line_number}: {message}")


class InvalidCell(Exception):
    """A cell that must not be imported. The message is a sentence about its value."""


class AmbiguousCell(InvalidCell):
    """A cell with two interpretations. A later cell of its column may exclude one."""


class UnrecognizedCell(InvalidCell):
    """A cell in no known format. A validator of the payload type may still accept it."""


def quote_cell(cell: str) -> str:
    """Return the cell's repr for an error message, truncated to 80 characters."""
    return repr(cell[:80])
