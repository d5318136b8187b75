"""`wait_for_task`, and the async forms of reading and adding tasks."""

import asyncio
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from taskqueue import (
    DatabaseUnavailable,
    InvalidSetting,
    InvalidTask,
    NewTask,
    NotFound,
    TaskQueue,
    WaitTimeout,
    current_task,
)
from taskqueue._waiting import poller
from tests.support.drivers import create_database_argument
from tests.support.proxy import Proxy
from tests.support.queue_helpers import HOUR, execute_sql, fail, succeed
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 20
ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}

only_postgresql = pytest.mark.only("postgresql", reason="needs notifications")
only_sqlite = pytest.mark.only("sqlite", reason="independent of the database")


def get_poller_threads():
    return [thread for thread in threading.enumerate() if thread.name == "taskqueue-wait-poller"]


def count_polled_waiters():
    return sum(
        bool(waiter.status)
        for each in poller._pollers.copy().values()
        for waiter in each._waiters.copy()
    )


def wait_until_marked(engine, task_count=1):
    query = "SELECT count(*) FROM tasks WHERE is_awaited = 1"
    wait_until(lambda: execute_sql(engine, query) == [task_count], "the awaited marks")


@pytest.fixture
def start_waiting():
    """Return the future of a `wait_for_task` call, once a poll has found its task."""
    with ThreadPoolExecutor(10) as threads:

        def start_waiting(queue, task_id):
            waiter_count = count_polled_waiters()
            future = threads.submit(queue.wait_for_task, task_id, TIMEOUT_SECONDS)
            wait_until(lambda: count_polled_waiters() > waiter_count, interval=0.002)
            return future

        yield start_waiting
    wait_until(lambda: not get_poller_threads(), "the poller's exit")


def test_a_waiter_gets_the_task_in_each_final_status(queue, start_waiting):
    queue.handler("double")(lambda payload: payload["n"] * 2)
    queue.handler("divide", max_retries=1)(lambda payload: 1 / 0)
    completed_id, failed_id = queue.add_task("double", {"n": 21}), queue.add_task("divide")
    cancelled_id = queue.add_task("double", depends_on=[failed_id])
    expired_id = queue.add_task("double", expires_at=timedelta(milliseconds=1))
    task_ids = [completed_id, failed_id, cancelled_id, expired_id]
    futures = [start_waiting(queue, task_id) for task_id in task_ids]

    queue.process_pending_tasks(limit=None)

    tasks = [future.result() for future in futures]
    assert [task.status for task in tasks] == ["completed", "failed", "cancelled", "expired"]
    assert (tasks[0].result, tasks[1].attempts) == (42, 2)
    assert tasks == [queue.get_task(task_id) for task_id in task_ids]
    assert queue.wait_for_task(completed_id, timeout=0) == tasks[0]


@pytest.mark.only("postgresql", reason="only its waiters mark the task")
def test_a_deleted_task_raises_not_found(queue, start_waiting):
    task_id = queue.add_task("a", delete_on_success=True)
    future = start_waiting(queue, task_id)
    queue.process_pending_tasks(succeed)
    with pytest.raises(NotFound, match=r"deleted during the wait.*delete_on_success=False"):
        future.result()
    with pytest.raises(NotFound, match=f"has no task {task_id}"):
        queue.wait_for_task(task_id)


@only_sqlite
def test_invalid_arguments_and_other_apps_are_rejected(queue, make_queue):
    task_id = queue.add_task("a")
    for unknown_id in (-1, 2**63, make_queue(app="other").add_task("a")):
        with pytest.raises(NotFound, match="has no task"):
            queue.wait_for_task(unknown_id)
    for arguments in (("1",), (True,), (task_id, -1), (task_id, "5"), (task_id, float("nan"))):
        with pytest.raises(InvalidSetting):
            queue.wait_for_task(*arguments)
        with pytest.raises(InvalidSetting):
            asyncio.run(queue.wait_for_task_async(*arguments))


