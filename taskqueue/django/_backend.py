"""The `django.tasks` backend."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, TaskResult, TaskResultStatus, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished
from django.utils import timezone

from taskqueue._database.dialects import TransactionMode
from taskqueue._logging import logger
from taskqueue._model import errors
from taskqueue._model.task import Task as StoredTask
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue._store import read
from taskqueue.admin._history import get_history
from taskqueue.django._checks import check_backend
from taskqueue.django._handler import DjangoHandler, has_receivers
from taskqueue.django._queue import DjangoQueue
from taskqueue.django._results import AnyResult, build_result
from taskqueue.django._task import AnyTask, Task, build_new_task
from taskqueue.django._test_database import is_test_environment

# Django creates a backend for each thread and context, and they share these.
_queues: dict[tuple[str, str], DjangoQueue] = {}  # By alias and options, which a test may override.
_declared_tasks: dict[str, AnyTask] = {}  # By path. Only these are ever run.
_late_paths: set[str] = set()  # Of the tasks that `django.setup()` did not import.
_lock = threading.RLock()


class Backend(BaseTaskBackend):
    """Its `OPTIONS` are `database`, `imports`, and the keyword arguments of `TaskQueue`."""

    task_class = Task
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._queue_options = {"app": alias, **self.options}
        self.database_alias: str = self._queue_options.pop("database", DEFAULT_DB_ALIAS)
        self.imports: Sequence[str] = self._queue_options.pop("imports", ())
        if isinstance(self.imports, str):
            self.imports = [self.imports]

    @cached_property
    def queue(self) -> DjangoQueue:
        key = self.alias, repr(self.options)
        with _lock:
            if key not in _queues:
                self.queue = _queues[key] = self._create_queue()
                for task in _declared_tasks.values():
                    self._add_handler(task)
            return _queues[key]

    def validate_task(self, task: AnyTask) -> None:
        """Django calls this for each new `Task`, so it also registers the task's function."""
        super().validate_task(task)
        declared_task = _declared_tasks.get(task.module_path)
        if declared_task is None or declared_task.func is not task.func:
            _declare_task(task)

    def enqueue(self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AnyResult:
        self.validate_task(task)
        if _late_paths and task.module_path in _late_paths:
            self._warn_about_late_import(task)
        result: AnyResult = TaskResult(
            task=task,
            id="",
            status=TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,  # type: ignore[arg-type]
            kwargs=kwargs,  # type: ignore[arg-type]
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        new_task = build_new_task(task, result.args, result.kwargs)
        object.__setattr__(result, "id", str(get_runtime(self.queue).add_task(new_task, None)))
        if has_receivers(task_enqueued):
            task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        text = str(result_id)
        if not (text.isascii() and text.isdecimal() and len(text) < 20):
            raise TaskResultDoesNotExist(result_id)
        return self.read_result(int(text), self.queue._runtime.resolve_connection(None))

    def read_result(self, task_id: int, connection: object = None) -> AnyResult:
        store, stored, history = get_runtime(self.queue).store, None, None
        if read.is_possible_id(task_id):
            stored, history = store.run(
                lambda executor: (
                    read.get_task(executor, store, task_id),
                    get_history(executor, store, task_id),
                ),
                TransactionMode.READ,
                connection,
            )
        if stored is None or history is None:
            raise TaskResultDoesNotExist(str(task_id))
        if (task := _declared_tasks.get(stored.name)) is None:
            raise TaskResultDoesNotExist(
                f"Task {task_id} is named {stored.name!r}, which is not an imported Django task."
            )
        return build_result(self._restore_task(task, stored), stored, history)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        return list(check_backend(self))

    def _create_queue(self) -> DjangoQueue:
        location = f"TASKS[{self.alias!r}]['OPTIONS']"
        if not isinstance(self.database_alias, str) or self.database_alias not in connections:
            raise ImproperlyConfigured(
                f"{location}['database'] must be an alias in DATABASES: {', '.join(connections)}."
            )
        try:
            queue = DjangoQueue(self.database_alias, **self._queue_options)
        except errors.InvalidSetting as error:
            raise ImproperlyConfigured(f"{location} is invalid: {error}") from None
        queue.on_failure(self._report_failure)
        return queue

    def _add_handler(self, task: AnyTask) -> None:
        registry = get_runtime(self.queue).registry
        registry.handlers.pop(task.module_path, None)  # As in Python, the last definition wins.
        registry.add_handler(DjangoHandler(task, self))

    def _restore_task(self, task: AnyTask, stored: StoredTask) -> AnyTask:
        """Apply what `using` changed, unless it was added with values that Django rejects."""
        if (task.priority, task.queue_name, task.backend) != (
            stored.priority,
            stored.type,
            self.alias,
        ):
            with suppress(InvalidTask):
                return task.using(
                    priority=stored.priority, queue_name=stored.type, backend=self.alias
                )
        return task

    def _report_failure(self, stored: StoredTask, error: BaseException) -> None:
        if stored.name in _declared_tasks:
            result = self.read_result(stored.id)
            original_traceback = error.__traceback__
            try:
                raise error
            except BaseException:  # Django's receiver logs `sys.exc_info()`.
                error.__traceback__ = original_traceback
                task_finished.send_robust(type(self), task_result=result)

    def _warn_about_late_import(self, task: AnyTask) -> None:
        _late_paths.discard(task.module_path)
        logger.warning(
            "Workers will not run %s, because they don't import its module. Move it to an app's "
            "tasks.py, or add %r to TASKS[%r]['OPTIONS']['imports'].",
            *(task.module_path, task.func.__module__, self.alias),
        )


def get_queue(alias: str = DEFAULT_TASK_BACKEND_ALIAS) -> TaskQueue:
    """Return the queue of the backend `TASKS[alias]`."""
    backend = task_backends[alias]
    if not isinstance(backend, Backend):
        raise InvalidTaskBackend(
            f"TASKS[{alias!r}]['BACKEND'] must be 'taskqueue.django.Backend', "
            f"not {type(backend).__name__}."
        )
    return backend.queue


def get_backends() -> list[Backend]:
    return [backend for backend in task_backends.all() if isinstance(backend, Backend)]


def _declare_task(task: AnyTask) -> None:
    """Register it with every backend, since `using(backend=)` may send it to any."""
    with _lock:
        try:
            for backend in get_backends():
                backend._add_handler(task)
        except errors.InvalidSetting as error:
            raise InvalidTask(str(error)) from None
        _declared_tasks[task.module_path] = task
        if apps.ready and not is_test_environment():
            _late_paths.add(task.module_path)
