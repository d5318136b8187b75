"""Throughput and waiting time of runs, in time buckets."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.histogram import Histogram
from taskqueue._store.run_statistics import Entry, floor_time, read_totals
from taskqueue._store.store import Store
from taskqueue.admin._activity import Bucket
from taskqueue.admin._counts import Count


@dataclass(frozen=True, slots=True)
class RunBucket(Bucket):
    """The runs that workers recorded from `start` (inclusive) to `end` (exclusive).

    `wait` is the median delay in seconds from due to started. `completed_by_type` divides
    `completed` among the task types.
    """

    completed_by_type: dict[str, int] = field(hash=False)


def get_run_activity(
    executor: SqlExecutor, store: Store, period_seconds: float, bucket_count: int
) -> list[RunBucket]:
    """Return `bucket_count` buckets that cover the last `period_seconds`, oldest first."""
    width = timedelta(seconds=period_seconds) / bucket_count
    # Aligned to a multiple of `width`, so that buckets do not shift between calls.
    start = floor_time(store.get_now(executor), width) - (bucket_count - 1) * width
    groups: list[list[Entry]] = [[] for _ in range(bucket_count)]
    for entry in read_totals(executor, store, start):
        groups[min((entry[0] - start) // width, bucket_count - 1)].append(entry)
    return [_build_bucket(start + i * width, width, group) for i, group in enumerate(groups)]


def _build_bucket(start: datetime, width: timedelta, entries: list[Entry]) -> RunBucket:
    completed_counts, failed_count, waits = Counter[str](), 0, Histogram()
    for _, (_, task_type), totals in entries:
        completed_counts[task_type] += totals.completed_count
        failed_count += totals.failed_count
        waits.add_histogram(totals.waits)
    return RunBucket(
        start,
        start + width,
        Count(completed_counts.total()),
        Count(failed_count),
        waits.estimate_quantile(0.5),
        dict(completed_counts),
    )