@pytest.mark.only("sqlite", "postgresql", reason="a database lock, and a row lock")
def test_the_timeout_applies_while_a_handler_locks_the_task(queue):
    elapsed_seconds = []

    @queue.handler
    def lock_own_row(payload):
        task = current_task()
        task.connection.execute(sa.text(f"UPDATE tasks SET priority = 1 WHERE id = {task.id}"))
        started_at = time.monotonic()
        with pytest.raises(WaitTimeout, match=r"timeout=0.1 s. Its status is 'running'"):
            queue.wait_for_task(task.id, timedelta(seconds=0.1))
        elapsed_seconds.append(time.monotonic() - started_at)
        wait_until(lambda: not get_poller_threads(), timeout=5)

    queue.add_task(lock_own_row, max_retries=0)
    assert queue.process_pending_tasks().completed == 1
    assert 0.1 <= elapsed_seconds[0] < 3


@only_sqlite
def test_a_waiting_handler_stops_at_its_own_timeout(queue):
    delayed_id = queue.add_task("a", None, HOUR)
    task_id = queue.add_task("wait", timeout=0.1, max_retries=0)
    started_at = time.monotonic()
    queue.process_pending_tasks(lambda *_: queue.wait_for_task(delayed_id, TIMEOUT_SECONDS))
    assert time.monotonic() - started_at < TIMEOUT_SECONDS / 2
    assert queue.get_task(task_id).status == "failed"
    wait_until(lambda: not get_poller_threads(), timeout=5)


@only_postgresql
def test_only_an_awaited_task_sends_a_notification(queue, engine, start_waiting, monkeypatch):
    monkeypatch.setattr(poller, "_FALLBACK_POLL_INTERVAL_SECONDS", 3600)
    channel = poller.get_waiter_channel(queue._runtime.store)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as listener:
        listener.exec_driver_sql(f"LISTEN {channel}")
        queue.add_task("a", depends_on=[queue.add_task("a")])
        assert queue.process_pending_tasks(succeed, None).completed == 2
        listener.exec_driver_sql("SELECT 1")
        assert not [*listener.connection.dbapi_connection.notifies(timeout=0)]

    actions = {
        "completed": lambda task_id: queue.process_pending_tasks(succeed),
        "failed": lambda task_id: queue.process_pending_tasks(fail),
        "cancelled": lambda task_id: queue.admin.cancel([task_id]),
    }
    for task_count, (status, finish_task) in enumerate(actions.items(), 1):
        task_id = queue.add_task("a", max_retries=0)
        future = start_waiting(queue, task_id)
        wait_until_marked(engine, task_count)
        finish_task(task_id)
        assert future.result().status == status


@only_postgresql
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_waiting_works_on_an_external_engine(queue, url, start_waiting, driver):
    engine = create_database_argument(url, driver)
    with TaskQueue(engine) as external_queue:
        task_id = queue.add_task("a")
        future = start_waiting(external_queue, task_id)
        with pytest.raises(WaitTimeout):
            external_queue.wait_for_task(task_id, 0.1)
        queue.mark_completed(task_id)
        assert future.result().status == "completed"
    engine.dispose()


@pytest.mark.only("postgresql", "mysql", reason="needs a server")
def test_a_waiter_survives_an_outage(queue, url, start_waiting):
    task_id = queue.add_task("a")
    with Proxy(url) as proxy, TaskQueue(proxy.url) as proxied_queue:
        future = start_waiting(proxied_queue, task_id)
        proxy.is_rejecting = True
        assert proxy.close_connections()
        with pytest.raises(DatabaseUnavailable):
            proxied_queue.wait_for_task(task_id)
        queue.mark_completed(task_id)
        proxy.is_rejecting = False
        assert future.result().status == "completed"


