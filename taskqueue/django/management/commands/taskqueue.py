"""`manage.py taskqueue COMMAND`: the whole CLI, on the queue of a backend in `TASKS`."""

import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS

from taskqueue._cli import cli, run_command_line
from taskqueue._cli.locator import QueueLocator
from taskqueue.django.management._loader import (
    build_locator,
    exit_script_if_setting_up,
    get_script_argv,
)

_HELP_OPTIONS = (["-h"], ["--help"])


class _ForwardingParser(CommandParser):
    """Parses Django's options in any position, and collects all other arguments in `args`."""

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, other_arguments = self.parse_known_args(args, namespace)
        options.args = other_arguments
        return options


class Command(BaseCommand):
    help = "Run and operate the task queue of a backend in the TASKS setting."
    stealth_options = ("verbosity",)

    _program_name = "manage.py taskqueue"
    _argv: list[str] | None = None  # None under `call_command`.

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        # Django's own parser would take -h, -v and --version from the CLI.
        parser = _ForwardingParser(
            prog=self._program_name,
            usage="%(prog)s [OPTIONS] COMMAND [ARGS]...",
            description=self.help,
            add_help=False,
            allow_abbrev=False,
            called_from_command_line=self._argv is not None,
        )
        parser.add_argument(
            "--backend",
            default=DEFAULT_TASK_BACKEND_ALIAS,
            metavar="ALIAS",
            help="The backend's alias in TASKS. Default: %(default)s.",
        )
        parser.add_argument("--settings", metavar="MODULE", help="The settings module.")
        parser.add_argument("--pythonpath", metavar="DIRECTORY", help="Add to Python's path.")
        for flag, description in {
            "--skip-checks": "Skip Django's system checks.",
            "--traceback": "Show the traceback of a failed system check.",
            "--no-color": "Don't colorize Django's output.",
            "--force-color": "Always colorize Django's output.",
        }.items():
            parser.add_argument(flag, action="store_true", help=description)
        return parser

    def print_help(self, prog_name: str, subcommand: str) -> None:
        formatter = click.HelpFormatter()
        cli.format_commands(click.Context(cli), formatter)
        self.stdout.write(self.create_parser(prog_name, subcommand).format_help())
        self.stdout.write("\n" + formatter.getvalue())

    def run_from_argv(self, argv: list[str]) -> None:
        exit_script_if_setting_up()
        self._argv = argv
        self._program_name = f"{os.path.basename(argv[0])} {argv[1]}"
        super().run_from_argv(argv)

    def handle(self, *args: str, **options: Any) -> None:
        script_argv = self._argv and get_script_argv(self._argv)
        locator = build_locator(options["backend"], script_argv, options["pythonpath"])
        if not args or list(args) in _HELP_OPTIONS:
            self.print_help("", "")
        elif self._argv:
            run_command_line(self._program_name, args, locator)
        else:
            with (
                redirect_stdout(options.get("stdout") or sys.stdout),
                redirect_stderr(options.get("stderr") or sys.stderr),
            ):
                self._call_cli(args, locator)

    def _call_cli(self, arguments: tuple[str, ...], locator: QueueLocator) -> None:
        """Raise `CommandError` where the command line would exit with a nonzero code."""
        try:
            exit_code = cli.main(arguments, self._program_name, standalone_mode=False, obj=locator)
        except click.ClickException as error:
            raise CommandError(error.format_message(), returncode=error.exit_code) from None
        except click.Abort:
            raise CommandError("Aborted.") from None
        except SystemExit as error:
            exit_code = error.code
        if exit_code:
            raise CommandError(
                f"`{arguments[0]}` exited with code {exit_code}.", returncode=exit_code
            )
