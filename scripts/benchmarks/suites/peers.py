"""taskqueue with default settings, compared with each database's tuned peer and the baseline."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.run_counter import TIMED_TASK_COUNT
from scripts.benchmarks.suites import task_options
from scripts.benchmarks.targets import (
    BASELINE,
    DJANGO_OX,
    HUEY,
    PEERS,
    PGQUEUER,
    TASKQUEUE,
    Target,
)
from scripts.benchmarks.trial import Trial

ASYNC_WRITERS = [
    replace(
        TASKQUEUE,
        name=f"async, {slot_count} slots",
        module="scripts.benchmarks.adapters.taskqueue_asyncpg",
        worker_options=("--concurrency", str(slot_count)),
    )
    for slot_count in (20, 400)
]
BATCH_WRITER = replace(task_options.TARGET, name="batch handler")

# The minimum speed of taskqueue, as a multiple of another target's.
GOALS = {
    "enqueue": {PGQUEUER: 1.2, HUEY: 1, DJANGO_OX: 2},
    "bulk": {PGQUEUER: 2.5, HUEY: 35, DJANGO_OX: 8},
    "drain": {PGQUEUER: 4.5, HUEY: 20, DJANGO_OX: 80},
    "latency": {PGQUEUER: 1.5, HUEY: 30, DJANGO_OX: 8},
    "cold": {BASELINE: 0.9},
}
WRITE_GOALS_AGAINST_BASELINE = {"postgresql": 1.1, "sqlite": 0.75, "mariadb": 1}
WRITE_GOALS_AGAINST_PGQUEUER = {**dict.fromkeys(ASYNC_WRITERS, 1.2), BATCH_WRITER: 8}

# Sized for a drain of one to three seconds.
PEER_BACKLOGS = {PGQUEUER: 50_000, HUEY: 10_000, DJANGO_OX: 600}
WRITE_BACKLOGS = {
    **dict.fromkeys((PGQUEUER, *ASYNC_WRITERS), 15_000),
    DJANGO_OX: 600,
    BATCH_WRITER: 40_000,
}
TASKQUEUE_BACKLOGS = {"postgresql": 100_000, "sqlite": 200_000, "mariadb": 50_000}
TASKQUEUE_WRITE_BACKLOGS = {"postgresql": 3_000, "sqlite": 8_000, "mariadb": 3_000}
WRITE_HANDLERS = {**dict.fromkeys(ASYNC_WRITERS, "async_write"), BATCH_WRITER: "batch handler"}


def measure_enqueue(context: BenchmarkContext) -> Iterator[Measurement]:
    """One enqueue: tasks per second, with a call and a commit for each."""
    measure_rate = partial(sample_enqueue_rate, context)
    return _compare_targets(context, "enqueue", measure_rate, "/s", _get_peers(context))


def measure_bulk(context: BenchmarkContext) -> Iterator[Measurement]:
    """Bulk enqueue: tasks per second, 1,000 per call."""
    measure_rate = partial(sample_bulk_rate, context)
    return _compare_targets(context, "bulk", measure_rate, "/s", _get_peers(context))


def measure_drain(context: BenchmarkContext) -> Iterator[Measurement]:
    """Drain: no-op tasks per second through one worker (`taskqueue work` with no options)."""
    measure_rate = partial(sample_drain_rate, context)
    return _compare_targets(context, "drain", measure_rate, "/s", _get_peers(context))


def measure_latency(context: BenchmarkContext) -> Iterator[Measurement]:
    """Latency: from before the enqueue call to the handler's start, after 2 to 3 idle seconds."""
    count = min(context.scale_count(16), TIMED_TASK_COUNT - 1)

    def measure_milliseconds(trial: Trial) -> float:
        return 1000 * median(trial.run_action("measure_latencies", count))

    # The trials are idle almost all the time, so they run concurrently, each on its own database.
    targets = [TASKQUEUE, *_get_peers(context)]
    with ExitStack() as stack:
        trials = [
            stack.enter_context(context.create_trial(target, task_count=count + 1))
            for target in targets * context.runs
        ]
        for trial in trials:
            trial.run_action("install")
            stack.enter_context(trial.start_worker())
        with ThreadPoolExecutor(len(trials), thread_name_prefix="bench-producer") as pool:
            times = list(pool.map(measure_milliseconds, trials))
    samples = {target: times[index :: len(targets)] for index, target in enumerate(targets)}
    return compare_samples(samples, "ms", GOALS["latency"])