@only_postgresql
def test_a_thousand_async_waiters_share_one_connection(queue, url, engine):
    queue.add_tasks(NewTask("a") for _ in range(1000))
    task_ids = execute_sql(engine, "SELECT id FROM tasks ORDER BY id")

    async def wait_for_all(proxied_queue):
        waits = asyncio.gather(
            *(proxied_queue.wait_for_task_async(task_id, TIMEOUT_SECONDS) for task_id in task_ids)
        )
        await asyncio.to_thread(wait_until, lambda: count_polled_waiters() == 1000)
        assert len(get_poller_threads()) == 1
        queue.admin.cancel(task_ids)
        return await waits

    with Proxy(url) as proxy, TaskQueue(proxy.url) as proxied_queue:
        tasks = asyncio.run(wait_for_all(proxied_queue))
        assert [(task.id, task.status) for task in tasks] == [(id, "cancelled") for id in task_ids]
        assert proxy.round_trips < 200
        wait_until(lambda: not get_poller_threads())
        assert proxy.close_connections() == 1


@only_sqlite
def test_async_waiters_on_two_loops_are_independent(queue):
    task_id = queue.add_task("a")

    async def cancel_and_time_out():
        waiting_task = asyncio.create_task(queue.wait_for_task_async(task_id))
        with pytest.raises(WaitTimeout):
            await queue.wait_for_task_async(task_id, 0.05)
        waiting_task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting_task

    with ThreadPoolExecutor() as threads:
        future = threads.submit(asyncio.run, queue.wait_for_task_async(task_id, TIMEOUT_SECONDS))
        wait_until(count_polled_waiters)
        asyncio.run(cancel_and_time_out())
        assert (count_polled_waiters(), len(get_poller_threads())) == (1, 1)
        queue.mark_completed(task_id)
        assert future.result().status == "completed"
    wait_until(lambda: not get_poller_threads())


FORK_SCRIPT = """
import os, sys, threading
from taskqueue import TaskQueue, WaitTimeout

queue = TaskQueue(sys.argv[1])
task_id, pending_id = queue.add_task("a"), queue.add_task("a")
threading.Thread(target=queue.wait_for_task, args=[pending_id], daemon=True).start()
try:
    queue.wait_for_task(task_id, 0.1)
except WaitTimeout:
    pass
if not os.fork():
    threading.Timer(0.05, queue.mark_completed, [task_id]).start()
    print("child", queue.wait_for_task(task_id, 20).status, flush=True)
    sys.exit()
os.wait()
try:
    print("parent", queue.wait_for_task(task_id, 20).status, flush=True)
    queue.wait_for_task(pending_id)
except KeyboardInterrupt:
    print("interrupted", queue.wait_for_task(task_id, 20).status)
"""


@only_postgresql
def test_waiting_survives_fork_and_sigint_and_does_not_delay_exit(queue, url):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK_SCRIPT, url]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == "child completed\n"
            assert process.stdout.readline() == "parent completed\n"
            process.send_signal(signal.SIGINT)
            assert process.stdout.read() == "interrupted completed\n"
            assert process.wait(TIMEOUT_SECONDS) == 0
        finally:
            process.kill()


@pytest.mark.only(*ASYNC_DRIVERS, reason="needs an async driver")
def test_async_adding_and_reading_use_the_given_connection(queue, url, engine, server):
    parsed_url = sa.make_url(url)
    async_engine = create_async_engine(
        parsed_url.set(drivername=f"{server.family}+{ASYNC_DRIVERS[server.family]}"),
        poolclass=sa.NullPool,
    )

    async def add_and_read():
        async with async_engine.connect() as connection:
            assert await queue.add_tasks_async([NewTask("a")] * 2, connection=connection) == 2
            task_id = await connection.scalar(sa.text("SELECT max(id) FROM tasks"))
            assert (await queue.get_task_async(task_id, connection=connection)).name == "a"
            assert await queue.get_task_async(task_id) is None
            await connection.rollback()
        with pytest.raises(InvalidTask):
            await queue.add_tasks_async([NewTask("b"), "c"])
        assert await queue.add_tasks_async(NewTask("d") for _ in range(1)) == 1
        (task_id,) = execute_sql(engine, "SELECT id FROM tasks")
        assert (await queue.get_task_async(task_id)).name == "d"

    asyncio.run(add_and_read())
