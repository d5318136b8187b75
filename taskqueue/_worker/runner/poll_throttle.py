"""Limiting the slow polls of all runners together."""

from time import monotonic

from taskqueue._store.store import Store
from taskqueue._store.throttles import acquire_throttle, release_throttle

_THROTTLE_NAME = "slow poll"
_THROTTLE_INTERVAL_SECONDS = 1.0
_MAX_SKIP_SECONDS = 10.0
_MAX_BASELINE_SECONDS = 0.05
_SLOW_MARGIN_SECONDS = 0.01  # A poll is slow if it takes this much longer than the fastest one.


class PollThrottle:
    """Of the runners whose last poll was slow, one at a time may poll, for a second.

    A poll scans the rows of an uncommitted bulk add. One scan by each of many runners would take
    more CPU time than the add itself, however long each waited between its own polls.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._baseline_seconds = _MAX_BASELINE_SECONDS
        self._slow_poll_at: float | None = None
        self._held_until = 0.0

    @property
    def is_throttled(self) -> bool:
        return self._slow_poll_at is not None

    def may_poll(self) -> bool:
        now = monotonic()
        if self._slow_poll_at is None or now - self._slow_poll_at > _MAX_SKIP_SECONDS:
            return True
        if now >= self._held_until:
            if acquire_throttle(self._store, _THROTTLE_NAME, _THROTTLE_INTERVAL_SECONDS):
                return False
            self._held_until = monotonic() + _THROTTLE_INTERVAL_SECONDS
        return True

    def record_poll(self, duration: float, *, is_listening: bool = False) -> None:
        if not self._store.queries.allows_concurrent_writers():
            return  # A poll reads no uncommitted row, and the throttle would need the write lock.
        self._baseline_seconds = min(self._baseline_seconds, duration)
        if duration > self._baseline_seconds + _SLOW_MARGIN_SECONDS and not is_listening:
            self._slow_poll_at = monotonic()
        elif self._slow_poll_at is not None:
            self._slow_poll_at, self._held_until = None, 0.0
            release_throttle(self._store, _THROTTLE_NAME)  # The next runner's poll is fast too.
