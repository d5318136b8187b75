"""Releasing permits: by their runner, at the end of its lease, and as time passes.

Only its runner changes a claim's permits while its lease lasts, so a handler's transaction never
touches a bucket. Each release names its claim, and does nothing once that has lost the permit.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.constraints.buckets import (
    LockedBuckets,
    find_held_buckets,
    select_buckets_by_check_time,
    to_precise_timestamp,
)
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.store import Store, cache_statement
lazy from taskqueue._store.constraints.waiters import unblock_waiters

_MAX_CHECKED_BUCKET_COUNT = 500
# When a check finds the same bucket free again, no worker serves the tasks that were unblocked.
_RECHECK_UNBLOCK_COUNT = 100


class PermitRelease(NamedTuple):
    """The release of one permit. Writing it twice is safe."""

    bucket_hash: int
    claim_token: int
    remaining_count: int  # The permits that the claim still holds in this bucket.
    started_at: float | None = None  # For a rate limit: the start, on the monotonic clock.
    unblock_count: int = 1  # How many waiters the next claim could run with this permit.


def release_permits(executor: SqlExecutor, store: Store, releases: Sequence[PermitRelease]) -> None:
    locked = LockedBuckets(executor, store, {release.bucket_hash for release in releases})
    was_exhausted = any(not bucket.free_count for bucket in locked.buckets.values())
    unblock_counts: Counter[int] = Counter()
    for release in releases:
        bucket = locked.buckets.get(release.bucket_hash)
        holder = bucket.holders.get(release.claim_token) if bucket else None
        if not (bucket and holder and release.remaining_count < holder.permit_count):
            continue
        if release.remaining_count:
            bucket.holders[release.claim_token] = holder._replace(
                permit_count=release.remaining_count
            )
        else:
            del bucket.holders[release.claim_token]
        if release.started_at is not None:
            bucket.record_starts(locked.now - (locked.monotonic_now - release.started_at))
        unblock_counts[bucket.hash] += release.unblock_count
    unblock_waiters(executor, store, locked.buckets.values(), unblock_counts)
    locked.write_changes()
    if was_exhausted and any(bucket.free_count for bucket in locked.buckets.values()):
        wake_workers(executor, store)


def release_runner_permits(executor: SqlExecutor, store: Store, runner_id: int) -> None:
    """Release what a runner holds, when its lease ends. It may have used its rate permits."""
    if not (bucket_hashes := find_held_buckets(executor, store).get(runner_id)):
        return
    locked = LockedBuckets(executor, store, bucket_hashes)
    for bucket in locked.buckets.values():
        for claim_token, holder in [*bucket.holders.items()]:
            if holder.runner_id == runner_id:
                del bucket.holders[claim_token]
                bucket.record_starts(locked.now, holder.permit_count)
    unblock_waiters(executor, store, locked.buckets.values(), {})
    locked.write_changes()
    wake_workers(executor, store)


def find_buckets_to_check(executor: SqlExecutor, store: Store, *, only_due: bool) -> list[int]:
    """Return a batch of buckets that may have permits for their waiters, or be unused by now."""
    now = (
        datetime.fromtimestamp(to_precise_timestamp(store.get_now(executor)), UTC)
        if only_due
        else None
    )
    return executor.fetch_column(_build_check_query(store, only_due), {"now": now} if now else None)


def check_buckets(
    executor: SqlExecutor,
    store: Store,
    bucket_hashes: Collection[int],
    new_owner_ids: Mapping[int, int] = frozendict(),
    finished_ids: Collection[int] = (),
) -> None:
    """Unblock the waiters that these buckets have permits for, and delete the unused ones."""
    locked = LockedBuckets(executor, store, bucket_hashes)
    for bucket in locked.buckets.values():
        owner_id = new_owner_ids.get(bucket.hash, bucket.owner_task_id)
        bucket.owner_task_id = None if owner_id in finished_ids else owner_id
    counts = {
        bucket.hash: _RECHECK_UNBLOCK_COUNT
        for bucket in locked.buckets.values()
        if not bucket.used_count and not bucket.period
    }
    if unblock_waiters(executor, store, locked.buckets.values(), counts):
        wake_workers(executor, store)
    locked.write_changes()


@cache_statement
def _build_check_query(store: Store, only_due: bool) -> Select:
    c = store.tables.locks.c
    query = select_buckets_by_check_time(store, c.lock_hash)
    if only_due:
        query = query.where(c.check_at <= sa.bindparam("now"))
    else:
        is_due = c.check_at <= store.tables.now
        query = query.where(sa.or_(is_due, sa.and_(c.start_counts.is_(None), c.holders.is_(None))))
    return query.limit(_MAX_CHECKED_BUCKET_COUNT)
