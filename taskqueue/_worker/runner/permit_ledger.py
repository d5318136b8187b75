"""The permits that a runner holds, and when to release each."""

import threading
from collections import Counter
from collections.abc import Iterable
from time import monotonic

from taskqueue._model.claimed_task import ClaimedTask, Permit
from taskqueue._worker.runner.pacing import MAX_BATCH_GROWTH, TARGET_BATCH_SECONDS
lazy from taskqueue._store.constraints.releases import PermitRelease


class PermitLedger:
    """Appends to `releases` when the last task that uses a permit ends. Any thread may call it."""

    def __init__(self, releases: list[PermitRelease]) -> None:
        # A suspended task keeps its lock key, so the rest of its sequence must not run.
        self.suspended_claims: set[tuple[int, int]] = set()
        self._releases = releases
        self._lock = threading.Lock()
        self._task_counts: Counter[tuple[int, Permit]] = Counter()  # By claim token and permit.
        self._held_counts: Counter[tuple[int, int]] = Counter()  # By claim token and bucket.
        self._sequence_lengths: dict[str, int] = {}  # By task name, like the next two.
        self._run_counts: Counter[str] = Counter()
        self._run_seconds: dict[str, float] = {}

    def add_tasks(self, tasks: Iterable[ClaimedTask]) -> None:
        task_counts = Counter(
            (task.claim_token, permit) for task in tasks for permit in task.permits
        )
        with self._lock:
            self._task_counts.update(task_counts)
            self._held_counts.update((token, permit.bucket_hash) for token, permit in task_counts)

    def record_start(self, task: ClaimedTask) -> None:
        for permit in task.permits:
            if permit.is_rate:
                with self._lock:
                    self._release_permit(task, permit, monotonic())

    def record_end(self, task: ClaimedTask, run_seconds: float | None = None) -> None:
        """`run_seconds` is `None` for a task that did not run."""
        with self._lock:
            if run_seconds is not None:
                self._run_counts[task.name] += 1
                self._run_seconds[task.name] = self._run_seconds.get(task.name, 0) + run_seconds
            for permit in task.permits:
                task_count = self._task_counts.get((task.claim_token, permit))
                if task_count == 1:
                    self._release_permit(task, permit, None)
                elif task_count:
                    self._task_counts[task.claim_token, permit] = task_count - 1

    def pop_suspension(self, task: ClaimedTask) -> bool:
        """Return whether the task's run ended in a suspension."""
        claim = task.id, task.claim_token
        was_suspended = claim in self.suspended_claims
        self.suspended_claims.discard(claim)
        return was_suspended

    def get_sequence_lengths(self) -> dict[str, int]:
        """Return how many tasks of each name one slot should finish in a batch's time."""
        with self._lock:
            for name in self._run_counts:
                self._sequence_lengths[name] = self._estimate_length(name)
            self._run_counts.clear()
            self._run_seconds.clear()
            return self._sequence_lengths.copy()

    def _estimate_length(self, name: str) -> int:
        last_length = self._sequence_lengths.get(name, 1)
        if not (run_count := self._run_counts[name]):
            return last_length
        expected = TARGET_BATCH_SECONDS * run_count / max(self._run_seconds[name], 1e-9)
        return max(int(min(expected, max(last_length, run_count * MAX_BATCH_GROWTH))), 1)

    def _release_permit(self, task: ClaimedTask, permit: Permit, started_at: float | None) -> None:
        claim_bucket = task.claim_token, permit.bucket_hash
        del self._task_counts[task.claim_token, permit]
        self._held_counts[claim_bucket] -= 1
        if not (remaining_count := self._held_counts[claim_bucket]):
            del self._held_counts[claim_bucket]
        unblock_count = 0 if permit.is_rate else self._estimate_length(task.name)
        self._releases.append(
            PermitRelease(
                permit.bucket_hash, task.claim_token, remaining_count, started_at, unblock_count
            )
        )
