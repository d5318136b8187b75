"""The cost of large tables, of backlogs, and of many types."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from statistics import median

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.database import Database
from scripts.benchmarks.finished_tasks import insert_finished_tasks
from scripts.benchmarks.measurement import Measurement
from scripts.benchmarks.process import Worker, start_worker
from taskqueue import NewTask, TaskFilter, TaskQueue
from taskqueue._database.dialects import TransactionMode
from taskqueue._runtime import get_runtime
from taskqueue._store.claim import ClaimRequest, ClaimResult, claim_tasks, poll_for_tasks
from taskqueue._store.selection import Selection

ROWS_PER_CATEGORY = 1_000_000
REPEAT_COUNT = 150
FUTURE_DELAY = timedelta(days=1)
MAIL_SELECTION = Selection(("mail",), ("measured", "filler"))
BACKLOG_SIZE = 500_000
PAST = -timedelta(hours=1)
BACKLOG_OPTIONS = {
    "due": {"scheduled_at": PAST},
    "expired": {"expires_at": PAST},
    "paused": {},
}
IDLE_WORKER_COUNT = 32


def measure_large_table(context: BenchmarkContext) -> Iterator[Measurement]:
    """The duration of each step with six million unclaimable rows, relative to an empty table.

    There are a million each of: finished tasks, future tasks, future tasks at 100 higher
    priorities, tasks of 1,000 other types, another app's tasks, and tasks blocked on one lock key.
    """
    with (
        context.create_database() as empty_database,
        context.create_database() as full_database,
        TaskQueue(empty_database.url) as empty_queue,
        TaskQueue(full_database.url) as full_queue,
    ):
        empty_queue.install()
        full_queue.install()
        _freeze_statistics(full_database)
        _fill_table(full_queue, full_database, context.scale_count(ROWS_PER_CATEGORY))
        for statistics in ("stale statistics", "fresh statistics"):
            samples = context.sample_interleaved([empty_queue, full_queue], _time_steps)
            for step in samples[empty_queue][0]:
                empty_times, full_times = (
                    [run[step] for run in samples[queue]] for queue in (empty_queue, full_queue)
                )
                ratios = [
                    full_ms / empty_ms
                    for full_ms, empty_ms in zip(full_times, empty_times, strict=True)
                ]
                yield Measurement(f"{step}, {statistics}", full_times, "ms")
                yield Measurement(
                    f"{step}, {statistics}, against empty", ratios, "x", ("at most", 1.5)
                )
            full_database.analyze()
            full_queue.close()  # SQLite reads its statistics once per connection.


def measure_unhandled_backlog(context: BenchmarkContext) -> Iterator[Measurement]:
    """The duration of each step behind 500,000 ready tasks of its type that have no handler."""
    with _create_queue(context) as (queue, _):
        for task_count in (1, context.scale_count(BACKLOG_SIZE)):
            queue.add_tasks(NewTask("unhandled", type="mail") for _ in range(task_count))
            runs = [_time_steps(queue) for _ in range(context.runs)]
            for step in ("claim", "idle poll"):
                yield Measurement(f"{step}, behind {task_count:,}", [r[step] for r in runs], "ms")


def measure_urgent_task(context: BenchmarkContext) -> Iterator[Measurement]:
    """The slowest of five urgent tasks, from add to completion, behind 500,000 of another type."""
    task_count = context.scale_count(BACKLOG_SIZE)

    def time_urgent_tasks(label: str, run_tasks: Callable[[int], object]) -> Measurement:
        def run_urgent_task() -> None:
            run_tasks(queue.add_task("noop", priority=1, scheduled_at=timedelta(0)))

        return Measurement(
            label, [max(map(_time_call_ms, [run_urgent_task] * 5))], "ms", ("under", 1000)
        )

    def wait_for_task(task_id: int) -> None:
        worker.wait_until(lambda: queue.get_task(task_id).status == "completed")

    for backlog, options in BACKLOG_OPTIONS.items():
        with _create_queue(context) as (queue, url):
            queue.add_tasks(NewTask("noop", type="bulk", **options) for _ in range(task_count))
            if backlog == "paused":
                queue.admin.pause_type("bulk")
            yield time_urgent_tasks(
                f"{backlog}, process_pending_tasks", lambda _: queue.process_pending_tasks(limit=1)
            )
            with _start_noop_worker(url) as worker:
                wait_for_task(queue.add_task("noop", priority=1))
                yield time_urgent_tasks(f"{backlog}, work", wait_for_task)
                if backlog == "paused":
                    queue.admin.resume_type("bulk")
                    yield time_urgent_tasks("resumed, work", wait_for_task)
                    queue.admin.pause_type("bulk")
                    with ThreadPoolExecutor() as pool:
                        cancellation = pool.submit(queue.admin.cancel, TaskFilter(type="bulk"))
                        yield time_urgent_tasks("being cancelled, work", wait_for_task)
                        cancellation.result()


def measure_add_beside_idle_workers(context: BenchmarkContext) -> Iterator[Measurement]:
    """An add of 200,000 tasks in one transaction beside 32 idle workers, relative to alone."""
    if context.database_name != "mariadb":
        return
    task_count = context.scale_count(200_000)

    def time_add(worker_count: int) -> float:
        with _create_queue(context) as (queue, url), ExitStack() as stack:
            if worker_count:
                worker = stack.enter_context(_start_noop_worker(url, worker_count))
                worker.wait_until(lambda: _count_idle_children(worker) >= worker_count, interval=1)
            return _time_call_ms(lambda: queue.add_tasks(NewTask("a") for _ in range(task_count)))

    alone, beside = context.sample_interleaved([0, IDLE_WORKER_COUNT], time_add).values()
    yield Measurement("alone", alone, "ms")
    ratios = [beside_ms / alone_ms for beside_ms, alone_ms in zip(beside, alone, strict=True)]
    yield Measurement("beside idle workers, against alone", ratios, "x", ("at most", 2))


def measure_many_types(context: BenchmarkContext) -> Iterator[Measurement]:
    """The first call of a worker for many types, and the rate of one lock key over many types."""
    for type_count in (1, 400):
        with _create_queue(context) as (queue, _):
            types = [f"type {n}" for n in range(type_count)]
            queue.add_task("noop", type=types[0])
            duration = _time_call_ms(partial(queue.process_pending_tasks, only_type=types))
            yield Measurement(f"first call, {type_count:,} types", [duration], "ms")
    for type_count in (1, 1000):
        with _create_queue(context) as (queue, _):
            queue.add_tasks(
                NewTask("noop", lock_key="key", type=f"type {n % type_count}") for n in range(3000)
            )
            queue.process_pending_tasks(limit=20)
            run_tasks = partial(queue.process_pending_tasks, limit=100)
            rates = [100_000 / _time_call_ms(run_tasks) for _ in range(context.runs)]
            yield Measurement(f"one lock key, {type_count:,} types", rates, "/s")


@contextmanager
def _create_queue(context: BenchmarkContext) -> Iterator[tuple[TaskQueue, str]]:
    with context.create_database() as database, TaskQueue(database.url) as queue:
        queue.install()
        queue.handler("noop")(lambda payload: None)
        yield queue, database.url


def _start_noop_worker(url: str, process_count: int = 1) -> AbstractContextManager[Worker]:
    options = ["-m", "scripts.benchmarks.noop_queue", "--processes", str(process_count)]
    return start_worker([sys.executable, "-m", "taskqueue", "work", "--url", url, *options], {})


def _count_idle_children(worker: Worker) -> int:
    """Count the children that have started, which each show by a connection to the server."""
    return sum(bool(child.net_connections("tcp")) for child in worker.get_process_tree()[1:])


def _freeze_statistics(database: Database) -> None:
    """Keep the statistics of the empty table, which are the worst case for the planner."""
    database.analyze()
    if database.name == "postgresql":
        database.execute("ALTER TABLE tasks SET (autovacuum_enabled = false)")
    elif database.name == "mariadb":
        database.execute("ALTER TABLE tasks STATS_AUTO_RECALC = 0")


def _fill_table(queue: TaskQueue, database: Database, count: int) -> None:
    def add_tasks(build_options: Callable[[int], dict], target_queue: TaskQueue = queue) -> None:
        target_queue.add_tasks(
            NewTask("filler", **{"type": "mail"} | build_options(n)) for n in range(count)
        )

    insert_finished_tasks(database.url, count)
    add_tasks(lambda n: {"lock_key": "busy"})
    while _claim_task(queue, window=get_runtime(queue).store.queries.max_batch_size).blocked_count:
        pass  # The first task acquires the lock key, and the others become blocked.
    add_tasks(lambda n: {"scheduled_at": FUTURE_DELAY})
    add_tasks(lambda n: {"scheduled_at": FUTURE_DELAY, "priority": 1 + n % 100})
    add_tasks(lambda n: {"type": f"type {n % 1000}", "priority": n % 100})
    with TaskQueue(database.url, app="other") as other:
        add_tasks(lambda n: {"priority": 1}, other)
    if database.name == "postgresql":  # Autovacuum would do this within a minute.
        database.execute("VACUUM tasks")
        database.execute("CHECKPOINT")


def _time_steps(queue: TaskQueue) -> dict[str, float]:
    store = get_runtime(queue).store
    steps = {
        "enqueue": lambda: queue.add_task("measured", type="mail"),
        "claim": lambda: _claim_task(queue).tasks[0],
        "idle poll": lambda: store.read(
            lambda executor: poll_for_tasks(executor, store, MAIL_SELECTION, None)
        ),
    }
    return {name: median(map(_time_call_ms, [step] * REPEAT_COUNT)) for name, step in steps.items()}


def _claim_task(queue: TaskQueue, window: int = 1) -> ClaimResult:
    store = get_runtime(queue).store
    request = ClaimRequest(MAIL_SELECTION, 1, "bench", 1, 1, window)
    return store.run(lambda executor: claim_tasks(executor, store, request), TransactionMode.WRITE)


def _time_call_ms(step: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    step()
    return 1000 * (time.perf_counter() - started_at)


MEASURES = [
    measure_large_table,
    measure_unhandled_backlog,
    measure_urgent_task,
    measure_add_beside_idle_workers,
    measure_many_types,
]
