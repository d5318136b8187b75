"""The cost of payloads and task options, compared with plain tasks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.targets import TASKQUEUE

TARGET = replace(
    TASKQUEUE,
    module="scripts.benchmarks.adapters.taskqueue_options",
    unfinished_sql="tasks WHERE status = 'running' OR (status = 'pending' AND attempts = 0)",
)
# The backlog of each variant, sized for a drain of about one second on PostgreSQL.
PLAIN_BACKLOG = 40_000
LOW_OVERHEAD_BACKLOGS = dict.fromkeys(
    ("typed payload", "result", "unique_key", "delete_on_success"), 40_000
)
HIGH_OVERHEAD_BACKLOGS = dict.fromkeys(
    ("half failing", "async handler", "lock_key, one each", "lock_key, 1,000 keys"), 10_000
)
COMMIT_BOUND_BACKLOGS = dict.fromkeys(("max_retries=0", "connection"), 1_000)


def measure_options(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second through `taskqueue work`, with payloads of 100 bytes."""
    samples = sample_drains(
        context,
        {"plain": PLAIN_BACKLOG}
        | LOW_OVERHEAD_BACKLOGS
        | HIGH_OVERHEAD_BACKLOGS
        | COMMIT_BOUND_BACKLOGS,
    )
    plain = Measurement("plain", [rate for rate, _ in samples.pop("plain")], "/s")
    yield plain
    min_rate = float(f"{min(5000, plain.median / 5):.3g}")
    for variant, variant_samples in samples.items():
        rate = Measurement(variant, [rate for rate, _ in variant_samples], "/s")
        yield (
            replace(rate, goal=("at least", min_rate))
            if variant in HIGH_OVERHEAD_BACKLOGS
            else rate
        )
        if variant in LOW_OVERHEAD_BACKLOGS:
            yield compute_speedup(rate, plain, at_least=0.33)


def measure_payloads(context: BenchmarkContext) -> Iterator[Measurement]:
    """Large payloads through `taskqueue work`, and the peak memory of its largest process."""
    backlogs = {"10 KB": 10_000, "1 MB": 200, "1 MB after small ones": 20_300}
    for variant, variant_samples in sample_drains(context, backlogs).items():
        rates, megabytes = zip(*variant_samples, strict=True)
        yield Measurement(variant, rates, "/s")
        yield Measurement(f"{variant}, peak", [max(megabytes)], "MB", ("under", 200))


def measure_adding(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second through `add_tasks`, 1,000 per call."""

    def measure_rate(variant: str) -> float:
        with context.create_trial(TARGET, handler=variant) as trial:
            return trial.run_action(
                "measure_bulk_rate", context.scale_count(5_000 if variant == "10 KB" else 20_000)
            )

    samples = context.sample_interleaved(
        ["plain", "unique_key", "lock_key, one each", "10 KB"], measure_rate
    )
    plain, *keyed, large = (Measurement(variant, rates, "/s") for variant, rates in samples.items())
    yield from (plain, *keyed, large)
    yield from (compute_speedup(measurement, plain, at_least=0.33) for measurement in keyed)


def sample_drains(
    context: BenchmarkContext, backlogs: Mapping[str, int]
) -> dict[str, list[tuple[float, float]]]:
    """Return the tasks per second and the peak megabytes of each run, by variant."""

    def take_sample(variant: str) -> tuple[float, float]:
        task_count = context.scale_count(backlogs[variant])
        with context.create_trial(TARGET, task_count=task_count, handler=variant) as trial:
            trial.prefill()
            trial.create_written_table()
            with trial.start_worker() as worker:
                return trial.task_count / trial.time_drain(worker), worker.get_peak_megabytes()

    return context.sample_interleaved(list(backlogs), take_sample)


MEASURES = [measure_options, measure_payloads, measure_adding]
