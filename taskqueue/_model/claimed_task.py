"""A claimed task, and the outcomes that can end its claim. Both are immutable."""

import enum
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec

from taskqueue._model.options import Policy
from taskqueue._model.task import Status


class AttemptState(enum.IntEnum):
    """Marks an attempt that was committed before it began, and that has no outcome yet."""

    COUNTED = 1
    AT_MOST_ONCE = 2  # Of a `max_retries=0` task. It is never refunded, which would rerun the task.
    HOOKS_PENDING = 3  # Never stored. The task has failed, and only its `on_failure` call is run.


class StopReason(enum.IntEnum):
    """Why a running attempt is stopped."""

    TIMED_OUT = 1
    CANCELLED = 2
    CLAIM_LOST = 3  # Another worker has requeued the task, which may be running elsewhere.
    SHUTDOWN = 4


# After this many crashes, a task runs in no process with another.
MAX_INTERRUPTION_COUNT = 2


class Permit(NamedTuple):
    """One of a claim's permits of a limit or a lock key."""

    bucket_hash: int
    number: int
    is_rate: bool


class Suspension(NamedTuple):
    """What a task waits for between two runs. Whichever comes first resumes it."""

    deadline: datetime | None
    signal_names: tuple[str, ...] = ()
    waits_for_subtasks: bool = False  # If so, it resumes once they have finished, and no sooner.

    def merge_waits(self, other: Suspension) -> Suspension:
        return Suspension(
            min(filter(None, (self.deadline, other.deadline)), default=None),
            self.signal_names + other.signal_names,
            self.waits_for_subtasks or other.waits_for_subtasks,
        )


class Outcome(msgspec.Struct, frozen=True):
    """What to write for a claimed task. Its values are absolute, so writing it twice is safe."""

    task: ClaimedTask
    status: Status
    attempts: int
    counts_as: Literal["completed", "retried", "failed", "expired"] | None = None  # In `Summary`.
    delay: float | None = None  # Seconds until it is due again. `None` keeps its position.
    error: str | None = None  # `None` keeps the last error, unless it completed or `clears_error`.
    result: str | None = None
    deletes_task: bool = False
    attempt_state: int | None = None
    interruption_count: int = 0
    history_label: str | None = None  # The `outcome` of its history row, if it gets one.
    traceback: str | None = None
    follow_ups: Sequence[Any] = ()  # Rows to add with a completion.
    suspension: Suspension | None = None
    has_failure_hooks: bool = False  # Record an unfinished `on_failure` call with the failure.
    hook_runner_id: int | None = None  # The runner that makes that call. `None` lets any make it.
    options: str | None = None  # Replaces the `options` column.
    clears_error: bool = False  # The task now waits by its own request, and not for a retry.


