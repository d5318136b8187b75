"""The runs of each handler in a period, from the totals that workers record."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.durations import format_duration
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.times import Duration, to_seconds
from taskqueue._store import run_statistics
from taskqueue._store.run_statistics import MAX_PERIOD, RunTotals, sum_by_key
from taskqueue._store.store import Store


@dataclass(frozen=True, slots=True)
class HandlerStatistics:
    """The runs of one task name. Times are in seconds, and `None` if no run has a known time.

    A run that raised, timed out or crashed is failed, even if its task is retried. One that
    snoozed, was suspended or was cancelled is neither failed nor completed. A wait lasts from the
    task's due time to the run's start. Percentiles are estimates, within 7% or 0.1 ms.
    """

    name: str
    run_count: int
    completed_count: int
    failed_count: int
    failure_rate: float
    median_duration: float | None
    p95_duration: float | None
    median_wait: float | None
    p95_wait: float | None


@dataclass(frozen=True, slots=True)
class Statistics:
    """The runs that ended from `since` to `until`. `handlers` has the most runs first."""

    since: datetime
    until: datetime
    handlers: list[HandlerStatistics]


def parse_period(period: Duration) -> timedelta:
    length = timedelta(seconds=to_seconds("period", period, InvalidSetting))
    if not timedelta() < length <= MAX_PERIOD:
        raise InvalidSetting(
            f"period must be more than 0 and at most {MAX_PERIOD.days} days, "
            f"not {format_duration(length.total_seconds())}."
        )
    return length


def get_statistics(executor: SqlExecutor, store: Store, period: timedelta) -> Statistics:
    now = store.get_now(executor)
    since = run_statistics.get_interval_start(now - period, now)
    entries = run_statistics.read_totals(executor, store, since)
    handlers = [_summarize_runs(*item) for item in sum_by_name(entries).items()]
    return Statistics(since, now, sorted(handlers, key=lambda each: (-each.run_count, each.name)))


def sum_by_name(entries: list[run_statistics.Entry]) -> dict[str, RunTotals]:
    return sum_by_key((name, totals) for _, (name, _), totals in entries)


def _summarize_runs(name: str, totals: RunTotals) -> HandlerStatistics:
    return HandlerStatistics(
        name,
        totals.run_count,
        totals.completed_count,
        totals.failed_count,
        totals.failed_count / totals.run_count,
        totals.durations.estimate_quantile(0.5),
        totals.durations.estimate_quantile(0.95),
        totals.waits.estimate_quantile(0.5),
        totals.waits.estimate_quantile(0.95),
    )