def measure_write(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second when the handler inserts a row. Peers and async handlers commit it apart."""

    def measure_rate(target: Target) -> float:
        task_count = context.scale_count(
            WRITE_BACKLOGS.get(target, TASKQUEUE_WRITE_BACKLOGS[context.database_name])
        )
        handler = WRITE_HANDLERS.get(target, "write")
        with context.create_trial(target, task_count=task_count, handler=handler) as trial:
            trial.prefill()
            trial.create_written_table()
            seconds = trial.drain()
            trial.check_row_count("written", task_count)
        return task_count / seconds

    peers = _get_peers(context)
    variants = [*(ASYNC_WRITERS if context.database_name == "postgresql" else ()), BATCH_WRITER]
    samples = context.sample_interleaved([BASELINE, TASKQUEUE, *peers, *variants], measure_rate)
    rates = {target: Measurement(target.name, samples[target], "/s") for target in samples}
    yield from rates.values()
    yield compute_speedup(
        rates[TASKQUEUE], rates[BASELINE], WRITE_GOALS_AGAINST_BASELINE[context.database_name]
    )
    for peer in peers:
        goals = WRITE_GOALS_AGAINST_PGQUEUER if peer is PGQUEUER else {}
        for target in (TASKQUEUE, *variants):
            yield compute_speedup(rates[target], rates[peer], goals.get(target))


def measure_cold(context: BenchmarkContext) -> Iterator[Measurement]:
    """Cold run: the whole one-shot process, on an empty queue. huey has no such command."""

    def measure_milliseconds(target: Target) -> float:
        with context.create_trial(target) as trial:
            trial.run_action("install")
            return 1000 * trial.time_command("process")

    other_targets = [
        other_target
        for other_target in (*_get_peers(context), BASELINE)
        if other_target is not HUEY
    ]
    return _compare_targets(context, "cold", measure_milliseconds, "ms", other_targets)


def sample_enqueue_rate(context: BenchmarkContext, target: Target, handler: str = "noop") -> float:
    with context.create_trial(target, handler=handler) as trial:
        return trial.run_action("measure_enqueue_rate", context.scale_count(1_000))


def sample_bulk_rate(context: BenchmarkContext, target: Target) -> float:
    with context.create_trial(target) as trial:
        return trial.run_action("measure_bulk_rate", context.scale_count(20_000))


def sample_drain_rate(
    context: BenchmarkContext, target: Target, backlog: int | None = None, handler: str = "noop"
) -> float:
    task_count = context.scale_count(
        backlog or PEER_BACKLOGS.get(target, TASKQUEUE_BACKLOGS[context.database_name])
    )
    with context.create_trial(target, task_count=task_count, handler=handler) as trial:
        trial.prefill()
        return task_count / trial.drain()


def compare_samples(
    samples: Mapping[Target, list[float]], unit: str, goals: Mapping[Target, float]
) -> Iterator[Measurement]:
    """Yield each target's measurement, then the first target's speedup over each other one."""
    subject, *others = measurements = [
        Measurement(target.name, values, unit) for target, values in samples.items()
    ]
    yield from measurements
    for target, other in zip(list(samples)[1:], others, strict=True):
        yield compute_speedup(subject, other, goals.get(target))


def _get_peers(context: BenchmarkContext) -> list[Target]:
    return [PEERS[context.database_name]] if context.with_peers else []


def _compare_targets(
    context: BenchmarkContext,
    measure: str,
    take_sample: Callable[[Target], float],
    unit: str,
    other_targets: list[Target],
) -> Iterator[Measurement]:
    samples = context.sample_interleaved([TASKQUEUE, *other_targets], take_sample)
    return compare_samples(samples, unit, GOALS[measure])


MEASURES = [
    measure_enqueue,
    measure_bulk,
    measure_drain,
    measure_latency,
    measure_write,
    measure_cold,
]
