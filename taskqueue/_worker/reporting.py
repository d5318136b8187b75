"""What a worker logs about tasks."""

import logging
import traceback
from collections.abc import Sequence

from taskqueue._handlers import Registry
from taskqueue._logging import logger
from taskqueue._model.claimed_task import ClaimedTask, Outcome
from taskqueue._model.durations import format_duration
from taskqueue._model.text import escape_control_characters, sanitize_text
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue._store.unhandled_names import find_unhandled_names

_UNHANDLED_NAMES_INTERVAL_SECONDS = 5.0
_MAX_LOGGED_ERROR_BYTES = 1000


def format_traceback(error: BaseException) -> str:
    """Return the traceback from the handler down, without the worker's frames above it."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(str(__package__)):
        frames = frames.tb_next
    try:
        return sanitize_text("".join(traceback.format_exception(type(error), error, frames)))
    except BaseException:
        return "The traceback could not be printed."


def log_success(task: ClaimedTask, duration: float) -> None:
    _log_attempt(logging.INFO, task, duration, "completed")


def log_outcome(
    outcome: Outcome, duration: float | None = None, error: BaseException | None = None
) -> None:
    cause = _format_cause(outcome.error or "")
    if outcome.status == "completed":
        level, message, error = logging.INFO, "completed", None
    elif outcome.status == "failed":
        level, message = logging.ERROR, f"failed: {cause}"
    elif outcome.counts_as == "retried" and outcome.error:
        delay = format_duration(outcome.delay or 0)
        level, message = logging.WARNING, f"failed, and will be retried in {delay}: {cause}"
    elif outcome.error:
        level, message = logging.WARNING, f"was interrupted: {cause}"
    elif outcome.suspension:
        level, message, error = logging.INFO, "was suspended", None
    elif outcome.delay is not None:
        level, message, error = logging.INFO, f"snoozed for {format_duration(outcome.delay)}", None
    else:
        level, message = logging.INFO, "was cancelled" if outcome.history_label else "was requeued"
    _log_attempt(level, outcome.task, duration, message, error, outcome.traceback)


def log_batch_split(tasks: Sequence[ClaimedTask], error_text: str) -> None:
    name, cause = tasks[0].name, _format_cause(error_text)
    logger.warning("A batch of %d tasks %r failed, and is split: %s", len(tasks), name, cause)


def warn_about_unhandled_names(store: Store, registry: Registry, selection: Selection) -> float:
    """Warn once of each name that has tasks but no handler. Returns the seconds until next time."""
    interval = _UNHANDLED_NAMES_INTERVAL_SECONDS
    if selection.names is not None and store.try_acquire_throttle(interval, "unhandled names"):
        names = store.read(lambda executor: find_unhandled_names(executor, store, selection))
        for name in sorted(names - registry.reported_unhandled_names):
            logger.warning(
                "No handler here is named %r. Its tasks wait for a worker with one.", name
            )
        registry.reported_unhandled_names |= names
    return interval


def _format_cause(error_text: str) -> str:
    text = sanitize_text(error_text, _MAX_LOGGED_ERROR_BYTES)
    return escape_control_characters(text).replace("\n", " ")


def _log_attempt(
    level: int,
    task: ClaimedTask,
    duration: float | None,
    message: str,
    error: BaseException | None = None,
    traceback_text: str | None = None,
) -> None:
    if not logger.isEnabledFor(level):
        return
    duration_text = "" if duration is None else f", {format_duration(duration)}"
    record = logger.makeRecord(
        logger.name,
        level,
        __file__,
        0,
        "Task %d %r (attempt %d%s) %s",
        (task.id, task.name, task.attempt_number, duration_text, message),
        (type(error), error, error.__traceback__) if error is not None else None,
        extra={
            "task_id": task.id,
            "task_name": task.name,
            "attempt": task.attempt_number,
            "duration": duration,
        },
    )
    if error is not None and traceback_text:
        # Formatting the traceback again would double the cost, and ignore the size limit.
        record.exc_text = escape_control_characters(traceback_text).rstrip()
    logger.handle(record)
