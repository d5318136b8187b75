"""The state of one call of `wait_for_task`, which the poller's thread updates."""

import math
import time
from collections.abc import Callable

from taskqueue._model.errors import NotFound, WaitTimeout
from taskqueue._model.task import Status, Task

# A shorter timeout is extended until the first poll, so `timeout=0` returns a finished task.
_FIRST_POLL_TIMEOUT_SECONDS = 5.0


class Waiter:
    """`wake` is called on the poller's thread, after the first poll and after the outcome."""

    def __init__(self, task_id: int, timeout: float | None, wake: Callable[[], None]) -> None:
        self.task_id = task_id
        self.wake = wake
        self.status: Status | None = None  # `None` until a poll has found the task.
        self.outcome: Task | Exception | None = None
        self.outage_error: Exception | None = None  # Set while polls fail.
        self._timeout = math.inf if timeout is None else timeout
        self._started_at = time.monotonic()

    def get_remaining_seconds(self) -> float:
        """Return 0 if there is an outcome, or the timeout has expired."""
        if self.outcome is not None:
            return 0
        timeout = self._timeout if self.status else max(self._timeout, _FIRST_POLL_TIMEOUT_SECONDS)
        return max(self._started_at + timeout - time.monotonic(), 0)

    def get_finished_task(self) -> Task:
        """Return the outcome, or raise it. Raises `WaitTimeout` if there is none."""
        outcome, outage_error = self.outcome, self.outage_error
        if isinstance(outcome, Task):
            return outcome
        if outcome is not None:
            raise outcome
        if outage_error:
            detail = f"The last poll failed: {outage_error}"
        elif self.status:
            detail = f"Its status is {self.status!r}."
        else:
            detail = "The database has not answered."
        raise WaitTimeout(
            f"Task {self.task_id} did not finish within timeout={self._timeout:g} s. {detail}"
        ) from outage_error


def build_not_found_error(app: str, task_id: int, *, was_found: bool = False) -> NotFound:
    reason = (
        f"Task {task_id} was deleted during the wait."
        if was_found
        else f"App {app!r} has no task {task_id}. Check the id, and that it is committed."
    )
    return NotFound(
        f"{reason} A task with delete_on_success is deleted when it completes: to wait for its "
        "result, add it with delete_on_success=False."
    )
