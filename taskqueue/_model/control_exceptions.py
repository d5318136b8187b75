"""The exceptions that control an attempt: those that a handler raises, and `TaskInterrupted`."""

from taskqueue._model.errors import InvalidSetting, TaskQueueError
from taskqueue._model.text import iterate_leaf_exceptions
from taskqueue._model.times import Duration, to_seconds


class Retry(TaskQueueError):
    """Fail this attempt, and retry `after` that many seconds (by default, the backoff).

    The attempt is counted, so the task becomes `failed` if it has no retries left.
    """

    def __init__(self, reason: str = "", *, after: Duration | None = None) -> None:
        if isinstance(reason, int | Duration):  # `Retry(30)`, by analogy with `Snooze(30)`.
            raise InvalidSetting(
                f"reason must be a string. For a delay, use Retry(after={reason!r})."
            )
        super().__init__(reason)
        self.after = None if after is None else to_seconds("after", after, InvalidSetting)


class Snooze(TaskQueueError):
    """Run the task again `after` that many seconds, without counting this attempt."""

    def __init__(self, after: Duration) -> None:
        super().__init__(after)
        self.after = to_seconds("after", after, InvalidSetting)


class Fail(TaskQueueError):
    """Mark the task as `failed`, without using its remaining retries."""


class TaskInterrupted(BaseException):
    """Raised in a blocking handler that timed out or was cancelled. Clean up, and let it propagate.

    Like `KeyboardInterrupt`, it is not caught by `except Exception`.
    """


class TaskSuspended(BaseException):
    """Ends a run that must wait. The handler runs again from its first line afterwards."""


def unwrap_exception_group(error: BaseException) -> BaseException:
    """Return the exception that decides an attempt's outcome, when `error` is a group.

    A group of several ordinary errors is returned unchanged. `Snooze` applies only if the group
    contains no other exception, since it would hide a failure.
    """
    leaves = list(iterate_leaf_exceptions(error))
    for control_type in (KeyboardInterrupt, Fail, Retry):
        if match := [leaf for leaf in leaves if isinstance(leaf, control_type)]:
            return match[0]
    failures = [leaf for leaf in leaves if not isinstance(leaf, Snooze | TaskSuspended)]
    if not failures:
        return max(leaves, key=lambda leaf: getattr(leaf, "after", -1))
    return failures[0] if len(failures) == 1 else error
