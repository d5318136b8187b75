"""Opens the project's queue for the CLI, and first sets up Django in a worker's child process."""

import contextlib
import os
import runpy
import sys
from contextvars import ContextVar

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.db import connections
from django.tasks.exceptions import InvalidTaskBackend

from taskqueue._cli.locator import QueueLocator
from taskqueue._model.errors import InvalidSetting
from taskqueue._queue import TaskQueue
from taskqueue.django import get_queue
from taskqueue.django._test_database import is_test_environment

_TEST_ERROR = "A worker process can't use a test's database. Call taskqueue.testing.run_all."
_is_setting_up = ContextVar("is_setting_up", default=False)


class _SetupComplete(BaseException):
    """Ends the script in a child process, at the point where it would run the command."""


def build_locator(
    alias: str, script_argv: list[str] | None, python_path: str | None
) -> QueueLocator:
    """`script_argv` is the command line of the `manage.py` that a child runs to set up Django."""
    return QueueLocator(
        f"{__name__}:{load_queue.__name__}",
        url=None,
        table=None,
        app=None,
        child_error=_TEST_ERROR if is_test_environment() else None,
        source_directory=python_path if python_path and os.path.isdir(python_path) else os.curdir,
        factory_arguments={
            "alias": alias,
            "script_argv": script_argv,
            "database_names": _get_database_names(),
        },
    )


def get_script_argv(argv: list[str]) -> list[str] | None:
    """Return the main script's path and arguments, or None if `argv` did not come from them."""
    path = getattr(sys.modules["__main__"], "__file__", "")
    return [path, *argv[1:]] if argv[1:] == sys.argv[1:] and os.path.isfile(path) else None


def exit_script_if_setting_up() -> None:
    if _is_setting_up.get():
        raise _SetupComplete


def load_queue(
    alias: str, script_argv: list[str] | None, database_names: dict[str, str]
) -> TaskQueue:
    if not apps.ready:
        _set_up_django(script_argv)
        if _get_database_names() != database_names:
            raise InvalidSetting(
                "DATABASES was changed after the settings were loaded, so a worker process would "
                "use another database. Set each NAME in the settings module."
            )
    if alias not in settings.TASKS:
        raise InvalidSetting(
            f"TASKS has no backend {alias!r}. Pass --backend one of: {', '.join(settings.TASKS)}."
        )
    try:
        return get_queue(alias)
    except InvalidTaskBackend as error:
        raise InvalidSetting(str(error)) from None


def _set_up_django(script_argv: list[str] | None) -> None:
    if script_argv:
        _run_script(script_argv)
    elif ENVIRONMENT_VARIABLE in os.environ:
        django.setup()
    else:
        raise InvalidSetting(
            f"A worker process can't load the settings. Set {ENVIRONMENT_VARIABLE}, or start the "
            "worker with `manage.py taskqueue`."
        )


def _run_script(script_argv: list[str]) -> None:
    """Run `manage.py` up to the command, since it may configure settings or patch a driver."""
    sys.argv = list(script_argv)
    with _is_setting_up.set(True), contextlib.suppress(_SetupComplete):
        runpy.run_path(script_argv[0], run_name="__main__")


def _get_database_names() -> dict[str, str]:
    return {alias: str(database["NAME"]) for alias, database in connections.settings.items()}
