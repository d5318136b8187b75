"""Buckets: the permits of one limit and one value of its key, or of one lock key.

A transaction locks a bucket's row before it grants or releases a permit or blocks a task, so no
limit is exceeded and no unblocking is missed. It also changes the row: on a cluster, a lock holds
on one node and only writes conflict. A row exists only while its bucket is in use.

A rate limit's permit is held from the claim until the handler starts, and then counts for one more
period. So a late start can lower the rate, but can never raise it.
"""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._store import bulk
from taskqueue._store.bulk import delete_rows
from taskqueue._store.store import Store, cache_statement
lazy from taskqueue._store.constraints.limit_definitions import read_bucket_limits

# A free bucket that still has waiters is checked again after this long. The task that was
# unblocked for it may never be claimed.
_RECHECK_SECONDS = 1.0
# A start counts for this much longer than the period, since the handler's first line comes later.
_MARGIN_FRACTION, _MAX_MARGIN_SECONDS = 0.03, 0.05
_START_TIMES_PER_PERIOD = 200  # Start times are rounded up, which bounds the size of a row.
_encode_json = msgspec.json.Encoder().encode


class BucketName(NamedTuple):
    limit_name: str | None  # `None` for a lock key.
    key: str | None


class Holder(NamedTuple):
    runner_id: int
    permit_count: int


class Bucket(msgspec.Struct):
    hash: int
    name: BucketName
    holders: dict[int, Holder]  # By claim token.
    start_counts: dict[float, int]  # By Unix time on the database's clock.
    reservations: dict[int, float]  # By a suspect's id, until when a permit is kept free for it.
    blocked_groups: set[int]
    check_at: datetime | None
    fairness_cursors: dict[int, int]  # By priority, the `sort_key` that last got a permit.
    owner_task_id: int | None  # A task that was suspended keeps its lock key until it finishes.
    capacity: int = 1
    period: float | None = None
    # The token of a claim that blocks a task. It changes the row even if the groups are the same.
    conflict_marker: int | None = None

    @property
    def used_count(self) -> int:
        held_count = sum(holder.permit_count for holder in self.holders.values())
        return held_count + sum(self.start_counts.values())

    @property
    def free_count(self) -> int:
        if self.owner_task_id:
            return 0
        return max(self.capacity - self.used_count - len(self.reservations), 0)

    @property
    def window_seconds(self) -> float:
        period = self.period or 0
        return period + min(period * _MARGIN_FRACTION, _MAX_MARGIN_SECONDS)

    def record_starts(self, started_at: float, count: int = 1) -> None:
        if self.period:
            step = self.period / _START_TIMES_PER_PERIOD
            rounded = round(math.ceil(started_at / step) * step, 6)
            self.start_counts[rounded] = self.start_counts.get(rounded, 0) + count

    def shift_starts(self, seconds: float, now: float) -> None:
        """For `advance_time`. A whole period frees a start, despite its rounding and margin."""
        cutoff = now - (self.period or 0) * (1 - 1 / _START_TIMES_PER_PERIOD)
        shifted = {at - seconds: count for at, count in self.start_counts.items()}
        self.start_counts = {at: count for at, count in shifted.items() if at > cutoff}

    def remove_expired_entries(self, now: float) -> None:
        cutoff = now - self.window_seconds
        self.start_counts = {at: count for at, count in self.start_counts.items() if at > cutoff}
        self.reservations = {id: until for id, until in self.reservations.items() if until > now}

    def get_reopening_time(self, now: float) -> float:
        """Return when a rate limit can grant its next permit. Infinite for any other limit."""
        if not (self.period and self.capacity):
            return math.inf
        excess_count = self.used_count - self.capacity
        for started_at, count in sorted(self.start_counts.items()):
            if (excess_count := excess_count - count) < 0:
                return started_at + self.window_seconds
        return now + self.window_seconds

    def compute_check_time(self, now: float) -> datetime | None:
        """Return when its waiters can be unblocked, or else when its row can be deleted."""
        check_at = math.inf
        if self.blocked_groups:
            check_at = now + _RECHECK_SECONDS if self.free_count else self.get_reopening_time(now)
        elif self.start_counts:
            check_at = max(self.start_counts) + self.window_seconds
        check_at = min([check_at, *self.reservations.values()])
        return None if check_at == math.inf else datetime.fromtimestamp(check_at + 0.001, UTC)


