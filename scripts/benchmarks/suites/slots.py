"""The overhead of `taskqueue work` when its handlers wait, and when it is idle."""

import time
from collections.abc import Iterator
from contextlib import nullcontext

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement
from scripts.benchmarks.trial import HANDLER_SLEEP_SECONDS
from tests.support.proxy import Proxy

CONCURRENCY = 100
HANDLER_LABELS = {"blocking": "blocking", "awaiting": "async"}


def measure_busy(context: BenchmarkContext) -> Iterator[Measurement]:
    """`--concurrency 100`, with handlers that wait 50 ms. Only those 50 ms count as busy."""

    def take_sample(handler: str) -> tuple[float, int]:
        connection_counts = []
        with context.create_trial(task_count=context.scale_count(10_000), handler=handler) as trial:
            trial.prefill()
            seconds = trial.drain(
                f"--concurrency={CONCURRENCY}",
                on_poll=lambda worker: connection_counts.extend(
                    map(trial.database.count_connections, worker.get_process_tree())
                ),
            )
        utilization = trial.task_count * HANDLER_SLEEP_SECONDS / (CONCURRENCY * seconds)
        return 100 * utilization, max(connection_counts)

    for handler, samples in context.sample_interleaved(list(HANDLER_LABELS), take_sample).items():
        utilizations, connection_counts = zip(*samples, strict=True)
        label = HANDLER_LABELS[handler]
        yield Measurement(f"{label}: slots busy", utilizations, "%", ("at least", 90))
        yield Measurement(
            f"{label}: max connections per process", [max(connection_counts)], "", ("at most", 4)
        )


def measure_idle(context: BenchmarkContext) -> Iterator[Measurement]:
    """An idle worker, supervisor and child together (one run). Each round trip is a query."""
    seconds = context.scale_count(20)
    has_server = context.database_name != "sqlite"
    with (
        context.create_trial() as trial,
        Proxy(trial.database.url) if has_server else nullcontext() as proxy,
    ):
        trial.prefill()
        with trial.start_worker(url=proxy and proxy.url) as worker:
            # Wait for one task and one lease renewal, which finish the imports and connections.
            trial.wait_until_finished(worker)
            time.sleep(7)
            cpu_before, round_trips_before = worker.get_cpu_seconds(), proxy and proxy.round_trips
            time.sleep(seconds)
            cpu = worker.get_cpu_seconds() - cpu_before
            round_trips = proxy and proxy.round_trips - round_trips_before
    yield Measurement("share of one core", [100 * cpu / seconds], "%", ("under", 1))
    if has_server:
        yield Measurement("queries", [round_trips / seconds], "/s", ("at most", 10))


MEASURES = [measure_busy, measure_idle]
