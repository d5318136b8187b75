"""What a runner does between claims for limits and lock keys."""

import math
from dataclasses import replace
from time import monotonic

from taskqueue._database.dialects import TransactionMode
from taskqueue._handlers import Registry
from taskqueue._store.claim import ClaimResult, DeclaredLimits
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue._worker.config import RunnerConfig
from taskqueue._worker.limit_waits import should_wait_for_limits
lazy from taskqueue._store.constraints.limit_definitions import sync_definitions
lazy from taskqueue._store.constraints.releases import check_buckets, find_buckets_to_check

_MIN_BACKLOG_BLOCKED_COUNT = 100
_BACKLOG_PAUSE_FACTOR = 9  # Blocking a backlog then takes a tenth of a busy runner's time.


class LimitTracker:
    """Only the claim loop uses it."""

    def __init__(self, store: Store, registry: Registry, config: RunnerConfig) -> None:
        self.declared_limits = None
        if registry.limits_by_handler:
            self.declared_limits = DeclaredLimits(
                registry.limits_by_handler.copy(), config.skips_waits
            )
        self._store = store
        self._registry = registry
        self._config = config
        self._is_synced = False
        self._bucket_check_at = math.inf
        self._backlog_names: frozenset[str] = frozenset()
        self._backlog_resumes_at = 0.0

    def prepare_claim(self) -> bool:
        """Store the definitions, and check the buckets that are due. True if there were any."""
        store = self._store
        if self.declared_limits and not self._is_synced:
            sync_definitions(store, self.declared_limits.by_handler, self._registry.handlers)
            self._is_synced = True
        if monotonic() < self._bucket_check_at:
            return False
        hashes = store.read(lambda executor: find_buckets_to_check(executor, store, only_due=True))
        if hashes:
            store.run(
                lambda executor: check_buckets(executor, store, hashes), TransactionMode.BACKGROUND
            )
        self._bucket_check_at = math.inf
        return bool(hashes)

    def get_selection(self) -> Selection:
        """Leave out the names whose backlog is being blocked, while other tasks are ready."""
        if monotonic() >= self._backlog_resumes_at:
            self._backlog_names = frozenset()
        if not self._backlog_names:
            return self._config.selection
        return replace(self._config.selection, excluded_names=self._backlog_names)

    def record_claim(self, result: ClaimResult, duration: float) -> ClaimResult:
        """Return `result`, with `may_have_more_tasks` set if the next claim should be made now."""
        self._bucket_check_at = monotonic() + result.seconds_until_bucket_check
        has_more = result.seconds_until_bucket_check <= 0
        if result.blocked_count >= _MIN_BACKLOG_BLOCKED_COUNT:
            self._backlog_names |= result.blocked_names
            self._backlog_resumes_at = monotonic() + _BACKLOG_PAUSE_FACTOR * duration
        elif self._backlog_names and not result.tasks:
            self._backlog_names, has_more = frozenset(), True
        return replace(result, may_have_more_tasks=True) if has_more else result

    def should_wait(self) -> bool:
        """Whether to stay, though nothing is ready, for a task that a rate limit delays."""
        is_allowed = self.declared_limits and monotonic() < self._config.limit_deadline
        return bool(is_allowed) and should_wait_for_limits(
            self._store, self._registry, self._config
        )