class LockedBuckets:
    """The rows of some buckets, locked until the transaction ends."""

    def __init__(
        self,
        executor: SqlExecutor,
        store: Store,
        bucket_hashes: Collection[int],
        new_names: Mapping[int, BucketName] | None = None,
    ) -> None:
        """With `new_names`, a missing bucket is created. Otherwise it is left out."""
        self._executor = executor
        self._store = store
        rows: list[Row] = []
        # Lock in sorted order, or two transactions could deadlock.
        for batch in store.split_into_batches(sorted(bucket_hashes)):
            if new_names or not store.queries.locks_rows_on_select():
                self._insert_or_lock(batch, new_names or {})
            rows += executor.fetch_all(
                _build_buckets_query(store, True), store.bind_in_values(batch)
            )
        self.monotonic_now = time.monotonic()  # Read before `now`, which is then never too early.
        self.buckets, self.now = _parse_buckets(executor, store, rows)
        self._stored_values = {row[0]: tuple(row[3:]) for row in rows}

    def write_changes(self) -> None:
        """Delete the rows of unused buckets, and update the other changed rows."""
        executor, store = self._executor, self._store
        unused_hashes, rows = [], []
        for bucket in self.buckets.values():
            if not (
                bucket.owner_task_id
                or bucket.holders
                or bucket.start_counts
                or bucket.reservations
                or bucket.blocked_groups
            ):
                unused_hashes.append(bucket.hash)
                continue
            values = {
                "holders": _encode_if_any(bucket.holders),
                "start_counts": _encode_if_any(bucket.start_counts),
                "reservations": _encode_if_any(bucket.reservations),
                "blocked_groups": _encode_if_any(sorted(bucket.blocked_groups)),
                "check_at": bucket.compute_check_time(self.now),
                "fairness_cursors": _encode_if_any(bucket.fairness_cursors),
                "owner_task_id": bucket.owner_task_id,
            }
            if bucket.conflict_marker or (*values.values(),) != self._stored_values[bucket.hash]:
                rows.append(
                    {"lock_hash": bucket.hash, "conflict_marker": bucket.conflict_marker} | values
                )
        delete_rows(executor, store, [store.tables.locks.c.lock_hash], unused_hashes)
        for row_batch in store.split_into_batches(rows):
            columns = bulk.transpose_rows(row_batch)
            bulk.send_update(
                executor, store, _build_buckets_update(store, (*columns,)), {}, columns
            )

    def _insert_or_lock(self, hashes: Collection[int], names: Mapping[int, BucketName]) -> None:
        bucket_names = [names.get(bucket_hash, BucketName(None, None)) for bucket_hash in hashes]
        columns = {
            "lock_hash": [*hashes],
            "app": [self._store.app] * len(hashes),
            "limit_name": [name.limit_name for name in bucket_names],
            "limit_key": [name.key for name in bucket_names],
        }
        table = self._store.tables.locks
        bulk.insert_many(self._executor, self._store, table, columns, _lock_on_conflict)  # type: ignore[arg-type]


def read_buckets(
    executor: SqlExecutor, store: Store, bucket_hashes: Iterable[int]
) -> tuple[dict[int, Bucket], float]:
    """Return the buckets that exist, without locking them, and the database's time."""
    query = _build_buckets_query(store, False)
    rows = store.fetch_in_batches(executor, query, bucket_hashes)
    return _parse_buckets(executor, store, rows)


