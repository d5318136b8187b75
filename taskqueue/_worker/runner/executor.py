"""Running one claimed task: the checks before it starts, the handler, and its outcome."""

import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from threading import get_ident
from time import monotonic
from typing import Any
lazy import asyncio

from msgspec.structs import replace

from taskqueue._attempt import Attempt, AttemptServices
from taskqueue._handlers import Registry
from taskqueue._logging import logger
from taskqueue._model.claimed_task import AttemptState, ClaimedTask, Outcome
from taskqueue._model.control_exceptions import Snooze
from taskqueue._model.errors import TaskFailed
from taskqueue._store.outcomes import record_attempt_start
from taskqueue._store.read import read_task
from taskqueue._store.rows import get_key_hash
from taskqueue._store.store import Store
from taskqueue._worker import reporting
from taskqueue._worker.config import RunnerConfig
from taskqueue._worker.log_context import install_log_context
from taskqueue._worker.maintenance.run_recorder import RunRecorder
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.runner.attempt_stopper import AttemptStopper
from taskqueue._worker.runner.failure_hooks import FailureHookCaller
from taskqueue._worker.runner.invocation import HandlerInvoker
from taskqueue._worker.runner.outcome_buffer import OutcomeBuffer
from taskqueue._worker.runner.outcome_builder import OutcomeBuilder
from taskqueue._worker.runner.permit_ledger import PermitLedger
from taskqueue._worker.runner.run_plans import RunPlan, build_run_plan
from taskqueue._worker.shared_state import FINISHED_LOG_LENGTH, SharedState, SlotFields
lazy from taskqueue._store.batch_claim import BatchGroup
lazy from taskqueue._worker.runner.event_loop import wait_until_done

# The second argument is whether the function is brief, so that it may share a thread with others.
RunInThread = Callable[[Callable[[], Any], bool], Awaitable[Any]]

_MAX_CACHED_PLANS = 1000


