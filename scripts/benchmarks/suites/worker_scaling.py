"""Many workers on one backlog, while producers enqueue."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.suites.peers import TASKQUEUE_BACKLOGS
from scripts.benchmarks.targets import TASKQUEUE
from taskqueue import NewTask, TaskQueue

PRODUCER_COUNT = 2
WARM_UP_TASK_COUNT = 300  # Per worker.
PRODUCER_INTERVAL_SECONDS = 0.02  # Between a producer's enqueues.
TARGET = replace(TASKQUEUE, unfinished_sql=f"{TASKQUEUE.unfinished_sql} AND name = 'noop'")


def measure_few_workers(context: BenchmarkContext) -> Iterator[Measurement]:
    """Total tasks per second of 1, 2 and 8 workers, while two producers call `add_task`."""
    return _compare_worker_counts(context, (1, 2, 8))


def measure_many_workers(context: BenchmarkContext) -> Iterator[Measurement]:
    """Total tasks per second of 1 and 32 workers, while two producers call `add_task`."""
    return _compare_worker_counts(context, (1, 32))


def _compare_worker_counts(
    context: BenchmarkContext, worker_counts: tuple[int, ...]
) -> Iterator[Measurement]:
    def take_sample(worker_count: int) -> tuple[float, float]:
        task_count = context.scale_count(TASKQUEUE_BACKLOGS[context.database_name])
        with context.create_trial(TARGET, task_count=task_count) as trial, ExitStack() as stack:
            trial.run_action("install")
            queue = stack.enter_context(TaskQueue(trial.database.url))
            workers = [stack.enter_context(trial.start_worker()) for _ in range(worker_count)]
            # Wait for startup in the first pass, and for statement compilation in the second.
            for _ in range(2):
                for worker in workers:
                    worker.wait_until_idle()
                queue.add_tasks(
                    NewTask("background") for _ in range(WARM_UP_TASK_COUNT * worker_count)
                )
                workers[0].wait_until(lambda: not queue.get_pending_tasks(1), interval=0.2)
            # One transaction, so that all workers see the backlog at the same time.
            trial.run_action("add_at_once", task_count)
            stop_event = threading.Event()
            pool = stack.enter_context(ThreadPoolExecutor(thread_name_prefix="bench-producer"))
            stack.callback(stop_event.set)
            producers = [
                pool.submit(_measure_max_enqueue_seconds, queue, stop_event)
                for _ in range(PRODUCER_COUNT)
            ]
            seconds = trial.time_drain(workers[0])
        return task_count / seconds, 1000 * max(producer.result() for producer in producers)

    samples = context.sample_interleaved(worker_counts, take_sample)
    rates = {
        count: Measurement(f"workers={count}", [rate for rate, _ in samples[count]], "/s")
        for count in worker_counts
    }
    for worker_count, rate in rates.items():
        yield rate
        if worker_count > 1:
            yield compute_speedup(rate, rates[1], at_least=0.8)
        yield Measurement(
            f"{rate.label}, slowest add",
            [milliseconds for _, milliseconds in samples[worker_count]],
            "ms",
        )


def _measure_max_enqueue_seconds(queue: TaskQueue, stop_event: threading.Event) -> float:
    max_seconds = 0.0
    while True:
        started_at = time.monotonic()
        queue.add_task("background")
        max_seconds = max(max_seconds, time.monotonic() - started_at)
        if stop_event.wait(PRODUCER_INTERVAL_SECONDS):
            return max_seconds


MEASURES = [measure_few_workers, measure_many_workers]