def find_held_buckets(executor: SqlExecutor, store: Store) -> dict[int, set[int]]:
    """Return the hashes of the buckets in which each runner holds a permit, by runner id."""
    hashes_by_runner: dict[int, set[int]] = {}
    for bucket_hash, holders_json in executor.fetch_all(_build_held_buckets_query(store)):
        for holder in _decode_holders(holders_json).values():
            hashes_by_runner.setdefault(holder.runner_id, set()).add(bucket_hash)
    return hashes_by_runner


def select_buckets_by_check_time(store: Store, *columns: Any) -> Select:
    locks = store.tables.locks
    query = sa.select(*columns).where(locks.c.app == store.app, locks.c.check_at.is_not(None))
    return store.queries.add_index_hint(
        query.order_by(locks.c.check_at), locks, store.tables.by_check_time
    )


def _parse_buckets(
    executor: SqlExecutor, store: Store, rows: Iterable[Row]
) -> tuple[dict[int, Bucket], float]:
    buckets = {
        bucket_hash: Bucket(
            bucket_hash,
            BucketName(limit_name, key),
            _decode_holders(holders),
            msgspec.json.decode(starts, type=dict[float, int]) if starts else {},
            msgspec.json.decode(reservations, type=dict[int, float]) if reservations else {},
            set(msgspec.json.decode(groups) if groups else ()),
            check_at,
            msgspec.json.decode(cursors, type=dict[int, int]) if cursors else {},
            owner_task_id,
        )
        for (
            bucket_hash,
            limit_name,
            key,
            holders,
            starts,
            reservations,
            groups,
            check_at,
            cursors,
            owner_task_id,
        ) in rows
    }
    limit_names = {hash: b.name.limit_name for hash, b in buckets.items() if b.name.limit_name}
    if not limit_names:  # A lock key needs the time only for `_RECHECK_SECONDS`.
        return buckets, store.get_now(executor).timestamp() if buckets else 0
    limits, database_time = read_bucket_limits(executor, store, limit_names)
    now = to_precise_timestamp(database_time)
    for bucket_hash, limit in limits.items():
        bucket = buckets[bucket_hash]
        bucket.capacity, bucket.period = limit.count, limit.period
        bucket.remove_expired_entries(now)
    return buckets, now


def to_precise_timestamp(database_time: datetime) -> float:
    """If the database's clock has whole seconds only, take the fraction from this host's."""
    now = database_time.timestamp()
    return now if database_time.microsecond else min(max(time.time(), now), now + 1)


def _decode_holders(holders_json: str | None) -> dict[int, Holder]:
    return msgspec.json.decode(holders_json, type=dict[int, Holder]) if holders_json else {}


def _encode_if_any(value: Collection[Any]) -> str | None:
    return _encode_json(value).decode() if value else None


def _lock_on_conflict(store: Store) -> tuple[list[sa.Column[Any]], dict[str, Any]]:
    c = store.tables.locks.c
    return [c.lock_hash], {"conflict_marker": c.conflict_marker}


@cache_statement
def _build_buckets_query(store: Store, locks_rows: bool) -> Select:
    locks, c = store.tables.locks, store.tables.locks.c
    query = sa.select(
        c.lock_hash,
        c.limit_name,
        c.limit_key,
        c.holders,
        c.start_counts,
        c.reservations,
        c.blocked_groups,
        c.check_at,
        c.fairness_cursors,
        c.owner_task_id,
    )
    query = query.where(store.queries.build_in_clause(c.lock_hash)).order_by(c.lock_hash)
    query = store.queries.add_row_lock(query) if locks_rows else query
    return store.queries.add_index_hint(query, locks, None)


@cache_statement
def _build_buckets_update(store: Store, column_names: bulk.Names) -> sa.Update:
    return bulk.build_update(store, store.tables.locks, (), column_names)


@cache_statement
def _build_held_buckets_query(store: Store) -> Select:
    c = store.tables.locks.c
    return sa.select(c.lock_hash, c.holders).where(c.app == store.app, c.holders.is_not(None))
