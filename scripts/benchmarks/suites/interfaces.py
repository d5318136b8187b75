"""Each feature through each interface, at two sizes, with and without network latency.

A measure is an interface, and its cases are the features that the interface offers. Each case runs
once at each size, whatever `--runs` is, and the slowest is listed first. `--case` and `--sample`
select cases. A rate excludes Python's startup, and the other figures are:

    growth        the time per task at the large size, relative to a tenth of that size: under 1
                  where fixed costs dominate
    peak          the resident memory of the largest process
    CPU           the client's CPU time for each additional task, which excludes the server's
    round trips   for each additional task, in the cases with latency
"""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import psutil

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement
from scripts.benchmarks.process import Worker
from scripts.benchmarks.suites.callers import LATENCY_SECONDS
from scripts.benchmarks.suites.django import BACKEND
from scripts.benchmarks.suites.task_options import TARGET
from scripts.benchmarks.targets import Target
from scripts.benchmarks.trial import Trial
from scripts.benchmarks.workflow_counts import RUNS_PER_TASK
from tests.support.proxy import Proxy

ACTIONS = replace(TARGET, module="scripts.benchmarks.adapters.taskqueue_interfaces")
SIZE_FACTOR = 10
MAX_GROWTH = 1.5
MAX_MEGABYTES = 150

# The adapters' variant for each feature, and the task count of a small drain.
FEATURES = {
    "plain": ("plain", 1_000),
    "typed": ("typed payload", 1_000),
    "queue.task": ("task function", 1_000),
    "async": ("async handler", 1_000),
    "writing": ("connection", 30),
    "batch": ("batch handler", 1_000),
    "limit": ("concurrency limit", 200),
    "fairness": ("fairness_key, 10,000 keys", 1_000),
    "dependencies": ("dependencies", 500),
    "steps": ("steps", 10),
    "metadata": ("metadata", 1_000),
}
NOT_IN_DJANGO = ("typed", "queue.task", "batch")
NOT_IN_FORMS_OR_FILES = ("dependencies", "metadata")


@dataclass(frozen=True)
class Interface:
    name: str
    # Takes the trial, the task count and the URL. Returns the seconds and the peak megabytes.
    run: Callable[[Trial, int, str], tuple[float, float]]
    target: Target = TARGET
    small_count: int | None = None  # None for a drain, whose size depends on the feature.
    unsupported_features: Collection[str] = ()


@dataclass(frozen=True)
class Sample:
    task_count: int
    seconds: float
    megabytes: float
    cpu_seconds: float
    round_trips: int


def measure_library(context: BenchmarkContext) -> Iterator[Measurement]:
    """A backlog through `process_pending_tasks`."""
    return _measure_cases(context, _define_action("library"))


def measure_process(context: BenchmarkContext) -> Iterator[Measurement]:
    """A backlog through `taskqueue process`."""
    return _measure_cases(context, Interface("process", _define_drain("process")))


def measure_work(context: BenchmarkContext) -> Iterator[Measurement]:
    """A backlog through `taskqueue work`."""
    return _measure_cases(context, Interface("work", _define_drain("work")))


def measure_django_work(context: BenchmarkContext) -> Iterator[Measurement]:
    """A backlog of Django tasks through `taskqueue work`."""
    interface = Interface("django_work", _define_drain("work"), BACKEND, None, NOT_IN_DJANGO)
    return _measure_cases(context, interface)


def measure_django_enqueue(context: BenchmarkContext) -> Iterator[Measurement]:
    """Django's `enqueue`, with a commit for each task."""
    return _measure_cases(context, _define_action("django_enqueue", 20, NOT_IN_DJANGO, BACKEND))


def measure_add_tasks(context: BenchmarkContext) -> Iterator[Measurement]:
    """One call of `add_tasks`."""
    return _measure_cases(context, _define_action("add_tasks", 1_000))


def measure_add(context: BenchmarkContext) -> Iterator[Measurement]:
    """`taskqueue add`, once for each task."""
    return _measure_cases(context, _define_action("add", 5))


def measure_import(context: BenchmarkContext) -> Iterator[Measurement]:
    """`taskqueue import` of one CSV file."""
    return _measure_cases(context, _define_action("import", 1_000, NOT_IN_FORMS_OR_FILES))


def measure_new_task(context: BenchmarkContext) -> Iterator[Measurement]:
    """The dashboard's New task form, once for each task."""
    return _measure_cases(context, _define_action("new_task", 10, NOT_IN_FORMS_OR_FILES))


