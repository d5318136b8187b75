"""A timeout stops any handler, and uses no attempt of another task."""

import pytest

from tests.support.project import is_alive

SHORT_TIMEOUT_OPTIONS = {"timeout": 0.3, "max_retries": 0}


def test_timeout_stops_sleeping_busy_native_and_async_handlers(sqlite_project):
    ids = [
        sqlite_project.add_job(SHORT_TIMEOUT_OPTIONS, gate="never", wait_mode=wait_mode)
        for wait_mode in ("sleep", "loop", "c_call")
    ]
    ids.append(
        sqlite_project.queue.add_task("async_job", {"gate": "never"}, **SHORT_TIMEOUT_OPTIONS)
    )
    next_id = sqlite_project.add_job()
    output = sqlite_project.run_process_command()
    assert sqlite_project.get_started_ids() == [*ids, next_id]
    assert sqlite_project.get_states(ids) == {("failed", 1)}
    assert sqlite_project.get_state(next_id) == ("completed", 1)
    for task_id in ids:
        assert "timeout=0.3" in sqlite_project.queue.get_task(task_id).error
        [failure] = sqlite_project.get_events("failure", id=task_id)
        assert failure["status"] == "failed"
        assert "timeout=0.3" in failure["error"]
    assert "timeout=0.3" in output


def test_timeout_rolls_back_counts_attempt_and_releases_lock_key(project):
    stuck_id = project.add_job(
        {"timeout": 1, "max_retries": 1, "lock_key": "k"}, write=1, gate="never"
    )
    next_id = project.add_job({"lock_key": "k"}, write=1)
    project.run_process_command()
    assert [event["attempt"] for event in project.get_events("start", id=stuck_id)] == [1, 2]
    assert project.get_state(stuck_id) == ("failed", 2)
    assert project.get_ledger_entries() == [next_id]
    assert len(project.get_events("failure")) == 1


def test_a_timed_out_task_waits_for_its_backoff(sqlite_project):
    task_id = sqlite_project.add_job({"timeout": 0.3, "backoff": 600}, gate="never")
    sqlite_project.run_process_command()
    assert sqlite_project.get_state(task_id) == ("pending", 1)
    assert sqlite_project.get_started_ids() == [task_id]
    assert sqlite_project.queue.get_pending_tasks() == []
    assert sqlite_project.get_events("failure") == []


def test_ten_timed_out_handlers_leave_no_process(sqlite_project):
    ids = sqlite_project.add_jobs(
        10, {"timeout": 2, "max_retries": 0}, gate="never", spawn=[False, True]
    )
    worker = sqlite_project.start_worker("--concurrency", 10)
    sqlite_project.wait_for_status("failed", *ids)
    assert sorted(sqlite_project.get_started_ids()) == ids
    assert all("timeout=2" in sqlite_project.queue.get_task(task_id).error for task_id in ids)
    spawned_pids = [event["pid"] for event in sqlite_project.get_events("spawned")]
    assert len(spawned_pids) == 20
    sqlite_project.wait_for_exit(*spawned_pids)
    worker.stop()


def test_sibling_blocked_by_gil_does_not_time_out(sqlite_project):
    sqlite_project.write_module("""
        @queue.handler(timeout=1, max_retries=0)
        def hold_gil(payload):
            wait_for_gate("sibling_started")
            record_event("holding_gil")
            wait_for_gate("never", "c_call")

        @queue.handler(timeout=3, backoff=600)
        def sibling(payload):
            if not (HERE / "sibling_started").exists():
                (HERE / "sibling_started").touch()
                time.sleep(0.5)
    """)
    blocker_id, sibling_id = (
        sqlite_project.queue.add_task("hold_gil"),
        sqlite_project.queue.add_task("sibling"),
    )
    sqlite_project.run_process_command("--concurrency", 2, "--grace", 4)
    assert sqlite_project.get_events("holding_gil")
    assert sqlite_project.get_state(blocker_id) == ("failed", 1)
    assert sqlite_project.get_state(sibling_id) == ("completed", 1)


