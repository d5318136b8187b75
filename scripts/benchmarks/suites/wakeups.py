"""The cost of wake-ups for PostgreSQL producers: each NOTIFY takes a global lock at commit."""

from collections.abc import Iterator

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement, compute_speedup

PRODUCER_COUNT = 32
URL_SUFFIXES = {"wake-ups on": "", "wake-ups off": "?wakeups=off"}


def measure_concurrent_producers(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second from 32 processes, one commit per task, while `taskqueue work` listens."""
    if context.database_name != "postgresql":
        return
    tasks_per_producer = context.scale_count(400)

    def measure_rate(case: str) -> float:
        with context.create_trial(task_count=1 + PRODUCER_COUNT * tasks_per_producer) as trial:
            trial.prefill(1)
            with trial.start_worker() as worker:
                # The first task shows that the worker has started.
                trial.wait_until_finished(worker)
                url = trial.database.url + URL_SUFFIXES[case]
                rate = trial.run_action(
                    "measure_concurrent_enqueue_rate", PRODUCER_COUNT, tasks_per_producer, url=url
                )
                worker.wait_until(trial.run_counter.have_all_started)
        return rate

    samples = context.sample_interleaved(list(URL_SUFFIXES), measure_rate)
    enabled, disabled = (Measurement(case, rates, "/s") for case, rates in samples.items())
    yield from (enabled, disabled, compute_speedup(enabled, disabled, at_least=0.9))


MEASURES = [measure_concurrent_producers]
