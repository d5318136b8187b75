"""The guarantees of `process_pending_tasks(concurrency=...)`, which has no supervisor."""

import asyncio
import contextvars
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa

from taskqueue import InvalidSetting, NewTask, Summary, current_task
from tests.support.waiting import TIMEOUT_SECONDS


def add_jobs(queue, count, **options):
    queue.add_tasks(NewTask("job", {"n": n}, **options) for n in range(count))


def test_thread_count_equals_concurrency(queue):
    barrier, threads = threading.Barrier(6), set()

    def wait_at_barrier(name, payload):
        threads.add(threading.current_thread())
        barrier.wait(TIMEOUT_SECONDS)

    add_jobs(queue, 6)
    assert queue.process_pending_tasks(wait_at_barrier, None, concurrency=6).completed == 6
    assert len(threads) == 6
    assert threading.current_thread() not in threads
    assert not any(thread.is_alive() for thread in threads)


def test_slots_alternate_between_async_and_blocking_handlers(sqlite_project):
    queue, marker = sqlite_project.queue, contextvars.ContextVar("marker", default=None)
    threads, inherited_markers = (
        {"async_handler": set(), "blocking_handler": set(), "hook": set()},
        [],
    )

    def record_thread(caller_name):
        threads[caller_name].add(threading.current_thread().name.rpartition("-")[0])

    @queue.handler(max_retries=1, backoff=0, on_failure=lambda task, error: record_thread("hook"))
    async def async_handler(payload):
        record_thread("async_handler")
        inherited_markers.append(marker.get())
        marker.set(payload)
        await asyncio.sleep(0)
        if payload["n"] % 10 == 1:
            asyncio.current_task().cancel()
        return current_task().payload["n"]

    @queue.handler
    def blocking_handler(payload):
        record_thread("blocking_handler")
        return current_task().payload["n"]

    queue.add_tasks(
        NewTask(
            "async_handler" if n % 5 else "blocking_handler",
            {"n": n},
            max_retries=0 if n % 7 == 0 else None,
        )
        for n in range(200)
    )
    summary = queue.process_pending_tasks(limit=None, concurrency=3)
    assert (summary.completed, summary.failed) == (180, 20)
    for task in queue.admin.find(limit=200):
        assert task.result == (None if task.payload["n"] % 10 == 1 else task.payload["n"])
    assert set(inherited_markers) == {None}
    assert threads == {
        "async_handler": {"taskqueue-loop"},
        "blocking_handler": {"taskqueue-slot"},
        "hook": {"taskqueue-slot"},
    }


def test_competing_callers_run_each_task_once(queue):
    task_numbers = []

    def consume(_):
        return queue.process_pending_tasks(
            lambda _, payload: task_numbers.append(payload["n"]), None, concurrency=4
        )

    add_jobs(queue, 600)
    with ThreadPoolExecutor(3) as pool:
        assert sum(summary.completed for summary in pool.map(consume, range(3))) == 600
    assert sorted(task_numbers) == list(range(600))


@pytest.mark.parametrize("limit", [0, 3, 37])
def test_the_limit_counts_runs_over_all_slots(queue, limit):
    add_jobs(queue, 60)
    summary = queue.process_pending_tasks(lambda name, payload: None, limit, concurrency=8)
    assert summary == Summary(completed=limit, processed=limit)
    assert len(queue.get_pending_tasks(None)) == 60 - limit


def test_added_and_retried_tasks_run_in_same_call(queue):
    def callback(name, payload):
        time.sleep(0.02)
        if current_task().attempts == 1:
            sys.exit("not yet")
        if payload["n"] < 2:
            queue.add_task("job", {"n": payload["n"] + 1}, backoff=0)

    add_jobs(queue, 1, backoff=0)
    summary = queue.process_pending_tasks(callback, None, concurrency=4)
    assert summary == Summary(completed=3, retried=3, processed=6)


def test_max_time_finishes_running_tasks_and_stops_claiming(sqlite_project):
    add_jobs(sqlite_project.queue, 8)
    summary = sqlite_project.queue.process_pending_tasks(
        lambda name, payload: time.sleep(1.1), None, concurrency=2, max_time=1
    )
    assert summary == Summary(completed=2, processed=2)
    assert [task.attempts for task in sqlite_project.queue.get_pending_tasks()] == [0] * 6


