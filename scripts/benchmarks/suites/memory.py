"""Memory use over a million tasks. Unlike speed it does not drift, so each measure runs once."""

from collections.abc import Iterator
from statistics import median

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement
from scripts.benchmarks.process import Worker

TASK_COUNT = 1_000_000


def measure_peak(context: BenchmarkContext) -> Iterator[Measurement]:
    """Peak RSS of one process that adds a million tasks in one call, then runs them."""
    with context.create_trial(task_count=context.scale_count(TASK_COUNT)) as trial:
        after_adding, after_running = trial.run_action("measure_peak_memory", trial.task_count)
        trial.check_each_ran_once()
    yield Measurement("after add_tasks", [after_adding], "MB")
    yield Measurement("after process_pending_tasks", [after_running], "MB", ("under", 150))


def measure_growth(context: BenchmarkContext) -> Iterator[Measurement]:
    """RSS of `taskqueue work` over a million tasks. Growth is from the second fifth to the last."""
    sizes: dict[str, list[float]] = {"supervisor": [], "child": []}

    def record_memory(worker: Worker) -> None:
        supervisor, *children = (
            process.memory_info().rss / 1e6 for process in worker.get_process_tree()
        )
        sizes["supervisor"].append(supervisor)
        sizes["child"].append(sum(children))

    with context.create_trial(task_count=context.scale_count(TASK_COUNT)) as trial:
        trial.prefill()
        trial.drain(on_poll=record_memory)
    for role, series in sizes.items():
        yield Measurement(f"{role}, maximum", [max(series)], "MB")
        yield Measurement(f"{role}, growth", [_compute_growth_percent(series)], "%", ("at most", 5))


def _compute_growth_percent(series: list[float]) -> float:
    # Skip the first fifth, in which batches and caches are still growing.
    fifth = len(series) // 5
    early, late = series[fifth : 2 * fifth + 1], series[-fifth - 1 :]
    return 100 * (median(late) / median(early) - 1)


MEASURES = [measure_peak, measure_growth]
