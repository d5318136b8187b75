"""What a runner's limits allow now, read without locks before it looks for tasks.

The tasks of a limit without a key are never blocked. They stay ready, and claims skip their names
while the limit is exhausted, so the size of that backlog costs nothing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.limits import Limit
from taskqueue._store.constraints.base import LimitsByHandler
from taskqueue._store.constraints.buckets import (
    read_buckets,
    select_buckets_by_check_time,
    to_precise_timestamp,
)
from taskqueue._store.constraints.limit_definitions import compute_bucket_hash, read_limits
from taskqueue._store.constraints.waiters import has_served_waiters
from taskqueue._store.routes import iterate_route_heads
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import READY_GROUP

# Each takes a statement to read. If there are more, one is assumed to block a task that is served.
_MAX_WAITING_BUCKET_COUNT = 100


@dataclass(frozen=True)
class LimitState:
    limits_by_handler: LimitsByHandler  # As stored, which may differ from this process's code.
    free_counts: Mapping[str, int]  # Of each limit that has no key, by its name.
    # For each handler whose limits are exhausted. Infinite if it waits for a running task.
    seconds_until_open: Mapping[str, float]
    seconds_until_check: float  # Until `check_due_buckets` has work.

    @property
    def seconds_until_change(self) -> float:
        return min([self.seconds_until_check, *self.seconds_until_open.values()])

    def compute_max_counts(self, sequence_lengths: Mapping[str, int]) -> dict[str, int]:
        """Return how many tasks one claim can take, for each name that has a limit with no key."""
        max_counts = {}
        for name, limits in self.limits_by_handler.items():
            counts = [
                self.free_counts[limit.name]
                * (1 if limit.period else sequence_lengths.get(name, 1))
                for limit in limits
                if limit.key is None
            ]
            if counts:
                max_counts[name] = min(counts)
        return max_counts


def read_limit_state(
    executor: SqlExecutor, store: Store, declared: LimitsByHandler, *, ignores_rates: bool = False
) -> LimitState:
    declared_limits = {limit.name: limit for limits in declared.values() for limit in limits}
    limits = declared_limits | read_limits(executor, store, declared_limits)
    if ignores_rates:
        limits = {name: limit for name, limit in limits.items() if not limit.period}
    free_counts, limit_delays = _read_unkeyed_limits(executor, store, limits)
    limits_by_handler = {
        name: [limits[limit.name] for limit in handler_limits if limit.name in limits]
        for name, handler_limits in declared.items()
    }
    seconds_until_open = {
        name: max(delays)
        for name, handler_limits in limits_by_handler.items()
        if (
            delays := [
                limit_delays[each.name] for each in handler_limits if each.name in limit_delays
            ]
        )
    }
    [(check_at, now)] = executor.fetch_all(_build_next_check_query(store))
    seconds_until_check = check_at.timestamp() - to_precise_timestamp(now) if check_at else math.inf
    return LimitState(limits_by_handler, free_counts, seconds_until_open, seconds_until_check)


def has_tasks_waiting_for_time(
    executor: SqlExecutor, store: Store, state: LimitState, selection: Selection, seconds: float
) -> bool:
    """Return whether a limit may let a task of `selection` start within `seconds`."""
    if selection.task_id is not None:
        return False
    # Blocked tasks first, so that one that is unblocked between the two reads is not missed.
    if state.seconds_until_check <= seconds and _has_blocked_tasks(
        executor, store, state, selection, seconds
    ):
        return True
    # An open limit counts too: it may have opened since the caller's last claim.
    names = tuple(
        name
        for name, limits in state.limits_by_handler.items()
        if any(limit.period for limit in limits) and state.seconds_until_open.get(name, 0) < seconds
    )
    waiting = replace(selection, names=names, excluded_names=frozenset())
    return bool(names) and any(iterate_route_heads(executor, store, READY_GROUP, waiting))


def _has_blocked_tasks(
    executor: SqlExecutor, store: Store, state: LimitState, selection: Selection, seconds: float
) -> bool:
    """Whether a bucket that is checked within `seconds` may block a task of `selection`."""
    limit_names = {limit.name for limits in state.limits_by_handler.values() for limit in limits}
    rows = executor.fetch_all(_build_waiting_buckets_query(store, tuple(sorted(limit_names))))
    for bucket_hash, groups_json, check_at, now in rows:
        if check_at.timestamp() - to_precise_timestamp(now) > seconds:
            return False
        for group_id in msgspec.json.decode(groups_json):
            if has_served_waiters(executor, store, selection, bucket_hash, group_id):
                return True
    return len(rows) == _MAX_WAITING_BUCKET_COUNT


def _read_unkeyed_limits(
    executor: SqlExecutor, store: Store, limits: Mapping[str, Limit]
) -> tuple[dict[str, int], dict[str, float]]:
    """Return each limit's free permits, and for each exhausted one, the seconds until it opens."""
    unkeyed = {
        compute_bucket_hash(store, name): limit
        for name, limit in limits.items()
        if limit.key is None
    }
    buckets, now = read_buckets(executor, store, unkeyed)
    free_counts, delays = {}, {}
    for bucket_hash, limit in unkeyed.items():
        bucket = buckets.get(bucket_hash)
        # Reservations don't count here, or no claim would read the tasks that they are for.
        free_counts[limit.name] = max(limit.count - (bucket.used_count if bucket else 0), 0)
        if not free_counts[limit.name]:
            delays[limit.name] = bucket.get_reopening_time(now) - now if bucket else math.inf
    return free_counts, delays


@cache_statement
def _build_next_check_query(store: Store) -> Select:
    first_check = select_buckets_by_check_time(store, store.tables.locks.c.check_at).limit(1)
    return sa.select(first_check.scalar_subquery(), store.tables.now)


@cache_statement
def _build_waiting_buckets_query(store: Store, limit_names: tuple[str, ...]) -> Select:
    c = store.tables.locks.c
    names = [sa.literal(name, c.limit_name.type) for name in limit_names]
    query = select_buckets_by_check_time(
        store, c.lock_hash, c.blocked_groups, c.check_at, store.tables.now
    )
    query = query.where(c.blocked_groups.is_not(None), c.limit_name.in_(names))
    return query.limit(_MAX_WAITING_BUCKET_COUNT)
