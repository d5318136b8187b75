"""taskqueue's overhead: compared with the minimal SQL, which has no leases, options or checks."""

from collections.abc import Callable, Iterator
from functools import partial

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement
from scripts.benchmarks.suites import peers
from scripts.benchmarks.targets import BASELINE, LIBRARY, TASKQUEUE, Target


def measure_enqueue(context: BenchmarkContext) -> Iterator[Measurement]:
    """One enqueue: tasks per second, with a call and a commit for each."""
    return _compare_rates(context, peers.sample_enqueue_rate, BASELINE)


def measure_bulk(context: BenchmarkContext) -> Iterator[Measurement]:
    """Bulk enqueue: tasks per second, 1,000 per call."""
    return _compare_rates(context, peers.sample_bulk_rate, BASELINE)


def measure_drain(context: BenchmarkContext) -> Iterator[Measurement]:
    """Drain: no-op tasks per second through `taskqueue work`, and `process_pending_tasks`."""
    return _compare_rates(context, peers.sample_drain_rate, LIBRARY, BASELINE)


def _compare_rates(
    context: BenchmarkContext,
    sample_rate: Callable[[BenchmarkContext, Target], float],
    *other_targets: Target,
) -> Iterator[Measurement]:
    samples = context.sample_interleaved([TASKQUEUE, *other_targets], partial(sample_rate, context))
    return peers.compare_samples(samples, "/s", goals={LIBRARY: 0.9})


MEASURES = [measure_enqueue, measure_bulk, measure_drain]
