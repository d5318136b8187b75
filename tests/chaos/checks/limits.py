"""Checks of lock keys, concurrency limits and rate limits."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tests.chaos.config import (
    LIMITS,
)
from tests.chaos.record import Record, Run, TaskRow
from tests.chaos.timeline import Timeline


class Bucket(NamedTuple):
    """A limit, one key of a limit, or a lock key."""

    handler_name: str | None  # None for a lock key.
    key: object


def get_bucket(row: TaskRow) -> Bucket | None:
    if row.lock_key:
        return Bucket(None, row.lock_key)
    if limit := LIMITS.get(row.name):
        return Bucket(row.name, limit.key and row.payload[limit.key])
    return None


def check_lock_key_exclusion(record: Record, timeline: Timeline) -> Iterator[str]:
    """Runs with the same lock key do not overlap, unless the lease of one has expired."""
    for bucket, runs in _group_runs(record).items():
        if bucket.handler_name is None:
            yield from _check_concurrency(record, timeline, bucket, runs, 1)


def check_limits(record: Record, timeline: Timeline) -> Iterator[str]:
    """No concurrency or rate limit is exceeded, except by a worker whose lease has expired."""
    for bucket, runs in _group_runs(record).items():
        if limit := LIMITS.get(bucket.handler_name):
            if limit.period:
                yield from _check_rate(timeline, bucket, runs, limit.count, limit.period)
            else:
                yield from _check_concurrency(record, timeline, bucket, runs, limit.count)


def _group_runs(record: Record) -> dict[Bucket, list[Run]]:
    """Return the runs that took a permit of each bucket. A batch takes one."""
    runs_by_bucket = defaultdict(list)
    for row in record.rows.values():
        if bucket := get_bucket(row):
            runs_by_bucket[bucket] += [run for run in record.get_runs(row) if not run.is_follower]
    return runs_by_bucket


def _check_concurrency(
    record: Record, timeline: Timeline, bucket: Bucket, runs: list[Run], max_count: int
) -> Iterator[str]:
    active_runs: list[Run] = []
    for run in sorted(runs, key=lambda run: run.start):
        active_runs = [
            other
            for other in (*active_runs, run)
            if record.get_end_time(other) >= run.start
            and not timeline.has_lease_expired(other, run.start)
        ]
        if len(active_runs) > max_count:
            yield f"{bucket} allows {max_count} concurrent runs, but had {active_runs}."


def _check_rate(
    timeline: Timeline, bucket: Bucket, runs: list[Run], max_count: int, period: float
) -> Iterator[str]:
    """The worker counts each start between `dispatched_at` and `start`, so no tolerance applies."""
    runs = [run for run in runs if not timeline.has_lease_expired(run, run.start)]
    runs.sort(key=lambda run: run.dispatched_at)
    for index, first_run in enumerate(runs):
        window_end = first_run.dispatched_at + period
        end_index = bisect_left(runs, window_end, key=lambda run: run.dispatched_at)
        window_runs = [run for run in runs[index:end_index] if run.start < window_end]
        if len(window_runs) > max_count:
            yield f"{bucket} allows {max_count} starts in {period} s, but had {window_runs}."
