"""The cost of schedules: an idle check, many due at once, and a long period without workers."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement
from scripts.benchmarks.process import BenchmarkError
from taskqueue import NewTask, Schedule, TaskQueue
from tests.support.servers import create_raw_engine

CHECK_COUNT = 200


def measure_idle_check(context: BenchmarkContext) -> Iterator[Measurement]:
    """A check that finds nothing due, among 10 schedules and among 10,000."""
    start = datetime.now(UTC) + timedelta(days=1)
    for count in (10, context.scale_count(10_000)):
        with _create_database_with_schedules(context, _build_daily_schedules(count, start)) as url:
            times = [
                _time_firing(url, expected=0, repeat_count=CHECK_COUNT) for _ in range(context.runs)
            ]
            query_count = _count_queries(url)
        yield Measurement(f"{count:,} schedules", times, "ms")
        yield Measurement(f"queries, {count:,} schedules", [query_count], "", ("at most", 1))


def measure_due_at_once(context: BenchmarkContext) -> Iterator[Measurement]:
    """Firing 1,000 schedules that are all due, each with its own expression."""
    count = context.scale_count(1000)
    times = _sample_firing_times(context, _build_daily_schedules(count, _get_time_days_ago(2)))
    yield Measurement(f"{count:,} due", times, "ms", ("under", 1000))


def measure_missed_year(context: BenchmarkContext) -> Iterator[Measurement]:
    """Firing an every-minute schedule that last fired a day ago, and a year ago."""
    for label, days in (("a day", 1), ("a year", 365)):
        missed = [Schedule("minutely", "* * * * *", start_at=_get_time_days_ago(days))]
        times = _sample_firing_times(context, missed)
        yield Measurement(f"{label} of missed minutes", times, "ms")


def _get_time_days_ago(days: int) -> datetime:
    return datetime.now(UTC) - timedelta(days=days)


def _build_daily_schedules(count: int, start: datetime) -> list[Schedule]:
    return [
        Schedule(
            f"daily-{index}",
            f"{index % 60} {index // 60 % 24} * * *",
            NewTask("report", {"tenant": index}),
            start_at=start,
        )
        for index in range(count)
    ]


def _sample_firing_times(context: BenchmarkContext, schedules: list[Schedule]) -> list[float]:
    """Take each sample in a new process, so that the cron caches are empty."""
    times = []
    for _ in range(context.runs):
        with (
            _create_database_with_schedules(context, schedules) as url,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            times.append(process.submit(_time_firing, url, len(schedules)).result())
    return times


@contextmanager
def _create_database_with_schedules(
    context: BenchmarkContext, schedules: list[Schedule]
) -> Iterator[str]:
    with context.create_database() as database:
        with TaskQueue(database.url) as queue:
            queue.install()
            queue.schedules.sync(schedules, source="bench")
        database.analyze()
        yield database.url


def _time_firing(url: str, expected: int, repeat_count: int = 1) -> float:
    with TaskQueue(url) as queue:
        queue.schedules.get("none")  # Connects, and checks the schema.
        started_at = time.perf_counter()
        fired_count = sum(len(queue.schedules.enqueue_due()) for _ in range(repeat_count))
        seconds = time.perf_counter() - started_at
    if fired_count != expected:
        raise BenchmarkError(f"{fired_count} tasks were enqueued, expected {expected}")
    return 1000 * seconds / repeat_count


def _count_queries(url: str) -> int:
    engine, statements = create_raw_engine(url), []
    queue = TaskQueue(engine)
    queue.schedules.enqueue_due()  # The first call checks the schema too.
    sa.event.listen(
        engine,
        "before_cursor_execute",
        lambda **event: statements.append(event["statement"]),
        named=True,
    )
    queue.schedules.enqueue_due()
    engine.dispose()
    return len(statements)


MEASURES = [measure_idle_check, measure_due_at_once, measure_missed_year]