def test_a_task_that_expires_while_the_slots_are_busy_never_starts(sqlite_project):
    add_jobs(sqlite_project.queue, 2)
    expiring_id = sqlite_project.queue.add_task("brief", expires_at=timedelta(seconds=0.4))
    sqlite_project.queue.process_pending_tasks(
        lambda name, payload: time.sleep(0.5), None, concurrency=2
    )
    assert sqlite_project.get_state(expiring_id) == ("expired", 0)


def test_the_lease_is_renewed_while_slots_run(make_queue):
    queue, other_queue = make_queue(lease=1.5), make_queue(lease=1.5)
    stolen_counts = []

    def callback(name, payload):
        time.sleep(2.2)
        stolen_counts.append(
            other_queue.process_pending_tasks(lambda name, payload: None).processed
        )

    add_jobs(queue, 2)
    assert queue.process_pending_tasks(callback, 2, concurrency=2).completed == 2
    assert stolen_counts == [0, 0]


@pytest.mark.parametrize("concurrency", [0, -1, 1.5, True, 10**6])
def test_invalid_concurrency_is_rejected(sqlite_project, concurrency):
    with pytest.raises(InvalidSetting, match="concurrency"):
        sqlite_project.queue.process_pending_tasks(concurrency=concurrency)


def start_script(project, concurrency):
    project.write_module(
        f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        queue.process_pending_tasks(limit=None, concurrency={concurrency})
        """,
        lease=2,
    )
    return project.start_process([sys.executable, project.module])


def test_keyboard_interrupt_is_raised_after_running_tasks_finish(sqlite_project):
    running_ids, pending_ids = (
        sqlite_project.add_jobs(3, gate="go"),
        sqlite_project.add_jobs(20, seconds=5),
    )
    script = start_script(sqlite_project, 3)
    for task_id in running_ids:
        sqlite_project.wait_until_started(task_id)
    script.process.send_signal(signal.SIGINT)
    time.sleep(0.5)
    sqlite_project.open_gate("go")
    assert "KeyboardInterrupt" in script.wait(-signal.SIGINT)
    assert sqlite_project.get_states(running_ids) == {("completed", 1)}
    assert sqlite_project.get_states(pending_ids) == {("pending", 0)}


def test_next_call_recovers_killed_caller_without_repeating_at_most_once_task(project):
    retryable_id, at_most_once_id = (
        project.add_job(gate="never"),
        project.add_job({"max_retries": 0}, gate="never"),
    )
    script = start_script(project, 2)
    for task_id in (retryable_id, at_most_once_id):
        project.wait_until_started(task_id)
    script.process.kill()
    time.sleep(2.1)
    summary = project.queue.process_pending_tasks(lambda name, payload: None, concurrency=2)
    assert (summary.completed, summary.failed) == (1, 1)
    assert (project.get_state(retryable_id), project.get_state(at_most_once_id)) == (
        ("completed", 1),
        ("failed", 1),
    )


@pytest.mark.only("postgresql")
def test_a_hundred_slots_need_at_most_four_connections_a_process(project):
    named_url = sa.make_url(project.url).update_query_dict({"application_name": "worker"})
    project.write_module(database=named_url.render_as_string(hide_password=False))
    ids = project.add_jobs(600, seconds=0.05, result=1)
    project.start_worker("--concurrency", 100)
    connection_counts = []

    def is_done():
        worker_condition = "datname = current_database() AND application_name = 'worker'"
        connection_counts.extend(
            *project.execute_sql(f"SELECT count(*) FROM pg_stat_activity WHERE {worker_condition}")
        )
        return project.get_states(ids) == {("completed", 1)}

    project.wait_until(is_done, "the tasks to complete")
    assert 0 < max(connection_counts) <= 2 * 4


def test_a_callback_may_be_any_callable(sqlite_project):
    class RecordingCallback(list):
        def __call__(self, name, payload):
            self.append(name)

    add_jobs(sqlite_project.queue, 1)
    sqlite_project.queue.process_pending_tasks(callback := RecordingCallback(), concurrency=2)
    assert callback == ["job"]
