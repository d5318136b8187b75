"""The other ways to add and run tasks, on loopback and with added network latency."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import timedelta
from itertools import count

from sqlalchemy.orm import Session

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.measurement import Measurement
from taskqueue import NewTask, TaskQueue, current_task
from tests.support.proxy import Proxy
from tests.support.servers import create_raw_engine

LATENCY_SECONDS = 0.002
PAYLOAD = {"text": "x" * 88}


def measure_calls(context: BenchmarkContext) -> Iterator[Measurement]:
    """The duration of one library call, averaged over a loop."""
    with context.create_database() as database, ExitStack() as stack:
        calls = _prepare_calls(database.url, context.scale_count(200), stack)
        for name, call, repeat_count in calls:
            times = [_time_call_ms(call, repeat_count) for _ in range(context.runs)]
            yield Measurement(name, times, "ms")


def measure_network_latency(context: BenchmarkContext) -> Iterator[Measurement]:
    """The same calls with 2 ms added to each round trip, as between hosts (one run)."""
    if context.database_name == "sqlite":
        return
    with context.create_database() as database, ExitStack() as stack:
        proxy = stack.enter_context(Proxy(database.url, delay=LATENCY_SECONDS))
        for name, call, repeat_count in _prepare_calls(proxy.url, context.scale_count(20), stack):
            initial_round_trips = proxy.round_trips
            yield Measurement(name, [_time_call_ms(call, repeat_count)], "ms")
            round_trips_per_call = round(
                (proxy.round_trips - initial_round_trips) / repeat_count, 1
            )
            goal = ("at most", 1) if name == "add_task" else None
            yield Measurement(f"{name}, round trips", [round_trips_per_call], "", goal)


def measure_commands(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second: `taskqueue process` including startup, and `work` with 2 ms latency."""

    def measure_rate(case: str) -> float:
        task_count = context.scale_count(100_000 if case == "process" else 50_000)
        with context.create_trial(task_count=task_count) as trial:
            trial.prefill()
            if case == "process":
                seconds = trial.time_command("process")
                trial.check_each_ran_once()
                return trial.task_count / seconds
            with Proxy(trial.database.url, delay=LATENCY_SECONDS) as proxy:
                return trial.task_count / trial.drain(url=proxy.url)

    cases = ["process"] if context.database_name == "sqlite" else ["process", "work, 2 ms latency"]
    for case, rates in context.sample_interleaved(cases, measure_rate).items():
        yield Measurement(case, rates, "/s")


def _prepare_calls(
    url: str, repeat_count: int, stack: ExitStack
) -> Iterator[tuple[str, Callable[[], object], int]]:
    """Yield the name, function and repeat count of each call, after warming it up."""
    queue = stack.enter_context(TaskQueue(url))
    queue.install()
    engine = create_raw_engine(url)
    stack.callback(engine.dispose)
    connection = stack.enter_context(engine.connect())
    session = stack.enter_context(Session(engine))
    driver = stack.enter_context(closing(engine.raw_connection())).dbapi_connection
    loop = stack.enter_context(asyncio.Runner())
    keys = map(str, count())

    def add_and_commit(external_connection) -> None:
        queue.add_task("a", PAYLOAD, connection=external_connection)
        external_connection.commit()

    def process_tasks(callback=lambda name, payload: None, **options) -> None:
        queue.process_pending_tasks(callback, **options)

    calls = {
        "add_task": lambda: queue.add_task("a", PAYLOAD),
        "add_task, delayed": lambda: queue.add_task("a", PAYLOAD, timedelta(days=1)),
        "add_task, unique_key": lambda: queue.add_task("a", PAYLOAD, unique_key=next(keys)),
        "add_task and commit, Connection": lambda: add_and_commit(connection),
        "add_task and commit, Session": lambda: add_and_commit(session),
        "add_task and commit, driver": lambda: add_and_commit(driver),
        "add_task_async": lambda: loop.run(queue.add_task_async("a", PAYLOAD)),
        "add_tasks, 100": lambda: queue.add_tasks(NewTask("a", {"n": n}) for n in range(100)),
        "get_task": lambda: queue.get_task(1),
        "get_pending_tasks": queue.get_pending_tasks,
        "process_pending_tasks, none due": lambda: process_tasks(only_type="none"),
        "process_pending_tasks, 10": process_tasks,
        "process_pending_tasks, 10 with connection": lambda: process_tasks(
            lambda name, payload: current_task().connection and None
        ),
    }
    for name, call in calls.items():
        for _ in range(10):
            call()
        yield name, call, repeat_count


def _time_call_ms(call: Callable[[], object], repeat_count: int) -> float:
    started_at = time.perf_counter()
    for _ in range(repeat_count):
        call()
    return 1000 * (time.perf_counter() - started_at) / repeat_count


MEASURES = [measure_calls, measure_network_latency, measure_commands]
