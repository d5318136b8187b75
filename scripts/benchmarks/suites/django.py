"""The Django backend, compared with plain tasks and with django-ox through the same API."""

from collections.abc import Iterator
from dataclasses import replace

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement
from scripts.benchmarks.suites.peers import (
    PEER_BACKLOGS,
    compare_samples,
    sample_drain_rate,
    sample_enqueue_rate,
)
from scripts.benchmarks.targets import DJANGO_OX, TASKQUEUE, Target

BACKEND = replace(
    TASKQUEUE, name="Django backend", module="scripts.benchmarks.adapters.taskqueue_django"
)
BACKLOGS = {BACKEND: 20_000, TASKQUEUE: 40_000, DJANGO_OX: PEER_BACKLOGS[DJANGO_OX]}


def measure_drain(context: BenchmarkContext) -> Iterator[Measurement]:
    """Drain: no-op tasks per second through one worker."""
    samples = context.sample_interleaved(
        _get_targets(context), lambda target: sample_drain_rate(context, target, BACKLOGS[target])
    )
    return compare_samples(samples, "/s", goals={TASKQUEUE: 0.25})


def measure_enqueue(context: BenchmarkContext) -> Iterator[Measurement]:
    """One enqueue: tasks per second, with a call and a commit for each."""
    samples = context.sample_interleaved(
        _get_targets(context), lambda target: sample_enqueue_rate(context, target)
    )
    return compare_samples(samples, "/s", goals={})


def _get_targets(context: BenchmarkContext) -> list[Target]:
    return [BACKEND, TASKQUEUE, *([DJANGO_OX] if context.with_peers else [])]


MEASURES = [measure_drain, measure_enqueue]
