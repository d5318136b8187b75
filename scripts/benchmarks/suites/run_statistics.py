"""The cost of recording statistics, compared with a worker in which they are patched out."""

from collections.abc import Iterator
from dataclasses import replace

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.suites.peers import sample_drain_rate
from scripts.benchmarks.targets import TASKQUEUE

TARGETS = {
    "without statistics": replace(
        TASKQUEUE, module="scripts.benchmarks.adapters.taskqueue_without_statistics"
    ),
    "with statistics": TASKQUEUE,
}


def measure_drain(context: BenchmarkContext) -> Iterator[Measurement]:
    """Drain: no-op tasks per second through `taskqueue work`, over several statistics writes."""
    samples = context.sample_interleaved(
        list(TARGETS), lambda variant: sample_drain_rate(context, TARGETS[variant], 300_000, "noop")
    )
    baseline, rate = (Measurement(variant, samples[variant], "/s") for variant in TARGETS)
    yield from (baseline, rate, compute_speedup(rate, baseline, 0.97))


MEASURES = [measure_drain]
