"""The admin commands on a large table, and the write overhead of their indexes."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.database import Database
from scripts.benchmarks.finished_tasks import insert_finished_tasks
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.targets import TASKQUEUE
from scripts.benchmarks.trial import Trial
from taskqueue import TaskFilter, TaskQueue
from taskqueue._runtime import get_runtime

FINISHED_TASK_COUNT = 2_000_000
PENDING_TASK_COUNT = 1_000_000
COMMANDS = (
    "status",
    "health --max-age=1d",
    "metrics",
    "stats --period=30d",
    "show 1",
    "failures",
    "list",
    "list --before=1000",
    "list --status=completed",
    "list --status=failed",
    "list --status=expired",
    "list --status=running",
    "list --schedule=nightly",
    "list --until=1d",
    "list --type=absent",
    "list --text=absent",
)


class Rates(NamedTuple):
    enqueue: float
    bulk: float
    drain: float


def measure_reading(context: BenchmarkContext) -> Iterator[Measurement]:
    """Each read-only command, including process startup, on two million finished tasks."""
    with context.create_trial(task_count=context.scale_count(PENDING_TASK_COUNT)) as trial:
        insert_finished_tasks(trial.database.url, context.scale_count(FINISHED_TASK_COUNT))
        trial.database.analyze()
        yield from _time_commands(context, trial, "")
        trial.prefill()
        yield from _time_commands(context, trial, ", a million pending")


def _time_commands(
    context: BenchmarkContext, trial: Trial, label_suffix: str
) -> Iterator[Measurement]:
    # Otherwise PostgreSQL would do this while the commands are being timed.
    if context.database_name == "postgresql":
        trial.database.execute("VACUUM tasks")
        trial.database.execute("CHECKPOINT")
    times = context.sample_interleaved(
        COMMANDS, lambda command_line: 1000 * trial.time_command(*command_line.split())
    )
    for command_line, samples in times.items():
        yield Measurement(command_line + label_suffix, samples, "ms", ("under", 1000))


def measure_indexes(context: BenchmarkContext) -> Iterator[Measurement]:
    """Rates on two million finished tasks, with and without the admin indexes."""
    with context.create_database() as database, TaskQueue(database.url) as queue:
        insert_finished_tasks(database.url, context.scale_count(FINISHED_TASK_COUNT))

        def take_sample(indexed: bool) -> Rates:
            with (
                _configure_indexes(queue, indexed),
                TemporaryDirectory(prefix="bench-") as directory,
            ):
                return _measure_rates(context, database, queue, Path(directory))

        samples = context.sample_interleaved([True, False], take_sample)
    for name in Rates._fields:
        kept = Measurement(name, [getattr(sample, name) for sample in samples[True]], "/s")
        dropped = Measurement(
            f"{name} without admin indexes",
            [getattr(sample, name) for sample in samples[False]],
            "/s",
        )
        yield from (kept, dropped, compute_speedup(kept, dropped, at_least=0.9))


def measure_pruning(context: BenchmarkContext) -> Iterator[Measurement]:
    """Pruning 200,000 tasks, while tasks are added and run one by one (one run)."""
    with context.create_database() as database, TaskQueue(database.url) as queue:
        insert_finished_tasks(database.url, context.scale_count(200_000))
        latencies = []
        with ThreadPoolExecutor(thread_name_prefix="bench-prune") as pool:
            prune_started_at = time.monotonic()
            pruned = pool.submit(queue.admin.prune, older_than=60)
            while not (latencies and pruned.done()):
                started_at = time.monotonic()
                queue.add_task("background")
                queue.process_pending_tasks(lambda name, payload: None)
                latencies.append(1000 * (time.monotonic() - started_at))
            yield Measurement(
                "pruned", [pruned.result() / (time.monotonic() - prune_started_at)], "/s"
            )
    yield Measurement("slowest add and run during pruning", [max(latencies)], "ms", ("under", 1000))


def _measure_rates(
    context: BenchmarkContext, database: Database, queue: TaskQueue, directory: Path
) -> Rates:
    trial = Trial(TASKQUEUE, database, directory, context.scale_count(50_000), "noop")
    trial.prefill()
    drain = trial.task_count / trial.drain()
    enqueue = trial.run_action("measure_enqueue_rate", context.scale_count(1_000))
    bulk = trial.run_action("measure_bulk_rate", context.scale_count(20_000))
    queue.admin.delete(TaskFilter("pending"))
    return Rates(enqueue, bulk, drain)


@contextmanager
def _configure_indexes(queue: TaskQueue, indexed: bool) -> Iterator[None]:
    """Drop the admin indexes for the duration of the block, unless `indexed` is true.

    Without partial indexes, claims use `by_finish`, so it is not dropped.
    """
    store = get_runtime(queue).store
    tables, engine = store.tables, store.database.get_engine()
    dropped = (
        set() if indexed else {tables.by_finish, tables.by_schedule} - {tables.by_pending_group}
    )
    for index in dropped:
        index.drop(engine)
    yield
    for index in dropped:
        index.create(engine)


MEASURES = [measure_reading, measure_indexes, measure_pruning]
