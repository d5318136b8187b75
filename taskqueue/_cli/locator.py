"""Finds the queue that `-m` or `--url` selects."""

import errno
import gc
import importlib
import os
import sys
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, cast
lazy from pkgutil import resolve_name

from taskqueue._cli.modules import get_queues, import_target, reject_double_import
from taskqueue._model.errors import InvalidSetting
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime

DEFAULT_TABLE = "tasks"
DEFAULT_APP = "default"


@dataclass(frozen=True)
class QueueLocator:
    """The options that select a queue, and the process state needed to import its module."""

    module: str | None
    url: str | None
    table: str | None
    app: str | None
    url_origin: str = "--url"  # Or the environment variable, for error messages.
    # Set by a framework's command. `module` is then a `module:function` that takes these.
    factory_arguments: dict[str, Any] | None = None
    source_directory: str | None = None  # What --reload watches instead of that of `module`.
    child_error: str | None = None  # Why a child process must not open this queue.
    working_directory: str = field(default_factory=os.getcwd)
    import_path: list[str] = field(default_factory=lambda: list(sys.path))

    def open_queue(self) -> TaskQueue:
        """Return the queue. An unbound queue is bound to `url`, and a bound one must match it."""
        if not gc.isenabled():  # `main` disabled it for the imports.
            importlib.import_module("taskqueue._queue")  # The last and largest import.
            gc.freeze()  # Later collections, including those at exit, skip the imported objects.
            gc.enable()
        if not self.module:
            table = DEFAULT_TABLE if self.table is None else self.table
            app = DEFAULT_APP if self.app is None else self.app
            return TaskQueue(self.url, table=table, app=app)
        if self.factory_arguments is not None:
            return cast(TaskQueue, resolve_name(self.module)(**self.factory_arguments))
        try:
            queue = _find_queue(self.module)
        except Exception as error:
            if _is_address_in_use(error):
                error.add_note(
                    "Every taskqueue command imports this module, and a worker imports it in its "
                    "supervisor and in each child process. Open the port in an "
                    "@queue.on_worker_start hook, which runs only where tasks run."
                )
            raise
        for name, expected, actual in (
            ("table", self.table, queue.table),
            ("app", self.app, queue.app),
        ):
            if expected not in (None, actual):
                raise InvalidSetting(
                    f"TASKQUEUE_{name.upper()} is {expected!r}, but the queue of {self.module} has "
                    f"{name}={actual!r}. Unset it, or select the database with --url."
                )
        if self.url and get_runtime(queue).bound_store is None:
            queue.bind(self.url)
        elif self.url:
            self._check_same_database(queue)
        return queue

    def _check_same_database(self, queue: TaskQueue) -> None:
        hint = "Omit --url" if self.url_origin == "--url" else f"Unset {self.url_origin}"
        try:
            url_queue = TaskQueue(self.url)
        except InvalidSetting as error:
            raise InvalidSetting(f"{self.url_origin} is invalid. {error}") from None
        with url_queue:
            url_dialect, module_dialect = (
                get_runtime(url_queue).store.dialect,
                get_runtime(queue).store.dialect,
            )
        if url_dialect.identity != module_dialect.get_url_identity():
            location = module_dialect.location
            if location == url_dialect.location:
                location = "other URL options"
            raise InvalidSetting(
                f"{self.url_origin} names {url_dialect.location}, "
                f"but the queue of {self.module} uses {location}. "
                f"{hint} to use the module's database, or omit the module."
            )


def _is_address_in_use(error: BaseException) -> bool:
    """Also check the direct cause, since a server library may wrap the `OSError`."""
    causes = error, error.__cause__, error.__context__
    return any(isinstance(cause, OSError) and cause.errno == errno.EADDRINUSE for cause in causes)


def _find_queue(target: str) -> TaskQueue:
    name, colon, attribute = target.rpartition(":")
    if not colon or not all(part.isidentifier() for part in attribute.split(".")):
        name, attribute = target, ""  # No attribute: any colon follows a Windows drive letter.
    module = import_target(name)
    reject_double_import()
    if attribute:
        try:
            value: object = reduce(getattr, attribute.split("."), module)
        except AttributeError:
            raise InvalidSetting(f"{name} has no attribute {attribute!r}.") from None
        if callable(value):
            value = value()
            reject_double_import()  # A factory may import its handlers.
        if not isinstance(value, TaskQueue):
            raise InvalidSetting(
                f"{target} is neither a TaskQueue nor a function that returns one."
            )
        return value
    queues = {id(queue): (key, queue) for key, queue in get_queues(module).items()}
    if len(queues) == 1:
        return next(iter(queues.values()))[1]
    if not queues:
        raise InvalidSetting(
            f"{name} has no TaskQueue. Create or import one at its top level, without `lazy`."
        )
    names = [key for key, _ in queues.values()]
    raise InvalidSetting(
        f"{name} has several queues: {', '.join(names)}. Choose one, as in -m {name}:{names[0]}."
    )
