"""Throughput and waiting time of tasks, in time buckets."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.options import check_integer
from taskqueue._model.task import Status
from taskqueue._model.times import Duration, to_seconds
from taskqueue._store.run_statistics import floor_time
from taskqueue._store.store import Store, cache_statement
from taskqueue.admin._counts import Count, build_finished_count_query
from taskqueue.admin._filter import TaskFilter, build_status_query

_MAX_COUNT_PER_STATUS = 500_000  # Shared by all buckets, the newest first.
_MIN_COUNT_PER_BUCKET = 1000  # Applies once the shared limit is exhausted.
_WAIT_SAMPLE_SIZE = 25
_MAX_BUCKETS = 1000


@dataclass(frozen=True, slots=True)
class Bucket:
    """The tasks still in the table that finished from `start` (inclusive) to `end` (exclusive).

    `wait` is the median delay in seconds from due to started, over the last 25 completed tasks.
    """

    start: datetime
    end: datetime
    completed: Count
    failed: Count
    wait: float | None


def parse_bucket_period(period: Duration, bucket_count: int) -> float:
    """Return `period` in seconds, if it can be divided into `bucket_count` buckets."""
    seconds = to_seconds("period", period, InvalidSetting)
    check_integer("buckets", bucket_count, InvalidSetting, minimum=1)
    if bucket_count > min(seconds, _MAX_BUCKETS):
        raise InvalidSetting(
            f"buckets={bucket_count:,} is too large for a period of {seconds:g} s. "
            f"Pass at most {_MAX_BUCKETS:,}, and at most one per second."
        )
    return seconds


def get_activity(
    executor: SqlExecutor, store: Store, period_seconds: float, bucket_count: int
) -> list[Bucket]:
    """Return `bucket_count` buckets that cover the last `period_seconds`, oldest first."""
    width, now = timedelta(seconds=period_seconds) / bucket_count, store.get_now(executor)
    # Aligned to a multiple of `width`, so that buckets do not shift between calls.
    end = floor_time(now, width) + width
    remaining_limits: dict[Status, int] = {
        "completed": _MAX_COUNT_PER_STATUS,
        "failed": _MAX_COUNT_PER_STATUS,
    }
    newest_first = []
    for _ in range(bucket_count):
        time_range = {"since": end - width, "until": end}
        counts = {}
        for status in remaining_limits:
            limit = max(remaining_limits[status], _MIN_COUNT_PER_BUCKET)
            count = executor.fetch_scalar(
                _build_bucket_count_query(store, status), time_range | {"row_limit": limit}
            )
            remaining_limits[status] -= count
            counts[status] = Count(count, count == limit)
        samples = (
            executor.fetch_all(_build_wait_sample_query(store), time_range)
            if counts["completed"].value
            else []
        )
        waits = [max(0.0, (start - due_at).total_seconds()) for due_at, start in samples if start]
        wait = median(waits) if waits else None
        newest_first.append(Bucket(end - width, end, counts["completed"], counts["failed"], wait))
        end -= width
    return newest_first[::-1]


def _build_finished_query(store: Store, status: Status, *columns: Expression) -> Select:
    finished_at = store.tasks.c.finished_at
    query = build_status_query(store, status, TaskFilter(), *columns)
    return query.where(finished_at >= sa.bindparam("since"), finished_at < sa.bindparam("until"))


@cache_statement
def _build_bucket_count_query(store: Store, status: Status) -> Select:
    limit = sa.bindparam("row_limit", type_=sa.Integer())
    query = _build_finished_query(store, status, store.tasks.c.finished_at)
    return build_finished_count_query(store, query, limit)


@cache_statement
def _build_wait_sample_query(store: Store) -> Select:
    c = store.tasks.c
    query = _build_finished_query(store, "completed", c.scheduled_at, c.started_at)
    return query.limit(_WAIT_SAMPLE_SIZE)
