"""The handler that runs a Django task, and sends its signals."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.db import connections, transaction
from django.dispatch import Signal
from django.tasks import TaskContext
from django.tasks.signals import task_finished, task_started
from django.utils.json import normalize_json

from taskqueue._context import current_task, mark_atomic
from taskqueue._handlers import BaseHandler
from taskqueue._handlers.signatures import check_runs_when_called, get_outermost_signature
from taskqueue._handlers.task_function import add_parameter_defaults, build_arguments_type
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.options import check_flag
from taskqueue._model.payload_codec import PayloadCodec
from taskqueue.django._arguments import unpack_arguments
from taskqueue.django._results import AnyResult, mark_successful
from taskqueue.django._task import AnyTask

if TYPE_CHECKING:
    from taskqueue.django._backend import Backend

_OPTION_NAMES = ("max_retries", "backoff", "timeout", "delete_on_success", "limits")
_django_logger = logging.getLogger("django.tasks")


def has_receivers(signal: Signal) -> bool:
    """Django's own receiver only logs, so it counts only if its logger has been given a level."""
    return len(signal.receivers) > 1 or _django_logger.level != logging.NOTSET


class DjangoHandler(BaseHandler):
    def __init__(self, task: AnyTask, backend: Backend) -> None:
        check_runs_when_called("@task takes a function", task.func)
        options = {name: getattr(task, name, None) for name in _OPTION_NAMES}
        options |= {"type": task.queue_name, "priority": int(task.priority)}
        super().__init__(task.func, task.module_path, getattr(task, "on_failure", None), options)
        self.django_task = task
        self._backend = backend
        self._is_atomic = check_flag("atomic", getattr(task, "atomic", False), InvalidSetting)
        self._is_async = inspect.iscoroutinefunction(task.func)
        if self._is_atomic and self._is_async:
            raise InvalidSetting(
                f"{self.name} is async, and Django has no async transactions. "
                "Remove atomic=True, or make it a plain `def`."
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def payload_type(self) -> Any:
        return dict[str, Any]

    @cached_property
    def codec(self) -> None:
        """Django's arguments are encoded as by the `json` module, whatever their annotations."""

    def build_form_schema(self) -> dict[str, Any]:
        parameters = list(get_outermost_signature(self.function).parameters.values())
        parameters = parameters[1:] if self.django_task.takes_context else parameters
        if any(
            each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters
        ):
            return self.json_schema()
        codec = PayloadCodec(build_arguments_type(self.function, parameters))
        return add_parameter_defaults(codec.build_json_schema(), parameters)

    def convert_payload(self, payload: dict[str, Any]) -> Any:
        return unpack_arguments(payload)

    def call_function(self, converted_payload: Any) -> Any:
        args, kwargs = converted_payload
        if self._is_async:
            return self._run_async(args, kwargs)
        result = self._report_start(args) if self._needs_result() else None
        if self._is_atomic:
            return_value = self._run_atomically(args, kwargs)
        elif (return_value := self.function(*args, **kwargs)) is not None:
            return_value = normalize_json(return_value)
        if result:
            self._report_success(result, return_value)
        return return_value

    async def _run_async(self, args: list[Any], kwargs: dict[str, Any]) -> object:
        result = await sync_to_async(self._report_start)(args) if self._needs_result() else None
        return_value = normalize_json(await self.function(*args, **kwargs))
        if result:
            await sync_to_async(self._report_success)(result, return_value)
        return return_value

    def _run_atomically(self, args: list[Any], kwargs: dict[str, Any]) -> object:
        mark_atomic()
        alias = self._backend.database_alias
        with _begin_write_transaction(alias):
            return_value = normalize_json(self.function(*args, **kwargs))
            connections[alias].validate_no_broken_transaction()
            current_task().mark_completed(connections[alias], return_value)
        return return_value

    def _needs_result(self) -> bool:
        return (
            self.django_task.takes_context
            or has_receivers(task_started)
            or has_receivers(task_finished)
        )

    def _report_start(self, args: list[Any]) -> AnyResult:
        """Send `task_started`, and prepend the context to `args` if the task takes it."""
        result = self._backend.read_result(current_task().id)
        task_started.send_robust(type(self._backend), task_result=result)
        if self.django_task.takes_context:
            args.insert(0, TaskContext(task_result=result))
        return result

    def _report_success(self, result: AnyResult, return_value: object) -> None:
        mark_successful(result, return_value)
        task_finished.send_robust(type(self._backend), task_result=result)


@contextmanager
def _begin_write_transaction(alias: str) -> Iterator[None]:
    """On SQLite, a transaction that reads before it has the write lock may never get it."""
    connection: Any = connections[alias]
    connection.ensure_connection()  # Connecting resets the mode.
    original_mode = getattr(connection, "transaction_mode", None)
    connection.transaction_mode = "IMMEDIATE"
    try:
        with transaction.atomic(alias):
            yield
    finally:
        connection.transaction_mode = original_mode
