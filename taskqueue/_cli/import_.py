"""`taskqueue import`."""

import sys
from contextlib import nullcontext
from dataclasses import fields
from typing import Any, BinaryIO

import click

from taskqueue._cli.add import warn_if_unhandled
from taskqueue._cli.options import environment_option, task_options, with_queue
from taskqueue._cli.output import print_stderr
from taskqueue._model.errors import InvalidTask
from taskqueue._model.text import format_count, validate_label
lazy from taskqueue._cli.progress import show_import_progress
lazy from taskqueue._importing.importer import add_payloads, read_payloads
lazy from taskqueue._importing.options import ImportOptions
lazy from taskqueue._model.task import NewTask
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime


def parse_delimiter(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


def parse_columns(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


@click.command("import")
@click.argument("file", type=click.File("rb"))
@environment_option("--name", required=True, help="The name of each task.")
@with_queue
@environment_option(
    "--format",
    type=click.Choice(["csv", "jsonl"]),
    show_default="from the file",
    help="File format.",
)
@environment_option(
    "--encoding",
    default="utf-8",
    show_default=True,
    help="Text encoding, unless the file has a byte-order mark.",
)
@environment_option(
    "--delimiter",
    type=parse_delimiter,
    metavar="CHAR",
    show_default="from the file",
    help="Field delimiter: one character, or tab.",
)
@environment_option(
    "--header-line", type=int, metavar="N", help="Line number of the header, or 0 for none."
)
@environment_option(
    "--columns",
    type=parse_columns,
    metavar="A,B,C",
    help="Column names, instead of the header's. An empty name skips a column.",
)
@environment_option(
    "--allow-extra-columns", is_flag=True, help="Accept columns that match no field."
)
@environment_option(
    "--skip-rows", type=int, metavar="N", help="Number of rows to skip below the header."
)
@environment_option(
    "--footer-rows", type=int, metavar="N", help="Number of rows to skip at the end."
)
@environment_option(
    "--decimal-mark",
    metavar="CHAR",
    show_default="from the column",
    help="Decimal separator: a point or a comma.",
)
@environment_option(
    "--date-format",
    metavar="FORMAT",
    show_default="from the column",
    help="A strptime format, such as %d/%m/%Y.",
)
@environment_option("--null", help="The cell text that means a missing value, such as NULL.")
@click.option(
    "--backslash-escapes/--no-backslash-escapes",
    envvar="TASKQUEUE_BACKSLASH_ESCAPES",
    default=None,
    show_default="from the file",
    help="Read the text format of PostgreSQL and MySQL.",
)
@task_options
@environment_option(
    "--fairness-key-column", metavar="NAME", help="The payload field with each task's fairness key."
)
def import_(
    queue: TaskQueue, file: BinaryIO, name: str, fairness_key_column: str | None, **values: Any
) -> None:
    """Add a task for each row of a file, atomically.

    FILE is CSV or JSON Lines, or - for standard input.
    """
    if fairness_key_column is not None and values["fairness_key"] is not None:
        raise click.UsageError("Pass --fairness-key or --fairness-key-column, not both.")
    options = ImportOptions(**{each.name: values.pop(each.name) for each in fields(ImportOptions)})
    template = NewTask(validate_label("--name", name, InvalidTask), **values)
    get_runtime(queue).get_now()  # Fail on an unusable database before reading the file.
    warn_if_unhandled(queue, name)

    file_name = "standard input" if getattr(file, "name", "<stdin>") == "<stdin>" else file.name
    handler = get_runtime(queue).registry.handlers.get(name)
    payloads = read_payloads(file, file_name, handler, options, print_warning)
    progress = (
        show_import_progress(file, payloads) if sys.stderr.isatty() else nullcontext(payloads)
    )
    with progress as tracked_payloads:
        task_count = add_payloads(
            queue.add_tasks, template, tracked_payloads, file_name, fairness_key_column
        )
    click.echo(f"Added {format_count(task_count, 'task')}.")


def print_warning(message: str) -> None:
    print_stderr(f"Warning: {message}")


# One key for every row would merge the whole file into its first task.
import_.params = [parameter for parameter in import_.params if parameter.name != "unique_key"]
