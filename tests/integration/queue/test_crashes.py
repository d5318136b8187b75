"""The delivery guarantees, with real processes that are killed or suspended."""

import signal
import threading
import time

import psutil
import pytest

from taskqueue import NewTask, TaskQueue, current_task
from tests.support.queue_helpers import (
    drain,
    execute_sql,
    get_ledger_entries,
    get_status_and_attempts,
    run_concurrently,
    server_only,
)
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

SIGKILL_EXIT_CODE = -signal.SIGKILL


def drain_until_done(queue, engine):
    names = []

    def is_done():
        names.extend(drain(queue))
        return not execute_sql(
            engine, "SELECT id FROM tasks WHERE status IN ('pending', 'running')"
        )

    wait_until(is_done)
    return names


def test_crash_is_recovered_automatically_without_losing_tasks(
    queue, engine, script_runner, with_ledger
):
    code = """
        def run_task(name, payload):
            if name == "crash":
                current_task().connection.execute(sa.text("INSERT INTO ledger VALUES (1)"))
                queue.add_task("child")
                kill_self()
            record_event(name)

        queue.add_tasks(NewTask(str(n)) for n in range(30))
        queue.add_task("crash", unique_key="k")
        queue.add_tasks(NewTask(str(n)) for n in range(30, 60))
        queue.process_pending_tasks(run_task, None)
    """
    assert script_runner.run(code) == SIGKILL_EXIT_CODE
    queue.add_task("same key", unique_key="k")

    recovered_names = drain_until_done(queue, engine)

    assert {*script_runner.recorded_events, *recovered_names} == {
        *map(str, range(60)),
        "crash",
        "same key",
    }
    assert len(recovered_names) == len(set(recovered_names))
    assert get_ledger_entries(engine) == []
    # The first crash is not counted as an attempt.
    assert execute_sql(engine, "SELECT DISTINCT attempts FROM tasks") == [1]
    assert execute_sql(engine, "SELECT DISTINCT status FROM tasks") == ["completed"]


def test_task_that_kills_its_worker_uses_only_its_own_attempts(queue, engine, script_runner):
    queue.add_tasks(NewTask("healthy", max_retries=1) for _ in range(10))
    crashing_id = queue.add_task("crashing", max_retries=1)
    queue.add_tasks(NewTask("healthy", max_retries=1) for _ in range(10))
    at_most_once_id = queue.add_task("once", max_retries=0)
    queue.add_tasks(NewTask("healthy", max_retries=0) for _ in range(5))
    code = f"""
        def run_task(name, payload):
            if name != "healthy":
                record_event(name)
                kill_self()

        def are_all_finished():
            tasks = map(queue.get_task, range({crashing_id} - 10, {at_most_once_id} + 6))
            return all(task.finished_at for task in tasks if task)

        queue = TaskQueue(url, lease=0.4, backoff=0)
        queue.on_failure(lambda task, error: record_event("reported-" + task.name))
        for _ in range(10):  # Forking avoids repeating the imports in each worker.
            if not os.fork():
                while not are_all_finished():
                    queue.process_pending_tasks(run_task, None)
                    time.sleep(0.05)
                os._exit(0)
            if os.wait()[1] == 0:
                break
    """
    assert script_runner.run(code) == 0
    drain_until_done(queue, engine)

    # Three starts: the first crash is not counted, and `max_retries=1` allows two attempts.
    assert sorted(script_runner.recorded_events) == [
        *["crashing"] * 3,
        "once",
        "reported-crashing",
        "reported-once",
    ]
    assert get_status_and_attempts(queue, crashing_id) == ("failed", 2)
    assert get_status_and_attempts(queue, at_most_once_id) == ("failed", 1)
    assert "worker" in queue.get_task(crashing_id).error
    healthy_clause = "FROM tasks WHERE name = 'healthy'"
    assert execute_sql(engine, f"SELECT DISTINCT status {healthy_clause}") == ["completed"]
    assert execute_sql(engine, f"SELECT DISTINCT attempts {healthy_clause}") == [1]