def measure_run_now(context: BenchmarkContext) -> Iterator[Measurement]:
    """Run now, once for each schedule. CPU and round trips include adding and showing it."""
    return _measure_cases(context, _define_action("run_now", 2, ["dependencies"]))


def _define_action(
    name: str,
    small_count: int | None = None,
    unsupported_features: Collection[str] = (),
    target: Target = TARGET,
) -> Interface:
    def run_action(trial: Trial, task_count: int, url: str) -> tuple[float, float]:
        trial.target = ACTIONS if target is TARGET else target
        return trial.run_action(f"measure_{name}", task_count, url=url)

    return Interface(name, run_action, target, small_count, unsupported_features)


def _define_drain(command: str) -> Callable[[Trial, int, str], tuple[float, float]]:
    def drain(trial: Trial, task_count: int, url: str) -> tuple[float, float]:
        peaks = [0.0]

        def record_peak(worker: Worker) -> None:
            # `process` exits by itself, and a zombie's status has no memory field.
            with suppress(psutil.Error, OSError, TypeError):
                peaks.append(worker.get_peak_megabytes())

        with trial.start_worker(url=url, command_name=command) as worker:
            seconds = trial.time_drain(worker, record_peak)
            record_peak(worker)
        return seconds, max(peaks)

    return drain


def _measure_cases(context: BenchmarkContext, interface: Interface) -> Iterator[Measurement]:
    delays = [0] if context.database_name == "sqlite" else [0, LATENCY_SECONDS]
    cases = {
        f"{feature}, {1000 * delay:g} ms": (feature, delay)
        for feature in FEATURES
        for delay in delays
        if feature not in interface.unsupported_features
    }
    results = []
    for label in context.select_cases(list(cases), seed=interface.name):
        feature, delay = cases[label]
        variant, drain_count = FEATURES[feature]
        count = context.scale_count(interface.small_count or drain_count)
        print(f"{interface.name}, {context.database_name}: {label}", file=sys.stderr)
        small, large = (
            _take_sample(context, interface, variant, task_count, delay)
            for task_count in (count, count * SIZE_FACTOR)
        )
        results.append((large.task_count / large.seconds, label, small, large))
    for _, label, small, large in sorted(results):
        yield from _compare_sizes(label, small, large)


def _take_sample(
    context: BenchmarkContext, interface: Interface, variant: str, task_count: int, delay: float
) -> Sample:
    is_drain = interface.small_count is None
    run_count = task_count * (RUNS_PER_TASK if variant == "steps" else 1)
    with (
        context.create_trial(interface.target, task_count=run_count, handler=variant) as trial,
        ExitStack() as stack,
    ):
        trial.prefill(task_count if is_drain else 0)
        trial.create_written_table()
        proxy = stack.enter_context(Proxy(trial.database.url, delay=delay)) if delay else None
        initial_cpu_seconds = _get_children_cpu_seconds()
        seconds, megabytes = interface.run(trial, task_count, (proxy or trial.database).url)
        cpu_seconds = _get_children_cpu_seconds() - initial_cpu_seconds
        trial.check_row_count("tasks WHERE name <> 'background'", task_count)
        if is_drain:
            trial.check_each_ran_once()
        return Sample(
            task_count, seconds, megabytes, cpu_seconds, proxy.round_trips if proxy else 0
        )


def _compare_sizes(label: str, small: Sample, large: Sample) -> Iterator[Measurement]:
    for sample in (small, large):
        rate = sample.task_count / sample.seconds
        yield Measurement(f"{label}: {sample.task_count:,} tasks", [rate], "/s")
    growth = large.seconds / small.seconds / SIZE_FACTOR
    yield Measurement(f"{label}: growth", [growth], "x", ("at most", MAX_GROWTH))
    yield Measurement(f"{label}: peak", [large.megabytes], "MB", ("under", MAX_MEGABYTES))
    added_count = large.task_count - small.task_count
    cpu_milliseconds = 1000 * (large.cpu_seconds - small.cpu_seconds) / added_count
    yield Measurement(f"{label}: CPU", [cpu_milliseconds], "ms")
    if large.round_trips:
        round_trips = (large.round_trips - small.round_trips) / added_count
        yield Measurement(f"{label}: round trips", [round_trips])


def _get_children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


MEASURES = [
    measure_library,
    measure_process,
    measure_work,
    measure_django_work,
    measure_django_enqueue,
    measure_add_tasks,
    measure_add,
    measure_import,
    measure_new_task,
    measure_run_now,
]
