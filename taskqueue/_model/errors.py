"""The exception classes. Messages state the fix, and never contain a password."""


class TaskQueueError(Exception):
    """The base class of every error that taskqueue raises."""


class InvalidSetting(TaskQueueError, ValueError):
    """A queue, handler, worker or filter was given an invalid value."""


class InvalidTask(TaskQueueError, ValueError):
    """A task's name, payload, time or option is invalid. Nothing was added."""


class InvalidSchedule(TaskQueueError, ValueError):
    """A schedule's expression, time zone or task is invalid. Nothing was changed."""


class NotFound(TaskQueueError, LookupError):
    """This app has no such task, schedule or plugin."""


class MissingExtra(TaskQueueError, ImportError):
    """An optional package is not installed. The message gives the command that installs it."""

    @classmethod
    def from_extra(cls, extra: str, feature: str) -> MissingExtra:
        return cls(
            f"{feature} needs the {extra!r} extra. "
            f"In your copy of sql-taskqueue, run: pip install '.[{extra}]'"
        )


class SchemaError(TaskQueueError):
    """The tables are missing, were not created by taskqueue, or have an unsupported version."""


class DatabaseError(TaskQueueError):
    """The database rejected a statement. The driver's error is the cause."""


class DatabaseUnavailable(DatabaseError):
    """The database is unreachable or not writable. A later retry may succeed."""


class LockHeld(TaskQueueError):
    """Another `LockGuard` holds the lock on the file."""


class InvalidPayload(TaskQueueError, ValueError):
    """A stored payload does not match its handler's annotation."""


class UnreadablePayload(InvalidPayload):
    """A payload inserted by SQL is not a JSON object. The task is not retried."""


class TaskContextError(TaskQueueError, RuntimeError):
    """`current_task()` or one of its members was used outside a task, or in an invalid state."""


class TaskFailed(TaskQueueError):
    """Passed to `on_failure` when no exception was raised: a timeout, crash or `mark_failed`."""


class WaitTimeout(TaskQueueError, TimeoutError):
    """A task did not finish, or a signal did not arrive, within the timeout."""


class WorkerError(TaskQueueError):
    """A worker cannot continue, for example because its module fails to import."""