class Executor:
    """Both `execute_` methods buffer an outcome, and return whether the handler was called."""

    get_batch_group: Callable[[ClaimedTask], BatchGroup | None] | None = None

    def __init__(
        self,
        store: Store,
        registry: Registry,
        config: RunnerConfig,
        shared_state: SharedState,
        buffer: OutcomeBuffer,
        outage: OutageTracker,
        hook_caller: FailureHookCaller,
        stopper: AttemptStopper,
        recorder: RunRecorder,
    ) -> None:
        self.stopper = stopper
        self._stoppable_attempts = stopper.attempts
        self.permit_ledger = PermitLedger(buffer.permit_releases)
        self._counts_suspects = config.runs_one_task_at_a_time
        self.hook_caller = hook_caller
        self._store = store
        self._registry = registry
        self._config = config
        self._runner_fields = shared_state.runner
        self._buffer = buffer
        self._outage = outage
        self._recorder = recorder
        self._invoker = HandlerInvoker()
        self._outcome_builder = OutcomeBuilder(outage, is_supervised=config.is_supervised)
        self._services = AttemptServices(
            store,
            registry,
            buffer.log_lines,
            buffer.progress,
            outage.retry_until_available,
            config.skips_waits,
            {},
        )
        self._get_cached_plan = lru_cache(_MAX_CACHED_PLANS)(
            partial(build_run_plan, registry, config)
        )
        log = shared_state.finished_log
        self._finished_log = log.task_ids, log.plain_successes, log.claim_tokens
        # Whoever removes an entry finishes that attempt.
        self._async_runs: dict[asyncio.Task[Any], tuple[Attempt, RunPlan]] = {}
        self._is_interrupted = False
        self._finish_counter = itertools.count()
        install_log_context()
        self._logs_successes = logger.isEnabledFor(logging.INFO)

    def get_plan(self, task: ClaimedTask) -> RunPlan:
        return self._get_cached_plan(task.name, task.options)

    def execute_blocking(
        self, slot: SlotFields, task: ClaimedTask, plan: RunPlan, start_deadline: float
    ) -> bool:
        if not self._check_may_start(slot, task, start_deadline):
            return False
        if plan.is_at_most_once or task.interruption_count or task.attempt_state:
            if not (started_task := self._commit_attempt_start(slot, task, plan)):
                return False
            task = started_task
        attempt = self._begin_attempt(slot, task, plan, task.claim_token, get_ident())
        result, error = self._invoker.invoke_blocking(attempt, plan)
        if not self._stoppable_attempts.pop(id(attempt), None):
            self.stopper.report_handler_end(attempt).result()
        if not self._finish_if_plain_success(attempt, plan, result, error):
            self._finish_attempt(attempt, plan, *attempt.encode_return_value(result, error))
            del error  # Its traceback refers to this frame, a cycle that would keep the payload.
        return True

    async def execute_async(
        self,
        slot: SlotFields,
        task: ClaimedTask,
        plan: RunPlan,
        start_deadline: float,
        run_in_thread: RunInThread,
    ) -> bool:
        """The same steps on the event loop. Those that may block go to `run_in_thread`."""
        if not self._check_may_start(slot, task, start_deadline):
            return False
        if plan.is_at_most_once or task.interruption_count or task.attempt_state:
            commit_start = partial(self._commit_attempt_start, slot, task, plan)
            task = await run_in_thread(commit_start, not task.attempt_state)
            if not task:
                return False
        attempt = self._begin_attempt(slot, task, plan, task.claim_token, 0)
        handler_task = self._invoker.start_async(attempt, plan)
        self._async_runs[handler_task] = attempt, plan
        if self._is_interrupted:  # Just before the line above, so the handler has not begun.
            handler_task.cancel()
        result, error = await self._invoker.wait_for_async(attempt, handler_task)
        if not self._stoppable_attempts.pop(id(attempt), None):
            await wait_until_done(asyncio.wrap_future(self.stopper.report_handler_end(attempt)))
        if not self._async_runs.pop(handler_task, None) or self._is_interrupted:
            return True
        if not self._finish_if_plain_success(attempt, plan, result, error):
            # Encoded first, since returning work that never ran is an error too.
            encoded, error = attempt.encode_return_value(result, error)
            finish = partial(self._finish_attempt, attempt, plan, encoded, error)
            if _may_block(attempt, error):
                is_brief = self._is_finish_brief(attempt, error)
                if is_brief and not attempt.caller_completion:
                    slot.timeout = 0  # The wait for a shared thread is not the handler's time.
                await run_in_thread(finish, is_brief)
            else:
                finish()
        return True

    def _is_finish_brief(self, attempt: Attempt, error: BaseException | None) -> bool:
        """False if it may wait for a hook or a lock, or if a delay would make the attempt stuck."""
        has_hooks = self._registry.get_failure_hooks(attempt.task.name)
        return not (
            attempt.stop_reason
            or attempt.task.followers
            or _has_keys(attempt.follow_ups)
            or (error is not None and (has_hooks or attempt.caller_completion))
        )

    def interrupt_async_attempts(self, interrupt: KeyboardInterrupt) -> None:
        """Cancel the async handlers, and finish their attempts here without waiting for them."""
        self._is_interrupted = True
        for handler_task in list(self._async_runs):
            if async_run := self._async_runs.pop(handler_task, None):
                handler_task.get_loop().call_soon_threadsafe(handler_task.cancel)
                attempt, plan = async_run
                attempt.is_running = False
                self._finish_attempt(attempt, plan, None, interrupt)

    def _check_may_start(self, slot: SlotFields, task: ClaimedTask, start_deadline: float) -> bool:
        # Published before the clock is read. A supervisor that releases an old batch then either
        # sees the task in this slot, or we see that its deadline has passed.
        slot.task_id = task.id
        now, fields = monotonic(), self._runner_fields
        if now > task.expires_by:
            self._buffer.outcomes.append(task.build_expired_outcome())
        elif (
            now > start_deadline
            or now > fields.lease_deadline
            or fields.is_stopped_by_supervisor
            or fields.is_stopped_by_runner
        ):
            self._buffer.outcomes.append(task.build_release_outcome())
        else:
            return True
        return False

    def _commit_attempt_start(
        self, slot: SlotFields, task: ClaimedTask, plan: RunPlan
    ) -> ClaimedTask | None:
        """Count the attempt before it begins, so that it counts even if it kills this process.

        Returns the task with that attempt, or `None` if it must not start.
        """
        if task.attempt_state == AttemptState.HOOKS_PENDING:
            self.hook_caller.repeat_call(task, partial(self._run_hooks, slot, task, plan))
            return None
        if task.attempt_state:
            self._resolve_previous_attempt(slot, task, plan)
            return None
        if not (plan.is_at_most_once or self._counts_suspects):
            return task  # A suspect among others: a crash would not show that it is the cause.
        state = AttemptState.AT_MOST_ONCE if plan.is_at_most_once else AttemptState.COUNTED
        write_start = partial(
            self._buffer.flush_and_execute,
            lambda executor: record_attempt_start(executor, self._store, task, state),
        )
        if not self._outage.retry_until_available(write_start):
            self._buffer.outcomes.append(task.build_release_outcome())
            return None
        if not self._check_may_start(slot, task, math.inf):
            return None
        return replace(task, attempts=task.attempt_number, attempt_state=state)

    def _resolve_previous_attempt(self, slot: SlotFields, task: ClaimedTask, plan: RunPlan) -> None:
        """Apply the retry rule to a counted attempt that timed out, or whose process died."""
        stored_task = self._outage.retry_until_available(partial(read_task, self._store, task.id))
        reason = (stored_task and stored_task.error) or "Its worker ended while it ran."
        is_at_most_once = task.attempt_state == AttemptState.AT_MOST_ONCE
        outcome = task.build_failed_outcome(reason, None if is_at_most_once else plan.policy)
        reporting.log_outcome(outcome)
        # Whoever requeued the task has already written that attempt's history row.
        outcome = replace(outcome, history_label=None, interruption_count=task.interruption_count)
        self._submit_outcome(slot, outcome, plan, TaskFailed(reason))

    def _begin_attempt(
        self, slot: SlotFields, task: ClaimedTask, plan: RunPlan, claim_token: int, thread_id: int
    ) -> Attempt:
        attempt = Attempt(task, slot, self._services, monotonic(), thread_id)
        if slot.extended_deadline:
            slot.extended_deadline = 0
        self._stoppable_attempts[id(attempt)] = attempt  # Before anything can request its stop.
        if task.permits and claim_token:
            self.permit_ledger.record_start(task)
        slot.claim_token = claim_token
        slot.timeout = plan.enforced_timeout
        slot.started_at = attempt.started_at
        return attempt

    def _run_hooks(
        self, slot: SlotFields, task: ClaimedTask, plan: RunPlan, call_hooks: Callable[[], None]
    ) -> bool:
        """Call `on_failure` hooks under the task's timeout. Returns whether they were stopped."""
        attempt = self._begin_attempt(slot, task, plan, 0, get_ident())
        attempt.is_running = False  # A hook has no `current_task()`.
        _, error = self._invoker.invoke_blocking(attempt, call_hooks)
        if not self._stoppable_attempts.pop(id(attempt), None):
            self.stopper.report_handler_end(attempt).result()
        slot.started_at = 0
        if error is not None and not attempt.stop_reason:
            raise error
        return bool(attempt.stop_reason)

    def _finish_if_plain_success(
        self, attempt: Attempt, plan: RunPlan, result: object, error: BaseException | None
    ) -> bool:
        """Most tasks end here, and cost only their id in one UPDATE."""
        task, slot = attempt.task, attempt.slot
        if (
            result is not None
            or error is not None
            or attempt.transaction
            or attempt.caller_completion
            or attempt.follow_ups
            or attempt.suspension
            or attempt.unawaited_step_names
            or task.attempt_state
            or plan.policy.delete_on_success
            or attempt.stop_reason
        ):
            return False
        self._publish_finish(slot, task, is_plain_success=True)
        self._buffer.plain_successes.append(task)
        self._recorder.record_run(task, attempt.started_at)
        if self._logs_successes:
            reporting.log_success(task, monotonic() - attempt.started_at)
        return True

    def _finish_attempt(
        self, attempt: Attempt, plan: RunPlan, result: str | None, raised: BaseException | None
    ) -> None:
        task, slot = attempt.task, attempt.slot
        outcome, error, is_committed = self._outcome_builder.build_result(
            attempt, plan, result, raised
        )
        duration = monotonic() - attempt.started_at
        self._recorder.record_outcome(outcome, attempt.started_at)
        if outcome.suspension and task.lock_hash is not None:
            self.permit_ledger.suspended_claims.add((task.id, task.claim_token))
        if isinstance(error, MemoryError) and self._config.is_supervised:
            self._runner_fields.is_stopped_by_runner = True  # The next tasks need a new process.
        self._publish_finish(slot, task, is_plain_success=False)
        reporting.log_outcome(outcome, duration, error)
        if is_committed:
            self._buffer.add_counts({"completed": 1})
        else:
            self._submit_outcome(slot, outcome, plan, error)
        if error is not None and (
            self._outcome_builder.is_interrupt(error)
            or (self._config.raises_errors and outcome.error)
            or (self._config.raises_snoozes and isinstance(error, Snooze))
        ):
            raise error

    def _publish_finish(self, slot: SlotFields, task: ClaimedTask, is_plain_success: bool) -> None:
        """Tell the supervisor that the handler has ended, in case this process now dies."""
        task_ids, plain_successes, claim_tokens = self._finished_log
        index = next(self._finish_counter) % FINISHED_LOG_LENGTH
        task_ids[index] = task.id
        plain_successes[index] = is_plain_success
        claim_tokens[index] = task.claim_token
        slot.started_at = 0

    def _submit_outcome(
        self, slot: SlotFields, outcome: Outcome, plan: RunPlan, error: BaseException | None
    ) -> None:
        """Buffer an outcome, or write it now if something depends on it."""
        task = outcome.task
        if _has_keys(outcome.follow_ups):
            self._buffer.write_separately(outcome)
        elif outcome.status == "failed" and self._registry.get_failure_hooks(task.name):
            assert error is not None
            self.hook_caller.fail_task(outcome, error, partial(self._run_hooks, slot, task, plan))
        else:
            self._buffer.outcomes.append(outcome)
            if task.attempt_state:  # Until it is written, a crash would fail this attempt.
                self._outage.retry_until_available(self._buffer.flush)


def _has_keys(follow_ups: Sequence[Any] | None) -> bool:
    """Adding a task with a key or dependencies may wait for a lock, which must delay no other."""
    return any(get_key_hash(row) or row.graph for row in follow_ups or ())


def _may_block(attempt: Attempt, error: BaseException | None) -> bool:
    """Whether finishing an async attempt may use the database or call a hook."""
    return bool(
        error is not None
        or attempt.stop_reason
        or attempt.suspension
        or attempt.unawaited_step_names
        or attempt.task.attempt_state
        or attempt.caller_completion
        or attempt.task.followers
        or _has_keys(attempt.follow_ups)
    )
