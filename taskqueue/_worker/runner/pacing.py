"""How many tasks a runner claims at a time, and how long it waits between claims."""

import math
from time import monotonic, sleep

from taskqueue._model.backoff import ExponentialBackoff
from taskqueue._store.claim import MAX_BATCH_BYTES, ClaimResult

TARGET_BATCH_SECONDS = 0.05
# No task starts later than this after its claim, since another runner could have started it.
MAX_BATCH_AGE_SECONDS = 5 * TARGET_BATCH_SECONDS
POLL_INTERVAL_SECONDS = 0.17

_POLL_INTERVAL_WITH_WAKEUPS_SECONDS = 1.0
_FIRST_POLL_DELAY_SECONDS = 0.01
# A poll scans the rows of an uncommitted bulk add, and frequent polls would slow that add.
_SLOW_POLL_SECONDS, _MAX_DELAY_AFTER_SLOW_POLL_SECONDS = 0.05, 3.0
MAX_BATCH_GROWTH = 16  # Prefetched tasks per measured run, since a small sample is unreliable.
# Slow tasks are prefetched only if this many end in 50 ms, which would otherwise take many claims.
_MIN_SLOW_PREFETCH_COUNT = 16
_WINDOW_GROWTH = 8
_MIN_CONTENTION_DELAY_SECONDS, _MAX_CONTENTION_DELAY_SECONDS = 0.01, 0.8
_STALLED_LOCK_SECONDS = 1.0
_BRIEF_LOCK_DELAYS_SECONDS = (0.002, 0.01, 0.04, 0.15)


class ClaimSizer:
    """Sizes a claim to fill the idle slots, plus what all slots should finish in 50 ms.

    The next claim begins while enough tasks are queued to keep the slots busy until it returns.
    """

    def __init__(self, slot_count: int, max_batch_size: int, prefetch_count: int = 0) -> None:
        self.max_count = max_batch_size  # Lower while payloads are large.
        self._slot_count = slot_count
        self._batch_limit = max_batch_size
        self.prefetch_count = prefetch_count
        self._claim_seconds = 0.0
        # Runs since the last slow one. It outlasts idle periods, so one fast run ends a ramp-up.
        self._fast_run_count = 0
        self._min_window = 0
        self._measured_runs, self._measured_seconds, self._seen_removals = 0, 0.0, 0

    @property
    def low_watermark(self) -> int:
        """The number of queued tasks at which the next claim begins."""
        share = min(2 * self._claim_seconds / TARGET_BATCH_SECONDS, 0.5)
        return int(share * min(self.prefetch_count, self.max_count))

    def compute_claim_size(
        self, held_count: int, run_count: int, busy_seconds: float, removed_count: int
    ) -> int:
        """The last three arguments are the execution pool's totals."""
        if removed_count != self._seen_removals:  # The last batch was slower than estimated.
            self._seen_removals, self._fast_run_count = removed_count, 0
            self.reset_rate_estimate()
        idle_count = self._slot_count - held_count
        if -idle_count > self.low_watermark:
            return 0
        if new_runs := run_count - self._measured_runs:
            seconds_per_run = max((busy_seconds - self._measured_seconds) / new_runs, 1e-7)
            self._measured_runs, self._measured_seconds = run_count, busy_seconds
            expected = self._slot_count * TARGET_BATCH_SECONDS / seconds_per_run
            if seconds_per_run >= 2 * TARGET_BATCH_SECONDS and expected < _MIN_SLOW_PREFETCH_COUNT:
                expected = 0
            self._fast_run_count = self._fast_run_count + new_runs if expected else 0
            max_prefetch_count = max(self._fast_run_count * MAX_BATCH_GROWTH - 1, 0)
            self.prefetch_count = int(min(expected, max_prefetch_count))
        return min(max(idle_count, 0) + self.prefetch_count, self.max_count)

    def compute_window(self, claim_size: int) -> int:
        """Return how many ready tasks a claim examines. Some may turn out to be blocked."""
        return max(claim_size, self._min_window)

    def record_claim(self, result: ClaimResult, window: int, duration: float) -> None:
        self._claim_seconds = duration
        if not result.contended_task_id:
            # Blocked tasks come in runs, so widen the window while they do.
            widened = min(window * _WINDOW_GROWTH, self._batch_limit)
            self._min_window = widened if result.blocked_count else 0
        if result.payload_bytes:
            count_that_fits = 1 + MAX_BATCH_BYTES * len(result.tasks) // result.payload_bytes
            self.max_count = min(self._batch_limit, count_that_fits)

    def reset_rate_estimate(self) -> None:
        """Claim only for idle slots, since the next tasks may take much longer than the last."""
        self.prefetch_count = 0


class PollTimer:
    """Delays between the polls of an idle runner. They double, up to the polling interval."""

    def __init__(self, poll_interval: float | None) -> None:
        self._poll_interval = poll_interval
        self._backoff = ExponentialBackoff(
            _FIRST_POLL_DELAY_SECONDS, poll_interval or _POLL_INTERVAL_WITH_WAKEUPS_SECONDS
        )
        self._min_delay = 0.0

    def record_poll(self, duration: float) -> None:
        if duration > _SLOW_POLL_SECONDS:
            self._min_delay = min(10 * duration, _MAX_DELAY_AFTER_SLOW_POLL_SECONDS)

    def get_next_delay(self, seconds_to_next_task: float, *, is_listening: bool) -> float:
        delay = self._backoff.get_next_delay()
        if not (self._poll_interval or is_listening):
            delay = min(delay, POLL_INTERVAL_SECONDS)
        delay, self._min_delay = max(delay, self._min_delay), 0.0
        # A task that is due and still not ready is locked by another transaction: do not spin.
        return min(delay, seconds_to_next_task if seconds_to_next_task > 0 else math.inf)

    def reset_delay(self) -> None:
        self._backoff.reset_delay()


class ClaimBackoff:
    """Waits for another runner's large claim, unless that runner seems frozen."""

    def __init__(self) -> None:
        self.ignored_lock_task_id: int | None = None
        self._backoff = ExponentialBackoff(
            _MIN_CONTENTION_DELAY_SECONDS, _MAX_CONTENTION_DELAY_SECONDS, jitter=0.5
        )
        self._contended_task_id, self._contended_since = 0, 0.0
        self._brief_lock_delays = iter(_BRIEF_LOCK_DELAYS_SECONDS)

    def wait_for_lock(self, task_id: int) -> None:
        if task_id != self._contended_task_id:
            self._contended_task_id, self._contended_since = task_id, monotonic()
        elif monotonic() - self._contended_since > _STALLED_LOCK_SECONDS:
            self.ignored_lock_task_id = task_id
            return
        sleep(self._backoff.get_next_delay())

    def wait_for_brief_lock(self) -> bool:
        """Wait a few times, so that a lock such as `wait_for_task`'s doesn't end a run early."""
        sleep(delay := next(self._brief_lock_delays, 0))
        return bool(delay)

    def record_success(self) -> None:
        """Shorten the delay by one step only: among many runners, the next wait is as long."""
        self._backoff.decrease_delay()
        self._brief_lock_delays = iter(_BRIEF_LOCK_DELAYS_SECONDS)
