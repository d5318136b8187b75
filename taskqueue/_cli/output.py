"""Command output: rich tables on a terminal, plain text in a pipe, control characters escaped."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
lazy import json

import click
lazy import msgspec
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from taskqueue._model.text import escape_control_characters
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime

_STYLES_BY_STATUS = {
    "running": "cyan",
    "completed": "green",
    "failed": "red",
    "expired": "yellow",
    "paused": "yellow",
    "cancelled": "dim",
}


def print_stdout(text: str = "") -> None:
    click.echo(escape_control_characters(text))


def print_stderr(text: str) -> None:
    """Print a diagnostic to standard error, so that it stays out of piped output."""
    click.echo(escape_control_characters(text), err=True)


def print_json(document: object) -> None:
    """Print dataclasses as objects and times in ISO 8601, escaping all but printable ASCII."""
    click.echo(json.dumps(msgspec.to_builtins(document), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print one line for each row. In a pipe, cells are separated by tabs."""
    cells = [[format_cell(value) for value in row] for row in rows]
    if not sys.stdout.isatty():
        click.echo("\n".join("\t".join(row) for row in (headings, *cells)))
        return
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in cells:
        table.add_row(*(Text(text, style=_STYLES_BY_STATUS.get(text, "")) for text in row))
    Console().print(table)


def format_cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, datetime):
        text = value.isoformat(" ", "seconds")
        return text.replace("+00:00", "Z") if value.tzinfo is UTC else text
    return escape_control_characters(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def format_command(queue: TaskQueue, arguments: str) -> str:
    return get_runtime(queue).store.format_command(arguments)


def truncate_text(text: str, max_width: int) -> str:
    return text if len(text) <= max_width else text[: max_width - 3] + "..."


def format_progress(progress: tuple[float, float | None] | None) -> str | None:
    return progress and " of ".join(
        f"{round(number, 2):,}" for number in progress if number is not None
    )