@pytest.mark.parametrize(
    "stale_write",
    [
        "return 'late'",
        "current_task().connection.execute(sa.text('INSERT INTO ledger VALUES (1)'))",
    ],
    ids=["result", "transaction"],
)
def test_writes_of_worker_suspended_past_lease_are_fenced(
    queue, engine, script_runner, with_ledger, stale_write
):
    queue.add_tasks(NewTask("before") for _ in range(20))
    suspended_id = queue.add_task("suspend")
    queue.add_tasks(NewTask("after") for _ in range(20))
    worker = script_runner.start(f"""
        def run_task(name, payload):
            record_event(name)
            if name == "suspend":
                wait_for_event("resumed")
                current_task().set_progress(1, 2)
                {stale_write}

        queue.process_pending_tasks(run_task, None)
    """)
    wait_until(lambda: "suspend" in script_runner.recorded_events)
    with engine.begin() as connection:
        if connection.dialect.name == "sqlite":  # Must not be suspended holding the write lock.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        worker.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)

    assert drain_until_done(queue, engine).count("suspend") == 1
    completed_task = queue.get_task(suspended_id)
    script_runner.record_event("resumed")
    worker.send_signal(signal.SIGCONT)

    assert worker.wait(TIMEOUT_SECONDS) == 0
    assert queue.get_task(suspended_id) == completed_task
    assert (completed_task.status, get_ledger_entries(engine)) == ("completed", [])
    assert "after" not in script_runner.recorded_events


def test_stale_worker_cannot_complete_reclaimed_task(queue, engine, script_runner):
    task_id = queue.add_task("a")
    worker = script_runner.start("""
        def run_task(name, payload):
            record_event("started")
            wait_for_event("reclaimed")
            return "late"

        queue = TaskQueue(url, lease=3600)
        queue.process_pending_tasks(run_task, 1)
    """)
    wait_until(lambda: script_runner.recorded_events)
    execute_sql(engine, "UPDATE tasks_leases SET duration_ms = 1")  # Expires the lease.

    def run_as_successor(name, payload):
        script_runner.record_event("reclaimed")
        worker.wait(TIMEOUT_SECONDS)
        return queue.get_task(task_id).status

    wait_until(lambda: queue.process_pending_tasks(run_as_successor).processed)
    assert queue.get_task(task_id).result == "running"


def test_a_live_worker_keeps_its_task_for_longer_than_its_lease(make_queue):
    slow_queue, other_queue = make_queue(lease=2), make_queue(lease=0.2)
    task_id, started, ended = slow_queue.add_task("slow"), threading.Event(), threading.Event()

    def run_task(name, payload):
        started.set()
        time.sleep(3)
        ended.set()

    def poll_other_queue():
        started.wait(TIMEOUT_SECONDS)
        claimed_names = []
        while not ended.wait(0.2):
            claimed_names += drain(other_queue)
        return claimed_names

    _, claimed_names = run_concurrently(
        lambda: slow_queue.process_pending_tasks(run_task), poll_other_queue
    )
    assert claimed_names == []
    assert get_status_and_attempts(slow_queue, task_id) == ("completed", 1)


def test_slow_task_delays_neither_outcomes_nor_rest_of_batch(queue, engine):
    queue.add_tasks(NewTask(name) for name in [*["before"] * 20, "slow", *["after"] * 20])

    def run_task(name, payload):
        if name == "slow":
            running_query = "SELECT name FROM tasks WHERE status = 'running'"
            wait_until(lambda: execute_sql(engine, running_query) == ["slow"])

    assert queue.process_pending_tasks(run_task, None).completed == 41


def test_sigint_releases_running_task(queue, script_runner):
    task_id = queue.add_task("a")
    worker = script_runner.start("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            queue.process_pending_tasks(
                lambda *_: (record_event("started"), wait_for_event("never"))
            )
        except KeyboardInterrupt:
            sys.exit(7)
    """)
    wait_until(lambda: script_runner.recorded_events)
    worker.send_signal(signal.SIGINT)
    assert worker.wait(TIMEOUT_SECONDS) == 7
    assert get_status_and_attempts(queue, task_id) == ("pending", 0)


@server_only
def test_a_database_crash_longer_than_the_lease_repeats_no_task(own_server):
    with own_server.create_temporary_database() as url, TaskQueue(url, lease=1) as queue:
        queue.install()
        ids, started_ids = [queue.add_task(name) for name in ("crash", "next")], []
        restart_timer = threading.Timer(1.5, own_server.start)

        def run_task(name, payload):
            started_ids.append(current_task().id)
            if name == "crash":
                own_server.kill()
                restart_timer.start()

        queue.process_pending_tasks(run_task, None)
        restart_timer.join()
        queue.process_pending_tasks(run_task, None)

        assert started_ids == ids
        assert {get_status_and_attempts(queue, task_id) for task_id in ids} == {("completed", 1)}
