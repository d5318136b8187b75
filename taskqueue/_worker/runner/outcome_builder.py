"""Turning what a handler returned or raised into an outcome, and ending its transaction."""

import contextlib
import inspect
from typing import NamedTuple

import msgspec

from taskqueue._attempt import Attempt
from taskqueue._model.claimed_task import Outcome, StopReason
from taskqueue._model.control_exceptions import (
    Fail,
    Retry,
    Snooze,
    TaskSuspended,
    unwrap_exception_group,
)
from taskqueue._model.errors import TaskContextError, TaskFailed, UnreadablePayload
from taskqueue._model.text import format_exception
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.reporting import format_traceback
from taskqueue._worker.runner.run_plans import RunPlan
lazy from taskqueue._worker.runner import event_loop


class AttemptResult(NamedTuple):
    outcome: Outcome
    error: BaseException | None = None
    is_committed: bool = False  # The handler's transaction has already written the outcome.


class OutcomeBuilder:
    def __init__(self, outage: OutageTracker, *, is_supervised: bool) -> None:
        self._outage = outage
        self._is_supervised = is_supervised

    def build_result(
        self,
        attempt: Attempt,
        plan: RunPlan,
        return_value: str | None,
        raised: BaseException | None,
    ) -> AttemptResult:
        """`return_value` is JSON. This blocks only if the attempt has used a transaction."""
        error = None if raised is None else unwrap_exception_group(raised)
        if attempt.suspension and error is None:  # The handler caught the suspension.
            error = TaskSuspended()
        if attempt.unawaited_step_names and error is None:
            error = TaskContextError(
                f"Step {attempt.unawaited_step_names[0]!r} never ran. Await its _async method."
            )
        if attempt.caller_completion:
            if result := self._check_caller_completion(attempt, return_value, error):
                return result
            if error is None:
                error = TaskContextError(
                    "The handler called mark_completed, but returned without committing that "
                    "transaction. Commit it before the handler returns."
                )
        elif error is None and not attempt.stop_reason:
            try:
                return _complete_attempt(attempt, plan, return_value)
            except BaseException as completion_error:
                error = completion_error
        elif attempt.transaction:
            attempt.transaction.roll_back(error or TaskFailed())
        if attempt.stop_reason:
            return _build_stopped_result(attempt, plan, attempt.stop_reason, raised)
        assert error is not None
        outcome = self._build_error_outcome(attempt, plan, error)
        if outcome.traceback and isinstance(raised, BaseExceptionGroup):
            outcome = msgspec.structs.replace(outcome, traceback=format_traceback(raised))
        return AttemptResult(outcome, error)

    def is_interrupt(self, error: BaseException) -> bool:
        """Ctrl-C never reaches a supervised handler, so there this is an ordinary exception."""
        return isinstance(error, KeyboardInterrupt) and not self._is_supervised

    def _check_caller_completion(
        self, attempt: Attempt, return_value: str | None, error: BaseException | None
    ) -> AttemptResult | None:
        """Return `None` if the transaction of `mark_completed` did not commit: a failed attempt."""
        completion = attempt.caller_completion
        assert completion
        if self._outage.retry_until_available(completion.is_committed):
            if attempt.stop_reason:
                attempt.log_warning("It was stopped after mark_completed had committed.")
                return AttemptResult(completion.outcome, is_committed=True)
            if error is not None:
                attempt.log_warning(f"Raised after mark_completed: {format_exception(error)}")
            elif return_value is not None and completion.outcome.result is None:
                attempt.log_warning("The result was dropped. Pass it to mark_completed.")
            return AttemptResult(completion.outcome, error, is_committed=True)
        with contextlib.suppress(Exception):  # Then the connection is broken, and holds no lock.
            if inspect.isawaitable(rollback := completion.roll_back_if_open()):
                event_loop.run_awaitable(rollback)
        if self._outage.retry_until_available(completion.is_cancel_requested):
            return AttemptResult(attempt.task.build_cancelled_outcome())
        return None

    def _build_error_outcome(
        self, attempt: Attempt, plan: RunPlan, error: BaseException
    ) -> Outcome:
        task = attempt.task
        if isinstance(error, TaskSuspended) and attempt.suspension:
            return task.build_suspended_outcome(attempt.suspension)
        if isinstance(error, Snooze):
            return task.build_snooze_outcome(error.after)
        if self.is_interrupt(error) and not plan.is_at_most_once:
            return task.build_uncounted_outcome()
        is_broken = attempt.has_broken_transaction or (
            attempt.transaction and attempt.transaction.is_broken
        )
        if is_broken and not task.attempt_state:
            # Like a crash, this counts only from the second time: the task may be the cause.
            return task.build_crash_outcome(
                "Its connection to the database broke, so its writes rolled back."
            )
        if isinstance(error, MemoryError) and self._is_supervised and not task.attempt_state:
            # Another task may have allocated the memory.
            return task.build_crash_outcome("Its process ran out of memory.")
        return task.build_failed_outcome(
            format_exception(error),
            None if isinstance(error, Fail | UnreadablePayload) else plan.policy,
            after=error.after if isinstance(error, Retry) else None,
            traceback=format_traceback(error),
        )


def _build_stopped_result(
    attempt: Attempt, plan: RunPlan, reason: StopReason, raised: BaseException | None
) -> AttemptResult:
    task = attempt.task
    outcome = task.build_outcome_after_stop(reason, plan.policy.timeout)
    if reason is not StopReason.TIMED_OUT:
        return AttemptResult(outcome)
    # The traceback shows where the handler was when it timed out.
    error = TaskFailed(outcome.error)
    traceback = None if raised is None else format_traceback(raised)
    error.__cause__ = raised
    failure = task.build_failed_outcome(str(error), plan.policy, traceback=traceback)
    return AttemptResult(
        msgspec.structs.replace(failure, history_label=outcome.history_label), error
    )


def _complete_attempt(attempt: Attempt, plan: RunPlan, return_value: str | None) -> AttemptResult:
    transaction, outcome = (
        attempt.transaction,
        attempt.build_completed_outcome(return_value, plan.policy),
    )
    if transaction is None:
        return AttemptResult(outcome)
    if transaction.complete_task(outcome):
        return AttemptResult(outcome, is_committed=True)
    # It was cancelled, or another runner has claimed it. In that case the store ignores this.
    return AttemptResult(attempt.task.build_cancelled_outcome())