class ClaimedTask(msgspec.Struct, frozen=True, gc=False):
    """The columns that running a task needs. The others are read only if a handler asks."""

    id: int
    name: str
    type: str
    payload: str | bytes | None
    payload_size: int
    attempts: int
    options: str | None
    expires_at: Any
    lock_hash: int | None
    attempt_state: int | None
    interruption_count: int  # Crashes in a row, up to `MAX_INTERRUPTION_COUNT`.
    sort_key: int = 0  # Its priority and fairness key.
    is_linked: int | None = None  # When it was claimed. If not, it has no checkpoints.
    due_at: float = 0  # `scheduled_at`, in seconds since 1970.
    claim_token: int = 0
    expires_by: float = math.inf  # `expires_at` on this host's monotonic clock.
    permits: tuple[Permit, ...] = ()
    # If not 0, the claim's tasks with this index share permits, so one slot must run them in order.
    sequence_index: int = 0
    claim_error: str | None = None  # Why its attempt fails without a call of the handler.
    metadata: str | bytes | None = None  # `None` if the claim did not read it.
    followers: tuple[ClaimedTask, ...] = ()  # The other tasks of its call of a batch handler.

    @property
    def attempt_number(self) -> int:
        """The number of the attempt that this claim is for."""
        return self.attempts if self.attempt_state else self.attempts + 1

    def build_completed_outcome(
        self,
        result: str | None = None,
        *,
        deletes_task: bool = False,
        follow_ups: Sequence[Any] = (),
    ) -> Outcome:
        return Outcome(
            self,
            "completed",
            self.attempt_number,
            "completed",
            result=result,
            deletes_task=deletes_task,
            follow_ups=follow_ups,
        )

    def build_failed_outcome(
        self,
        error: str,
        policy: Policy | None,
        *,
        after: float | None = None,
        traceback: str | None = None,
    ) -> Outcome:
        """Apply `policy`'s retry rule, with `after` in place of its delay. `None` never retries."""
        delay = policy.get_retry_delay(self.attempt_number) if policy else None
        is_final = delay is None
        return Outcome(
            self,
            "failed" if is_final else "pending",
            self.attempt_number,
            "failed" if is_final else "retried",
            delay=delay if is_final or after is None else after,
            error=error,
            history_label="failed",
            traceback=traceback,
        )

    def build_snooze_outcome(self, delay: float) -> Outcome:
        return Outcome(
            self, "pending", self.attempt_number - 1, "retried", delay=delay, clears_error=True
        )

    def build_suspended_outcome(self, suspension: Suspension) -> Outcome:
        return Outcome(
            self,
            "pending",
            self.attempt_number - 1,
            "retried",
            suspension=suspension,
            clears_error=True,
        )

    def build_expired_outcome(self) -> Outcome:
        return Outcome(self, "expired", self.attempts, "expired")

    def build_cancelled_outcome(self) -> Outcome:
        return Outcome(self, "cancelled", self.attempt_number, history_label="cancelled")

    def build_release_outcome(self) -> Outcome:
        """Requeue the task exactly as it was claimed."""
        return Outcome(
            self,
            "pending",
            self.attempts,
            attempt_state=self.attempt_state,
            interruption_count=self.interruption_count,
        )

    def build_uncounted_outcome(self) -> Outcome:
        """Requeue the task without counting this attempt, even if it was committed."""
        return Outcome(
            self, "pending", self.attempt_number - 1, interruption_count=self.interruption_count
        )

    def build_stopped_outcome(self, reason: str) -> Outcome:
        """For an attempt that a shutdown ended. It counts only if it is at most once."""
        if self.attempt_state == AttemptState.AT_MOST_ONCE:
            return self.build_crash_outcome(reason)
        return self.build_uncounted_outcome()

    def build_crash_outcome(self, reason: str) -> Outcome:
        """Requeue the task as a suspect, which runs in isolation.

        If this attempt was committed, the next runner to claim the task applies the retry rule.
        """
        return msgspec.structs.replace(
            self.build_release_outcome(),
            interruption_count=min(self.interruption_count + 1, MAX_INTERRUPTION_COUNT),
            error=reason,
            history_label="interrupted",
        )

    def build_outcome_after_stop(self, reason: StopReason, timeout: float) -> Outcome:
        """For an attempt that was asked to stop, and has stopped or was killed."""
        match reason:
            case StopReason.TIMED_OUT:
                return self._build_timeout_outcome(describe_timeout(timeout))
            case StopReason.CANCELLED:
                return self.build_cancelled_outcome()
            case StopReason.CLAIM_LOST:
                return self.build_release_outcome()
            case StopReason.SHUTDOWN:
                return self.build_stopped_outcome("Its worker was shut down while it ran.")

    def _build_timeout_outcome(self, reason: str) -> Outcome:
        """Count the attempt. The next runner to claim the task applies the retry rule."""
        return Outcome(
            self,
            "pending",
            self.attempt_number,
            error=reason,
            attempt_state=self.attempt_state or AttemptState.COUNTED,
            history_label="timed out",
        )

    def build_refused_outcome(self, reason: str) -> Outcome:
        """For a completion that can't be stored. The attempt counts, as after a timeout."""
        return msgspec.structs.replace(self._build_timeout_outcome(reason), history_label="failed")


def describe_timeout(timeout: float) -> str:
    return f"Timed out: it ran for longer than timeout={timeout:g} seconds, and was stopped."