@pytest.mark.parametrize("wait_mode", ["sleep", "c_call"])
def test_slow_task_does_not_block_rest_of_batch(sqlite_project, wait_mode):
    earlier_ids = sqlite_project.add_jobs(60)
    slow_id = sqlite_project.add_job(gate="go", wait_mode=wait_mode)
    later_ids = sqlite_project.add_jobs(60)
    first_worker = sqlite_project.start_worker()
    pid = sqlite_project.wait_until_started(slow_id)
    sqlite_project.wait_for_status("completed", *earlier_ids)
    sqlite_project.wait_for_status("pending", *later_ids)
    sqlite_project.run_process_command()
    assert sqlite_project.get_states(later_ids) == {("completed", 1)}
    assert is_alive(pid)
    sqlite_project.open_gate("go")
    sqlite_project.wait_for_status("completed", slow_id)
    first_worker.stop()
    assert sorted(sqlite_project.get_started_ids()) == [*earlier_ids, slow_id, *later_ids]


def test_timeout_stops_blocked_failure_hook(sqlite_project):
    sqlite_project.write_module("queue.on_failure(lambda task, error: wait_for_gate('never'))")
    failing_id = sqlite_project.add_job({"timeout": 1, "max_retries": 0}, error="boom")
    next_id = sqlite_project.add_job()
    sqlite_project.run_process_command()
    assert sqlite_project.get_state(failing_id) == ("failed", 1)
    assert "boom" in sqlite_project.queue.get_task(failing_id).error
    assert sqlite_project.get_state(next_id) == ("completed", 1)


def test_sibling_blocked_by_open_transaction_does_not_time_out(sqlite_project):
    """On SQLite, one task's `connection` blocks every other task's `connection`."""
    sqlite_project.write_module("""
        @queue.handler(timeout=2, backoff=600)
        def sibling(payload):
            wait_for_gate("go")
            job({"write": True})
    """)
    sibling_id = sqlite_project.queue.add_task("sibling")
    blocker_id = sqlite_project.add_job({"timeout": 2, "backoff": 600}, write=1, gate="never")
    worker = sqlite_project.start_command("process", "--concurrency", 2)
    sqlite_project.wait_until_started(blocker_id)
    sqlite_project.open_gate("go")
    worker.wait()
    assert (sqlite_project.get_state(blocker_id), sqlite_project.get_state(sibling_id)) == (
        ("pending", 1),
        ("completed", 1),
    )


@pytest.mark.parametrize("wait_mode", ["sleep", "c_call"])
def test_tasks_completed_before_timeout_are_not_repeated(sqlite_project, wait_mode):
    earlier_ids = sqlite_project.add_jobs(40, result=1)
    stuck_id = sqlite_project.add_job(
        {"timeout": 2, "max_retries": 0}, gate="never", wait_mode=wait_mode
    )
    sqlite_project.run_process_command()
    assert sqlite_project.get_states(earlier_ids) == {("completed", 1)}
    assert sqlite_project.get_started_ids() == [*earlier_ids, stuck_id]


def test_a_timeout_after_mark_completed_is_only_logged(sqlite_project):
    sqlite_project.write_module("""
        @queue.handler(timeout=1)
        def complete_then_hang(payload):
            with sa.create_engine(f"sqlite:///{HERE}/tasks.db").begin() as connection:
                current_task().mark_completed(connection, "done")
            wait_for_gate("never")
    """)
    task_id = sqlite_project.queue.add_task("complete_then_hang")
    assert "stopped after mark_completed had committed" in sqlite_project.run_process_command()
    assert (sqlite_project.get_state(task_id), sqlite_project.queue.get_task(task_id).result) == (
        ("completed", 1),
        "done",
    )
