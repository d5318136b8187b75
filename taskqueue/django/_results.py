"""Builds Django's `TaskResult` from a stored task and its attempts."""

import re
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone

from taskqueue._model.task import Task
from taskqueue.admin._history import Attempt
from taskqueue.django._arguments import unpack_arguments
from taskqueue.django._task import AnyTask

type AnyResult = TaskResult[Any, Any]

_STATUSES = {
    "pending": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "completed": TaskResultStatus.SUCCESSFUL,
}
# For a failure that no exception caused, such as a timeout, a crash or a cancellation.
_DEFAULT_EXCEPTION_PATH = "taskqueue.TaskFailed"


def build_result(task: AnyTask, stored: Task, history: list[Attempt]) -> AnyResult:
    attempts = [attempt for attempt in history if attempt.outcome != "put back"]
    status = _STATUSES.get(stored.status, TaskResultStatus.FAILED)
    errors = [_build_error(each.error, each.traceback) for each in attempts if each.error]
    if status == TaskResultStatus.FAILED and (stored.status != "failed" or not errors):
        errors.append(_build_error(stored.error or f"The task is {stored.status}.", None))
    start_times = [attempt.started_at for attempt in attempts if attempt.started_at]
    args, kwargs = unpack_arguments(stored.payload)
    result: AnyResult = TaskResult(
        task=task,
        id=str(stored.id),
        status=status,
        enqueued_at=_convert_time(stored.created_at),
        started_at=_convert_time(min(start_times, default=None)),
        last_attempted_at=_convert_time(max(start_times, default=None)),
        finished_at=_convert_time(stored.finished_at),
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=errors,
        worker_ids=[attempt.worker or "" for attempt in attempts],
    )
    object.__setattr__(result, "_return_value", stored.result)
    return result


def mark_successful(result: AnyResult, return_value: object) -> None:
    object.__setattr__(result, "status", TaskResultStatus.SUCCESSFUL)
    object.__setattr__(result, "finished_at", timezone.now())
    object.__setattr__(result, "_return_value", return_value)


def _build_error(message: str, traceback: str | None) -> TaskError:
    """`message` starts with the exception's name, which the traceback has with its module."""
    name = re.escape(re.split("[:;]", message, maxsplit=1)[0])
    paths = re.findall(rf"^(?: +\| )?((?:[\w<>]+\.)*{name})(?::|$)", traceback or "", re.MULTILINE)
    path = paths[-1] if paths else _DEFAULT_EXCEPTION_PATH
    return TaskError(
        exception_class_path=path if "." in path else f"builtins.{path}",
        traceback=traceback or message,
    )


def _convert_time(value: datetime | None) -> datetime | None:
    return value if value is None or settings.USE_TZ else timezone.make_naive(value)
