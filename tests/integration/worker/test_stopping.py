"""A timeout or a cancel stops one task, and never ends, repeats or delays another."""

import asyncio
import signal
import subprocess
import sys
import threading
import time

import pytest

from taskqueue._worker.runner.attempt_stopper import AttemptStopper
from tests.support.project import is_alive
from tests.support.waiting import wait_until

AT_MOST_ONCE = {"max_retries": 0}
SHORT_TIMEOUT = {"timeout": 0.5, "max_retries": 0}

STUBBORN_HANDLERS = """
    import contextlib
    import threading

    @queue.handler
    def swallow_interrupt(payload):
        record_event("start", id=current_task().id)
        for _ in range(2):
            with contextlib.suppress(BaseException):
                wait_for_gate("release")

    @queue.handler
    def leave_thread(payload):
        record_event("start", id=current_task().id)
        threading.Thread(target=wait_for_gate, args=("release",)).start()
        wait_for_gate("never")

    @queue.handler
    async def leave_executor_job(payload):
        record_event("start", id=current_task().id)
        await asyncio.to_thread(wait_for_gate, "release")
"""


@pytest.mark.parametrize("entry_point", ["work", "process", "library"])
def test_timeout_and_cancel_leave_siblings_running(sqlite_project, entry_point):
    project, add_task = sqlite_project, sqlite_project.queue.add_task
    names, payload = ("job", "async_job"), {"gate": "never"}
    sibling_ids = [add_task(name, {"gate": "go"}, **AT_MOST_ONCE) for name in names]
    cancelled_ids = [add_task(name, payload) for name in names]
    late_ids = [add_task(name, payload, **SHORT_TIMEOUT) for name in names]
    late_ids.append(project.add_job(SHORT_TIMEOUT, seconds=90))
    late_ids.append(project.add_job(SHORT_TIMEOUT, gate="never", wait_mode="loop"))
    project.start_entry_point(entry_point, concurrency=8)
    for task_id in cancelled_ids:
        project.wait_until_started(task_id)
    project.queue.admin.cancel(cancelled_ids)
    project.wait_for_status("cancelled", *cancelled_ids)
    project.wait_for_status("failed", *late_ids)
    interrupted_ids = [event["id"] for event in project.get_events("interrupted")]
    assert sorted(interrupted_ids) == cancelled_ids + late_ids
    assert project.get_states(sibling_ids) == {("running", 1)}
    project.open_gate("go")
    project.wait_for_status("completed", *sibling_ids)
    assert sorted(project.get_started_ids()) == sibling_ids + cancelled_ids + late_ids
    project.wait_until(lambda: len(project.get_events("failure")) == 4, "the hooks")
    [attempt] = project.queue.admin.history(late_ids[2])
    assert attempt.outcome == "timed out"
    assert "time.sleep" in attempt.traceback


@pytest.mark.parametrize("entry_point", ["process", "library"])
def test_one_slot_continues_after_each_kind_of_wait(sqlite_project, entry_point):
    sqlite_project.write_module("""
        import threading

        @queue.handler(timeout=0.3, max_retries=0)
        def wait(payload):
            try:
                eval(payload["call"])
            finally:
                record_event("cleanup")
    """)
    calls = ["time.sleep(90)", "threading.Event().wait(90)", "os.system('sleep 90')"]
    ids = [sqlite_project.queue.add_task("wait", {"call": call}) for call in calls]
    next_id = sqlite_project.add_job()
    sqlite_project.start_entry_point(entry_point).wait()
    assert sqlite_project.get_states(ids) == {("failed", 1)}
    assert len(sqlite_project.get_events("cleanup")) == len(calls)
    assert sqlite_project.get_state(next_id) == ("completed", 1)


def test_process_started_by_a_finally_block_lasts_until_the_handler_ends(project):
    project.write_module("""
        @queue.handler(timeout=0.3, max_retries=0)
        def clean_up(payload):
            try:
                current_task().connection.execute(sa.text("SELECT * FROM ledger"))
                subprocess.run(["sleep", "90"])
            finally:
                record_event("cleanup", exit_code=subprocess.run(["sleep", "0.1"]).returncode)
                record_event("spawned", pid=subprocess.Popen(["sleep", "90"]).pid)
    """)
    for _ in range(3):
        project.queue.add_task("clean_up")
    project.start_entry_point("library").wait()
    assert [event["exit_code"] for event in project.get_events("cleanup")] == [0, 0, 0]
    assert not any(is_alive(event["pid"]) for event in project.get_events("spawned"))


def test_only_the_stopped_tasks_processes_are_killed(sqlite_project):
    project = sqlite_project
    project.write_module("""
        from concurrent.futures import ProcessPoolExecutor

        shared_pool = ProcessPoolExecutor(1)

        @queue.handler(max_retries=0)
        def use_pool(payload):
            record_event("pool_result", value=shared_pool.submit(abs, -1).result())
            job(payload)
    """)
    sibling_id = project.add_job(gate="go", spawn=[False])
    worker = project.start_worker("--concurrency", 2)
    project.wait_until_started(sibling_id)
    stopped_id = project.queue.add_task("use_pool", {"gate": "never", "spawn": [True]})
    project.wait_until_started(stopped_id)
    project.queue.admin.cancel(stopped_id)
    project.wait_for_status("cancelled", stopped_id)
    sibling_process, stopped_process = project.get_events("spawned")
    project.wait_for_exit(stopped_process["pid"])
    assert is_alive(sibling_process["pid"])
    project.wait_for_status("completed", project.queue.add_task("use_pool"))
    project.open_gate("go")
    worker.stop()


