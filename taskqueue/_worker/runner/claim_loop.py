"""The runner: claim a batch, submit it to the pool, and write its outcomes with the next claim.

The rest of a worker surrounds this loop. `Executor` calls each handler and applies the retry rule.
`LeaseRenewer` keeps the claims valid, `Recovery` requeues those of dead runners, and a supervisor,
if there is one, enforces timeouts together with `StopMonitor`.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from time import monotonic

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import DatabaseUnavailable
from taskqueue._store.claim import ClaimRequest, ClaimResult, claim_tasks, poll_for_tasks
from taskqueue._store.store import Store
from taskqueue._store.write_lock import yield_write_lock
from taskqueue._worker.config import RunnerConfig, RunnerIdentity
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.runner.batch_flusher import BatchFlusher
from taskqueue._worker.runner.execution_pool import ExecutionPool
from taskqueue._worker.runner.executor import Executor
from taskqueue._worker.runner.limit_tracker import LimitTracker
from taskqueue._worker.runner.outcome_buffer import OutcomeBuffer
from taskqueue._worker.runner.pacing import (
    MAX_BATCH_AGE_SECONDS,
    MAX_BATCH_GROWTH,
    POLL_INTERVAL_SECONDS,
    ClaimBackoff,
    ClaimSizer,
    PollTimer,
)
from taskqueue._worker.runner.poll_throttle import PollThrottle
from taskqueue._worker.runner.stop_monitor import StopMonitor
from taskqueue._worker.shared_state import ChildState, SharedState
from taskqueue._worker.wakeup import WakeupEvent

# From this many outcomes, a concurrent commit of their own is faster than sharing the claim's.
_MIN_OUTCOMES_FOR_SEPARATE_COMMIT = 200
_SUSPECT_WAIT_SECONDS = 1.0


class Runner:
    """Claims and runs tasks. Its lease is renewed elsewhere, which sets `lease_deadline`."""

    def __init__(
        self,
        store: Store,
        config: RunnerConfig,
        identity: RunnerIdentity,
        shared_state: SharedState,
        executor: Executor,
        buffer: OutcomeBuffer,
        outage: OutageTracker,
        limit_tracker: LimitTracker,
    ) -> None:
        self.is_listening = False  # Written by the listener.
        self.expects_tasks = True  # Whether to claim at once, without polling first.
        self.has_stuck_attempts = False  # Whether `run` returned without them.
        self._store = store
        self._config = config
        self._identity = identity
        self._state = shared_state
        self._buffer = buffer
        self._outage = outage
        self._hook_caller = executor.hook_caller
        self._ledger = executor.permit_ledger
        self._limit_tracker = limit_tracker
        self._get_batch_group = executor.get_batch_group
        self._wakeup = WakeupEvent()
        self._errors: list[BaseException] = []
        self._pool = ExecutionPool(
            shared_state,
            executor,
            self.wake,
            self.stop_with_error,
            uses_calling_thread=config.uses_calling_thread,
        )
        self._stop_monitor = StopMonitor(
            store,
            shared_state,
            executor.stopper,
            outage,
            self.stop_with_error,
            polls_database=config.has_background_queries,
        )
        self._flusher = BatchFlusher(self._pool, buffer, shared_state, outage, self.stop_with_error)
        # A short call would spend a third of its statements on a first claim of one task.
        is_short_call = config.limit is not None and config.limit <= MAX_BATCH_GROWTH
        self._sizer = ClaimSizer(
            config.concurrency,
            store.queries.max_batch_size,
            store.last_prefetch_count if is_short_call else 0,
        )
        self._poll_timer = PollTimer(config.poll_interval)
        self.poll_throttle = PollThrottle(store)
        self._claim_backoff = ClaimBackoff()
        self._claim_token = identity.runner_id  # Each claim's token is one more than the last.
        self._deadline = math.inf if config.max_time is None else monotonic() + config.max_time

    def run(self, should_keep_waiting: Callable[[], bool], should_stop: Callable[[], bool]) -> None:
        """Run until stopped or at a limit, or until no task is due and there is no need to wait."""
        try:
            while not self._state.is_stop_requested and monotonic() < self._deadline:
                if should_stop():
                    self.stop()
                elif not self._run_iteration(should_keep_waiting()):
                    break
        except BaseException as error:
            self.stop_with_error(error)
        self._store.last_prefetch_count = self._sizer.prefetch_count
        self._state.runner.child_state = ChildState.DRAINING
        self._shut_down(ignores_stuck_attempts=True)
        if self._errors:
            raise self._errors[0]

    def finish_stuck_attempts(self) -> None:
        """After `run`, wait for the attempts that it left running, and write their outcomes."""
        self._shut_down(ignores_stuck_attempts=False)

    def handle_supervisor_message(self) -> None:
        """It has found due tasks, or has requested a stop."""
        self._stop_monitor.wake()
        self.wake()

    def wake(self) -> None:
        self._wakeup.set()

    def stop(self) -> None:
        """Start no more tasks. Any thread, and a signal handler, may call this."""
        self._state.runner.is_stopped_by_runner = True
        self.wake()

    def stop_with_error(self, error: BaseException) -> None:
        """Stop, and make `run` raise the first such error."""
        self._errors.append(error)
        self.stop()

    def _run_iteration(self, should_keep_waiting: bool) -> bool:
        """Claim and submit one batch, or wait. Returns false if there is nothing to wait for."""
        started_at, held_count = monotonic(), self._pool.held_count
        claim_size = self._compute_claim_size(held_count)
        if claim_size <= 0:  # Every slot is busy, or the run limit is reached.
            waits_for_slots = not held_count and self._get_remaining_run_count(held_count) > 0
            if not (waits_for_slots or self._has_active_tasks(held_count)):
                return False
            self._wakeup.wait(POLL_INTERVAL_SECONDS)
        elif started_at > self._state.runner.lease_deadline:  # Wait for a renewal.
            if self._may_raise_outage(held_count):
                self._store.read(self._store.get_now)
            self._wakeup.wait(min(POLL_INTERVAL_SECONDS, self._outage.retry_interval))
        elif hook_call := self._hook_caller.find_call():
            self._state.runner.idle_since = 0
            self._submit_tasks(ClaimResult([hook_call]))
        elif (result := self._try_claim(claim_size, held_count)) is None:  # An outage.
            self._wakeup.wait(self._outage.retry_interval)
        elif result.tasks:
            self._submit_tasks(result)
        elif result.contended_task_id:  # Another runner's large claim is in progress.
            self._claim_backoff.wait_for_lock(result.contended_task_id)
        elif (
            result.has_locked_tasks
            and not should_keep_waiting
            and self._claim_backoff.wait_for_brief_lock()
        ):
            self.expects_tasks = True
        elif result.has_backlog:
            yield_write_lock(self._store)
        elif not result.may_have_more_tasks:  # Nothing is due.
            if self._config.selection.max_suspect_interruptions and not self._expects_suspects():
                return False  # Its free slots go back to the other runners.
            waits_for_limit = not held_count and self._outage.try_call(
                self._limit_tracker, self._limit_tracker.should_wait, True
            )
            if not (should_keep_waiting or waits_for_limit or self._has_active_tasks(held_count)):
                self._hook_caller.request_check()  # A recovery may have just ended a lease.
                return bool(self._hook_caller.find_call())
            self._state.runner.idle_since = 0 if held_count or waits_for_limit else started_at
            self._wait_for_tasks(result.seconds_until_next_due)
        return True

    def _expects_suspects(self) -> bool:
        """Under a limit, suspects arrive a few at a time, as permits become free."""
        idle_seconds = monotonic() - self._state.runner.last_submit_at
        return bool(self._limit_tracker.declared_limits) and idle_seconds < _SUSPECT_WAIT_SECONDS

    def _has_active_tasks(self, held_count: int) -> bool:
        return held_count > len(self._state.get_stuck_attempts())

    def _compute_claim_size(self, held_count: int) -> int:
        pool, withheld_count = self._pool, self._state.runner.withheld_slot_count
        if withheld_count == self._config.concurrency:
            return 0
        size = self._sizer.compute_claim_size(
            pool.held_count - pool.successor_count + withheld_count,
            pool.run_count,
            pool.busy_seconds,
            pool.removed_count,
        )
        return int(min(size, self._get_remaining_run_count(held_count)))

    def _get_remaining_run_count(self, held_count: int) -> float:
        """`held_count` must predate this call, so that a run that ends in between isn't missed."""
        if self._config.limit is None:
            return math.inf
        held_count += self._pool.follower_count
        return self._config.limit - self._state.run_count - held_count - self._state.suspect_count

    def _may_raise_outage(self, held_count: int) -> bool:
        """A caller in this process gets an outage as an error, if no work is lost by that."""
        return not (self._config.is_supervised or held_count or self._buffer)

    def _try_claim(self, claim_size: int, held_count: int) -> ClaimResult | None:
        """Returns `None` during an outage."""
        try:
            may_have_tasks = (
                self._limit_tracker.prepare_claim() or self.expects_tasks or self._buffer
            )
            started_at = monotonic()
            result = (self._claim_tasks if may_have_tasks else self._poll_and_claim)(claim_size)
        except DatabaseUnavailable as error:
            if self._may_raise_outage(held_count):  # Only now: the failed claim may have buffered.
                raise
            self._outage.report_failure(self, str(error))
            return None
        self._outage.report_recovery(self)
        return self._limit_tracker.record_claim(result, monotonic() - started_at)

    def _poll_and_claim(self, claim_size: int) -> ClaimResult:
        """Claim only if a read finds work, so that an idle runner takes no write lock."""
        store, selection = self._store, self._config.selection
        if not self.poll_throttle.may_poll():
            self._wakeup.wait(2 * POLL_INTERVAL_SECONDS)
            return ClaimResult(may_have_more_tasks=True)
        started_at = monotonic()
        limits = self._limit_tracker.declared_limits
        result = store.read(lambda executor: poll_for_tasks(executor, store, selection, limits))
        if self._config.is_supervised:
            self.poll_throttle.record_poll(monotonic() - started_at, is_listening=self.is_listening)
        if result.may_have_more_tasks:
            return self._claim_tasks(claim_size)
        if not self.is_listening:
            self._poll_timer.record_poll(monotonic() - started_at)
        return result

    def _claim_tasks(self, claim_size: int) -> ClaimResult:
        store, buffer = self._store, self._buffer
        self._state.runner.idle_since = 0
        self._claim_token += 1
        window, held_count = self._sizer.compute_window(claim_size), self._pool.held_count
        started_at = monotonic()
        request = ClaimRequest(
            self._limit_tracker.get_selection(),
            *self._identity,
            self._claim_token,
            claim_size,
            window,
            self._claim_backoff.ignored_lock_task_id,
            self._config.max_interruption_count,
            self._limit_tracker.declared_limits,
            self._config.concurrency - self._state.runner.withheld_slot_count or 1,
            self._ledger.get_sequence_lengths(),
            self._get_batch_group,
            max(min(store.queries.max_batch_size, self._get_remaining_run_count(held_count)), 1),
        )
        result = ClaimResult()

        def claim_batch(executor: SqlExecutor) -> None:
            nonlocal result
            result = claim_tasks(executor, store, request)

        buffer.wait_for_flush()
        commits_separately = (
            store.queries.allows_concurrent_writers()
            and not buffer.permit_releases  # The claim needs those permits.
            and _MIN_OUTCOMES_FOR_SEPARATE_COMMIT <= len(buffer) <= 2 * self._sizer.max_count
            and not buffer.has_released_tasks()  # A concurrent claim would overtake them.
        )
        try:
            if commits_separately and self._config.has_background_queries:
                self._flusher.request_flush()
                store.run(claim_batch, TransactionMode.BACKGROUND)
                # An outcome that is still being written may requeue its task.
                result = dataclasses.replace(result, may_have_more_tasks=True)
            else:
                buffer.flush_and_execute(claim_batch)
        except DatabaseUnavailable:
            # The claim may have committed, with only the reply lost.
            buffer.outcomes.extend(
                each.build_release_outcome()
                for task in result.tasks
                for each in (task, *task.followers)
            )
            self._ledger.add_tasks(result.tasks)
            for task in result.tasks:
                self._ledger.record_end(task)
            raise
        buffer.add_counts({"expired": result.expired_count})
        for task in result.suspects:
            self._state.runner.suspect_counts[task.interruption_count - 1] += 1
        self._sizer.record_claim(result, window, monotonic() - started_at)
        self._pool.low_watermark = self._sizer.low_watermark
        self.expects_tasks = bool(result.tasks or result.may_have_more_tasks)
        return result

    def _submit_tasks(self, claim: ClaimResult) -> None:
        if claim.has_permits:
            self._ledger.add_tasks(claim.tasks)
        now = self._state.runner.last_submit_at = monotonic()
        self._state.runner.last_claim_token = self._claim_token
        self._poll_timer.reset_delay()
        self._claim_backoff.record_success()
        if self._config.has_background_queries:
            self._flusher.notify_submitted()
        self._pool.submit_tasks(
            claim.tasks, now + MAX_BATCH_AGE_SECONDS, has_permits=claim.has_permits
        )

    def _wait_for_tasks(self, seconds_to_next_task: float) -> None:
        self._sizer.reset_rate_estimate()
        delay = self._poll_timer.get_next_delay(
            seconds_to_next_task, is_listening=self.is_listening
        )
        was_woken = self._wakeup.wait(min(delay, self._deadline - monotonic()))
        if was_woken:  # The supervisor may have found an abandoned call.
            self._hook_caller.request_check()
        if was_woken and self._store.dialect.sends_notifications:
            # A notification implies a new task.
            self._poll_timer.reset_delay()
            self.expects_tasks = True

    def _wait_for_pool(self, ignores_stuck_attempts: bool) -> None:
        while True:
            if self._state.is_stop_requested:
                self._flusher.release_unstarted_tasks()
            if not self._pool.is_busy(ignores_stuck_attempts=ignores_stuck_attempts):
                return
            self._wakeup.wait(POLL_INTERVAL_SECONDS)

    def _shut_down(self, *, ignores_stuck_attempts: bool) -> None:
        """Let the running tasks end, release the others if stopped, and write every outcome."""
        try:
            self._wait_for_pool(ignores_stuck_attempts)
            self.has_stuck_attempts = self._pool.is_busy(ignores_stuck_attempts=False)
            if self._errors:
                with contextlib.suppress(Exception):
                    self._buffer.flush()
            else:
                self._outage.retry_until_available(self._buffer.flush_all)
        finally:
            if not self.has_stuck_attempts:
                self._flusher.stop()
                self._stop_monitor.stop()
        if not self.has_stuck_attempts:
            self._pool.close()
