"""The cost of the `opentelemetry` plugin, compared with a process that never imports it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.suites.peers import sample_drain_rate, sample_enqueue_rate
from scripts.benchmarks.targets import TASKQUEUE, Target

TARGET = replace(TASKQUEUE, module="scripts.benchmarks.adapters.taskqueue_tracing")
# The goal for each variant's speed, as a multiple of the plain one's. 0.95 allows for noise.
GOALS = {"tracing off": 0.95, "tracing on, no SDK": None, "tracing on": None}


def measure_drain(context: BenchmarkContext) -> Iterator[Measurement]:
    """Drain: no-op tasks per second through `taskqueue work`. Spans are not exported."""
    return _compare_variants(
        context, lambda target, handler: sample_drain_rate(context, target, 40_000, handler)
    )


def measure_enqueue(context: BenchmarkContext) -> Iterator[Measurement]:
    """One enqueue: tasks per second, with a call and a commit for each."""
    return _compare_variants(
        context, lambda target, handler: sample_enqueue_rate(context, target, handler)
    )


def _compare_variants(
    context: BenchmarkContext, sample_rate: Callable[[Target, str], float]
) -> Iterator[Measurement]:
    samples = context.sample_interleaved(
        ["noop", *GOALS],
        lambda handler: sample_rate(TARGET if handler in GOALS else TASKQUEUE, handler),
    )
    plain = Measurement("plain", samples.pop("noop"), "/s")
    yield plain
    for variant, rates in samples.items():
        rate = Measurement(variant, rates, "/s")
        yield from (rate, compute_speedup(rate, plain, GOALS[variant]))


MEASURES = [measure_drain, measure_enqueue]
