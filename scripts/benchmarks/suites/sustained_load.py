"""PostgreSQL under sustained load, where each finished task leaves dead rows for vacuum."""

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.process import BenchmarkError
from taskqueue import NewTask, TaskQueue
from tests.support.servers import create_raw_engine

BATCH_SIZE = 5_000
PAYLOAD = {"text": "x" * 88}


class SnapshotSample(NamedTuple):
    rate: float
    milliseconds: float  # To process one more task.


def measure_steady(context: BenchmarkContext) -> Iterator[Measurement]:
    """Ten minutes of `taskqueue work`, while a producer keeps a backlog of 20,000 (one run)."""
    if context.database_name != "postgresql":
        return
    minute_seconds = 60 * context.scale
    with context.create_trial() as trial, TaskQueue(trial.database.url) as queue:
        trial.prefill()
        with trial.start_worker() as worker:
            trial.wait_until_finished(worker)
            added_count, counts_by_minute, started_at = 1, [1], time.monotonic()
            while len(counts_by_minute) <= 10:
                added_count += queue.add_tasks(
                    NewTask("background", PAYLOAD) for _ in range(BATCH_SIZE)
                )
                task_id = added_count - 4 * BATCH_SIZE
                query = f"SELECT 1 FROM tasks WHERE id = {task_id} AND status = 'pending'"
                worker.wait_until(
                    lambda query=query: not trial.database.execute(query), interval=0.02
                )
                if time.monotonic() > started_at + len(counts_by_minute) * minute_seconds:
                    counts_by_minute.append(added_count)
    rates = [(after - before) / minute_seconds for before, after in pairwise(counts_by_minute)]
    yield (first_minute := Measurement("first minute", rates[:1], "/s"))
    yield (last_minute := Measurement("last minute", rates[-1:], "/s"))
    yield Measurement("each minute", rates, "/s")
    yield compute_speedup(last_minute, first_minute, at_least=0.8)
    yield Measurement("total tasks", [added_count])


def measure_snapshot(context: BenchmarkContext) -> Iterator[Measurement]:
    """100,000 tasks, then one more: before, during and after a long-lived snapshot."""
    if context.database_name != "postgresql":
        return
    samples: dict[str, list[SnapshotSample]] = {"before": [], "held": [], "after": []}
    for _ in range(context.runs):
        with context.create_database() as database, TaskQueue(database.url) as queue:
            queue.install()
            engine = create_raw_engine(database.url, isolation_level="REPEATABLE READ")
            for phase, phase_samples in samples.items():
                # Autovacuum would do this within a minute.
                database.execute("VACUUM tasks")
                with engine.connect() as reader:
                    if phase == "held":
                        reader.exec_driver_sql("SELECT count(*) FROM tasks")
                    seconds = _time_processing(queue, task_count := context.scale_count(100_000))
                    single_seconds = min(_time_processing(queue, 1) for _ in range(5))
                    phase_samples.append(
                        SnapshotSample(task_count / seconds, 1000 * single_seconds)
                    )
            engine.dispose()
    for field, label, unit in (("rate", "drain", "/s"), ("milliseconds", "one more task", "ms")):
        before, held, after = (
            Measurement(
                f"{label}, {phase}", [getattr(sample, field) for sample in phase_samples], unit
            )
            for phase, phase_samples in samples.items()
        )
        yield from (before, held, after)
        yield compute_speedup(held, before)
        yield compute_speedup(after, before, at_least=0.8)


def _time_processing(queue: TaskQueue, count: int) -> float:
    queue.add_tasks(NewTask("background", PAYLOAD) for _ in range(count))
    started_at = time.perf_counter()
    summary = queue.process_pending_tasks(lambda name, payload: None, limit=count)
    if summary.completed != count:
        raise BenchmarkError(f"{summary.completed} of {count} tasks completed")
    return time.perf_counter() - started_at


MEASURES = [measure_steady, measure_snapshot]