@pytest.mark.parametrize("name", ["swallow_interrupt", "leave_thread", "leave_executor_job"])
def test_stuck_task_retires_its_process_after_siblings_end(sqlite_project, name):
    project = sqlite_project
    project.write_module(STUBBORN_HANDLERS)
    sibling_id = project.add_job(AT_MOST_ONCE, gate="go")
    stuck_id = project.queue.add_task(name, lock_key="k", **SHORT_TIMEOUT)
    blocked_id = project.add_job({"lock_key": "k"})
    worker = project.start_worker("--concurrency", 2, "--grace", 0.1)
    old_pid = project.wait_until_started(stuck_id)
    first_id, second_id = project.add_job(gate="first"), project.add_job()
    assert project.wait_until_started(first_id) != old_pid
    # The sibling still uses one of the two slots, and the stuck task still has its key.
    assert project.get_states([second_id, blocked_id]) == {("pending", 0)}
    project.open_gate("first")
    project.wait_for_status("completed", second_id)
    assert project.get_states([sibling_id, stuck_id]) == {("running", 1)}
    project.open_gate("go")
    project.wait_for_status("completed", sibling_id, blocked_id)
    project.wait_for_status("failed", stuck_id)
    assert not is_alive(old_pid)
    assert project.get_started_ids().count(sibling_id) == 1
    worker.stop()


@pytest.mark.parametrize("entry_point", ["work", "library"])
def test_stuck_tasks_transaction_is_rolled_back_from_outside(project, entry_point):
    project.write_module("""
        import contextlib

        @queue.handler
        def update_ledger(payload):
            task = current_task()
            task.connection.execute(sa.text("UPDATE ledger SET task_id = :id"), {"id": task.id})
            record_event("start", id=task.id)
            for _ in range(2):
                with contextlib.suppress(BaseException):
                    wait_for_gate(payload.get("gate"))

        @queue.handler
        def update_later(payload):
            wait_for_gate("go")
            update_ledger({})
    """)
    project.execute_sql("INSERT INTO ledger VALUES (0)")
    sibling_id = project.queue.add_task("update_later")
    stuck_id = project.queue.add_task("update_ledger", {"gate": "never"}, timeout=1, backoff=600)
    project.start_entry_point(entry_point, concurrency=2)
    project.wait_until_started(stuck_id)
    project.open_gate("go")
    project.wait_for_status("completed", sibling_id)
    assert project.get_started_ids() == [stuck_id, sibling_id]
    assert project.get_ledger_entries() == [sibling_id]


@pytest.mark.parametrize("seconds", [0.1, 90], ids=["before_timeout", "after_timeout"])
def test_blocked_event_loop_forces_a_kill_that_costs_siblings_no_attempt(sqlite_project, seconds):
    project = sqlite_project
    project.write_module(f"""
        @queue.handler(timeout=0.5, max_retries=0)
        async def block_loop(payload):
            try:
                await asyncio.sleep({seconds})
            finally:
                await asyncio.sleep(0.1)
                wait_for_gate("never")
    """)
    sibling_id = project.queue.add_task("async_job", {"gate": "go"})
    blocker_id = project.queue.add_task("block_loop")
    worker = project.start_entry_point("process", concurrency=2)
    project.wait_until_started(sibling_id, start_count=2)
    project.open_gate("go")
    worker.wait()
    assert project.get_state(blocker_id) == ("failed", 1)
    assert project.get_state(sibling_id) == ("completed", 1)
    assert "to stop another task" in project.queue.admin.history(sibling_id)[0].error


def test_process_is_not_killed_while_it_starts_many_stops(sqlite_project):
    sqlite_project.write_module("""
        import threading

        start_thread = threading.Thread.start

        def start_slowly(thread):  # As on a saturated CPU.
            start_thread(thread)
            if thread.name.removeprefix("taskqueue-stop-").isdigit():
                time.sleep(0.3)

        threading.Thread.start = start_slowly
    """)
    project = sqlite_project
    sibling_id = project.add_job(gate="go")
    ids = project.add_jobs(16, {"timeout": 0.5, "backoff": 600}, gate="never")
    worker = project.start_entry_point("process", concurrency=17)
    project.wait_until(lambda: len(project.get_events("interrupted")) == len(ids), "the interrupts")
    project.open_gate("go")
    worker.wait()
    assert sorted(project.get_started_ids()) == [sibling_id, *ids]


