"""Adding the running task's id and name to every log record that its run creates."""

import logging
from functools import cache, wraps
from typing import Any

from taskqueue._attempt import Attempt
from taskqueue._store.store import current_attempt


@cache
def install_log_context() -> None:
    """Wrap `Logger.makeRecord`, once.

    A record factory would run before `extra` is applied, and `logging` would then raise `KeyError`
    for a program's own `extra={"task_id": ...}`.
    """
    make_record = logging.Logger.makeRecord

    @wraps(make_record)
    def make_record_with_task(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if isinstance(attempt := current_attempt.get(), Attempt):
            vars(record).setdefault("task_id", attempt.task.id)
            vars(record).setdefault("task_name", attempt.task.name)
        return record

    logging.Logger.makeRecord = make_record_with_task  # type: ignore[method-assign]
