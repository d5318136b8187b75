"""The actions that all adapters share.

The clock is read inside the iterable that an adapter consumes. Blocking and async adapters are
therefore timed in the same way, each in its own loop, and connection time is excluded.
"""

import multiprocessing
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from types import ModuleType

from scripts.benchmarks.adapters import Payload, build_payload, run_counter
from scripts.benchmarks.peak_memory import get_peak_megabytes
from tests.support.waiting import wait_until

BATCH_SIZE = 1_000
# After its last task, taskqueue's polling interval reaches its maximum within this time.
MIN_IDLE_SECONDS = 2


def prefill(adapter: ModuleType, count: int) -> None:
    adapter.install()
    adapter.add_batches(_build_batches(count))


def add_at_once(adapter: ModuleType, count: int) -> None:
    adapter.add_batches([map(build_payload, range(count))])


def measure_enqueue_rate(adapter: ModuleType, count: int) -> float:
    adapter.install()
    payloads = [build_payload(number) for number in range(count)]
    return count / _time_consumer(adapter.add_each, payloads, warm_up=build_payload(count))


def measure_bulk_rate(adapter: ModuleType, count: int) -> float:
    adapter.install()
    return count / _time_consumer(
        adapter.add_batches, list(_build_batches(count)), warm_up=[build_payload(count)]
    )


def measure_latencies(adapter: ModuleType, count: int) -> list[float]:
    """Return the seconds from each enqueue call to its handler's start, after one warm-up task."""
    seconds = []
    # Spread the delays evenly over one second, so that they cover every phase of a worker's polls.
    delays = [MIN_IDLE_SECONDS + (index + random.random()) / count for index in range(count)]
    random.shuffle(delays)

    def generate_payloads() -> Iterator[Payload]:
        for number, delay in enumerate([0, *delays]):
            time.sleep(delay)
            sent_at = time.monotonic()
            yield build_payload(number)
            wait_until(
                lambda number=number: run_counter.run_counts[number], f"task {number} to start"
            )
            seconds.append(run_counter.start_times[number] - sent_at)

    adapter.add_each(generate_payloads())
    return seconds[1:]


def measure_concurrent_enqueue_rate(
    adapter: ModuleType, producer_count: int, tasks_per_producer: int
) -> float:
    """Return the combined enqueue rate of concurrent producers. Task numbers start at 1."""
    # Use processes, because threads would contend for the GIL instead of the database.
    context = multiprocessing.get_context("fork")
    timestamps = context.SimpleQueue()
    # The barrier's action reads the clock before any waiter is released, since one of 32 waiters
    # may wake late.
    barrier = context.Barrier(producer_count, lambda: timestamps.put(time.monotonic()), timeout=120)

    def generate_payloads(first_number: int) -> Iterator[Payload]:
        yield build_payload(first_number)  # Opens the connection before timing starts.
        barrier.wait()
        yield from map(build_payload, range(first_number + 1, first_number + tasks_per_producer))
        barrier.wait()

    producers = [
        context.Process(
            target=adapter.add_each, args=[generate_payloads(first_number)], daemon=True
        )
        for first_number in range(1, producer_count * tasks_per_producer + 1, tasks_per_producer)
    ]
    for producer in producers:
        producer.start()
    for producer in producers:
        producer.join()
    if any(producer.exitcode for producer in producers):
        raise RuntimeError(
            f"A producer failed. Exit codes: {[producer.exitcode for producer in producers]}."
        )
    started_at, ended_at = timestamps.get(), timestamps.get()
    return producer_count * (tasks_per_producer - 1) / (ended_at - started_at)


def measure_peak_memory(adapter: ModuleType, count: int) -> tuple[float, float]:
    """Return the peak megabytes after adding all tasks in one call, and after running them."""
    adapter.install()
    add_at_once(adapter, count)
    after_adding = get_peak_megabytes()
    adapter.run_worker()
    return after_adding, get_peak_megabytes()


def measure_call(function: Callable[[], object]) -> tuple[float, float]:
    """Return the duration of `function` in seconds, and this process's peak megabytes."""
    started_at = time.monotonic()
    function()
    return time.monotonic() - started_at, get_peak_megabytes()


def _build_batches(count: int) -> Iterator[list[Payload]]:
    return map(list, batched(map(build_payload, range(count)), BATCH_SIZE, strict=False))


def _time_consumer(consume: Callable[[Iterable], None], items: Sequence, warm_up: object) -> float:
    timestamps = []

    def generate_items() -> Iterator:
        yield warm_up
        timestamps.append(time.monotonic())
        yield from items
        timestamps.append(time.monotonic())

    consume(generate_items())
    started_at, ended_at = timestamps
    return ended_at - started_at
