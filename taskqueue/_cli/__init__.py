"""The `taskqueue` command. A command's module is imported only when it is needed."""

import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from taskqueue._cli.exiting import run_and_exit
from taskqueue._cli.streams import open_closed_streams
from taskqueue._model.errors import TaskQueueError
from taskqueue._model.text import escape_control_characters
lazy from taskqueue._cli.locator import QueueLocator
lazy from taskqueue._cli.options import append_variables, format_usage_error

# In the order of `--help`. These modules import SQLAlchemy only when a command runs.
_MODULES_BY_COMMAND = {
    "install": "install",
    "add": "add",
    "import": "import_",
    "process": "run",
    "work": "run",
    "web": "web",
    **dict.fromkeys(("status", "health", "stats", "metrics"), "status"),
    **dict.fromkeys(("list", "show"), "tasks"),
    "failures": "failures",
    "wait": "wait",
    **dict.fromkeys(("retry", "cancel", "delete", "prune", "pause", "resume"), "actions"),
    "signal": "workflows",
    "limit": "limit",
    "schedule": "schedule",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES_BY_COMMAND:
            return None
        attributes = vars(import_module(f"{__name__}.{_MODULES_BY_COMMAND[cmd_name]}")).values()
        return next(
            each for each in attributes if isinstance(each, click.Command) and each.name == cmd_name
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(
                escape_control_characters(format_usage_error(ctx, error))
            ) from None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # click suggests only commands that it has loaded.
            raise click.NoSuchCommand(
                error.command_name, possibilities=_MODULES_BY_COMMAND
            ) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TaskQueueError as error:
            message = append_variables(ctx, str(error))
            raise click.ClickException(
                escape_control_characters(message).replace("\n", " ")
            ) from None
        except click.UsageError as error:
            if isinstance(error, click.exceptions.NoArgsIsHelpError):
                raise
            # Without a context, click omits the usage text, so the error is one line.
            raise click.UsageError(
                escape_control_characters(format_usage_error(ctx, error))
            ) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sql-taskqueue", prog_name="taskqueue")
def cli() -> None:
    """A task queue stored in your SQL database.

    Select the queue with -m MODULE or --url URL. Options can also be set by environment variables,
    such as TASKQUEUE_MODULE, TASKQUEUE_URL and TASKQUEUE_MAX_TIME. Filters and --yes cannot.
    """


def main() -> None:
    # Imports create little garbage, but trigger many collections.
    gc.disable()  # `QueueLocator.open_queue` enables the collector again.
    run_command_line("taskqueue")


def run_command_line(
    program_name: str, arguments: Sequence[str] | None = None, locator: QueueLocator | None = None
) -> NoReturn:
    """Run a command, and exit. A `locator` replaces the options that select a queue."""
    open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe has a legacy encoding, which cannot represent all text in tasks.
        sys.stdout.reconfigure(errors="backslashreplace")
    run_and_exit(lambda: cli(arguments, program_name, obj=locator))
