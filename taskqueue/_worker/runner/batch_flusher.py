"""The thread that keeps a slow task from delaying the rest of its batch."""

import math
from collections.abc import Callable
from time import monotonic

from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._worker.maintenance.periodic import PeriodicThread
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.runner.execution_pool import ExecutionPool
from taskqueue._worker.runner.outcome_buffer import OutcomeBuffer
from taskqueue._worker.runner.pacing import MAX_BATCH_AGE_SECONDS, TARGET_BATCH_SECONDS
from taskqueue._worker.shared_state import SharedState


class BatchFlusher:
    """When a batch takes too long, writes its finished tasks and releases its unstarted ones."""

    def __init__(
        self,
        pool: ExecutionPool,
        buffer: OutcomeBuffer,
        shared_state: SharedState,
        outage: OutageTracker,
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._pool = pool
        self._buffer = buffer
        self._runner_fields = shared_state.runner
        self._flush_request_count = 0  # Written by the claim loop.
        self._served_request_count = 0
        self._is_sleeping = True
        self._thread = PeriodicThread(
            "batch-flusher", self._flush_if_due, outage, on_error, first_delay=math.inf
        )

    def notify_submitted(self) -> None:
        """Call this after setting `last_submit_at`."""
        if self._is_sleeping:
            self._thread.wake()

    def request_flush(self) -> None:
        """Write the buffer now, so that the database does that concurrently with a claim."""
        self._flush_request_count += 1
        self._thread.wake()

    def release_unstarted_tasks(self) -> None:
        self._pool.remove_queued_tasks(self._release_task)
        self._pool.remove_sequences(self._release_task, math.inf)

    def stop(self) -> None:
        self._thread.stop()

    def _release_task(self, task: ClaimedTask) -> None:
        self._buffer.outcomes.append(task.build_release_outcome())

    def _flush_if_due(self) -> float:
        fields = self._runner_fields
        self._is_sleeping = False
        now = monotonic()
        if now - fields.last_submit_at > MAX_BATCH_AGE_SECONDS:
            self.release_unstarted_tasks()
        else:  # Other slots keep the runner claiming, but a sequence waits for one slow task.
            self._pool.remove_sequences(self._release_task, now)
        request_count = self._flush_request_count
        is_requested = request_count != self._served_request_count
        self._served_request_count = request_count
        if is_requested or now - fields.last_submit_at > 1.5 * TARGET_BATCH_SECONDS:
            self._buffer.flush()
        # Set before the check, so that a new batch is either seen here or wakes this thread.
        self._is_sleeping = True
        is_batch_recent = fields.last_submit_at > now - TARGET_BATCH_SECONDS
        if self._pool.held_count or self._buffer or is_batch_recent:
            self._is_sleeping = False
            return TARGET_BATCH_SECONDS
        return math.inf