def test_writes_after_a_timeout_are_refused(project):
    project.write_module("""
        from taskqueue import TaskContextError

        @queue.handler(timeout=0.3, max_retries=0)
        def write_late(payload):
            task = current_task()
            try:
                wait_for_gate("never")
            except TaskInterrupted:
                pass
            with sa.create_engine(queue._runtime.store.dialect.url).begin() as connection:
                for write in (
                    lambda: queue.add_task("job"),
                    lambda: queue.add_task("job", connection=connection),
                    lambda: task.add_task("job"),
                    lambda: task.connection,
                    lambda: task.mark_completed(connection),
                ):
                    try:
                        write()
                    except TaskContextError:
                        record_event("refused")
            return "too late"
    """)
    task_id = project.queue.add_task("write_late")
    project.start_entry_point("library").wait()
    assert len(project.get_events("refused")) == 5
    assert project.execute_sql("SELECT id, status FROM tasks") == [(task_id, "failed")]


def test_interrupt_is_never_raised_inside_the_library(sqlite_project):
    sqlite_project.write_module("""
        import contextlib
        import traceback

        @queue.handler(timeout=0.05, max_retries=0)
        def call_library(payload):
            try:
                while True:
                    queue.get_task(1)
                    current_task().set_progress(1)
                    time.sleep(0.001)
            except TaskInterrupted as error:
                record_event("interrupted", depth=len(traceback.extract_tb(error.__traceback__)))
                raise
    """)
    ids = [sqlite_project.queue.add_task("call_library") for _ in range(24)]
    sqlite_project.start_entry_point("library", concurrency=4).wait()
    assert sqlite_project.get_states(ids) == {("failed", 1)}
    # A depth of 2 is the first instruction of a method, before it has done anything.
    assert {event["depth"] for event in sqlite_project.get_events("interrupted")} <= {1, 2}


@pytest.mark.parametrize(
    ("name", "concurrency"), [("swallow_interrupt", 2), ("leave_executor_job", 1)]
)
def test_library_call_returns_without_a_task_that_does_not_stop(sqlite_project, name, concurrency):
    project = sqlite_project
    project.write_module(
        STUBBORN_HANDLERS
        + f"""
    import sys

    if sys.argv[0] == "-c":
        for _ in range(2):
            queue.process_pending_tasks(limit=None, concurrency={concurrency})
        record_event("returned")
        wait_for_gate("exit")
    """
    )
    stuck_id = project.queue.add_task(name, lock_key="k", **SHORT_TIMEOUT)
    blocked_id, other_id = project.add_job({"lock_key": "k"}), project.add_job()
    worker = project.start_entry_point("library")
    project.wait_until(lambda: project.get_events("returned"), "both calls to return")
    assert [project.get_state(task_id)[0] for task_id in (stuck_id, blocked_id, other_id)] == [
        "running",
        "pending",
        "completed",
    ]
    project.open_gate("release")
    project.wait_for_status("failed", stuck_id)
    # The lock key is released with the lease, after the outcome.
    project.wait_until(
        lambda: not project.execute_sql("SELECT 1 FROM tasks_leases"), "the lease to be released"
    )
    project.open_gate("exit")
    assert f"Task {stuck_id} has not stopped" in worker.wait()
    assert project.get_state(blocked_id) == ("completed", 1)


def test_shutdown_interrupts_tasks_before_it_kills(sqlite_project):
    project = sqlite_project
    ids = [project.queue.add_task(name, {"gate": "never"}) for name in ("job", "async_job")]
    worker = project.start_worker("--concurrency", 2, "--grace", 0.1)
    for task_id in ids:
        project.wait_until_started(task_id)
    worker.stop()
    assert sorted(event["id"] for event in project.get_events("interrupted")) == ids
    assert project.get_states(ids) == {("pending", 0)}


@pytest.mark.only("sqlite")
def test_processes_are_killed_if_an_async_handler_returns_during_its_stop(queue, monkeypatch):
    is_stopping, processes = threading.Event(), []
    cancel_async_task = AttemptStopper._cancel_async_task

    def cancel_after_return(stopper, attempt, *arguments):
        is_stopping.set()
        wait_until(lambda: attempt.has_handler_ended)
        cancel_async_task(stopper, attempt, *arguments)

    async def start_process(name, payload):
        processes.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(20)"]))
        while not is_stopping.is_set():
            await asyncio.sleep(0.01)

    monkeypatch.setattr(AttemptStopper, "_cancel_async_task", cancel_after_return)
    queue.add_task("job", **SHORT_TIMEOUT)
    assert queue.process_pending_tasks(start_process).failed == 1
    assert processes[0].wait() != 0


@pytest.mark.only("sqlite")
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pthread_kill")
def test_sleep_ends_if_the_first_wake_signal_arrives_before_it(queue, monkeypatch):
    send_signal, has_ended = signal.pthread_kill, threading.Event()

    def sleep_until_interrupted(name, payload):
        try:
            time.sleep(20)
        finally:
            has_ended.set()

    def drop_signal(*arguments):
        monkeypatch.setattr(signal, "pthread_kill", send_signal)

    monkeypatch.setattr(signal, "pthread_kill", drop_signal)
    queue.add_task("job", **SHORT_TIMEOUT)
    started_at = time.monotonic()
    queue.process_pending_tasks(sleep_until_interrupted)
    assert has_ended.wait(10) and time.monotonic() < started_at + 20
