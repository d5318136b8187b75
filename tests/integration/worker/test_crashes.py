"""Recovery from killed and suspended processes, and lease renewal."""

import os
import signal
import time

import pytest

from taskqueue import LockGuard

LEASE_SECONDS = 2


def test_task_that_kills_its_process_uses_only_its_own_attempts(project):
    sibling_ids = project.add_jobs(2, gate="go")
    crashing_id = project.add_job({"max_retries": 1}, gate="kill", crash=True)
    worker = project.start_worker("--concurrency", 3)
    for task_id in (*sibling_ids, crashing_id):
        project.wait_until_started(task_id)
    project.open_gate("kill")
    project.wait_for_exit(project.wait_until_started(crashing_id))
    project.open_gate("go")
    project.wait_for_status("failed", crashing_id)
    project.wait_for_status("completed", *sibling_ids)
    assert "SIGKILL" in worker.stop()
    assert project.get_states(sibling_ids) == {("completed", 1)}
    assert project.get_state(crashing_id) == ("failed", 2)
    assert project.get_started_ids().count(crashing_id) == 3  # The first crash is not counted.
    assert "SIGKILL" in project.queue.get_task(crashing_id).error
    [failure] = project.get_events("failure")
    assert (failure["id"], failure["status"]) == (crashing_id, "failed")


def test_tasks_of_dead_child_are_requeued_before_lease_expires(sqlite_project):
    sqlite_project.write_module(lease=3600)
    completed_ids, task_id = (
        sqlite_project.add_jobs(30),
        sqlite_project.add_job(write=1, gate="go", spawn=[False]),
    )
    worker = sqlite_project.start_command("process")
    os.kill(sqlite_project.wait_until_started(task_id), signal.SIGKILL)
    sqlite_project.wait_for_exit(sqlite_project.get_events("spawned")[0]["pid"])
    sqlite_project.open_gate("go")
    assert "SIGKILL" in worker.wait()
    assert sqlite_project.get_states([*completed_ids, task_id]) == {("completed", 1)}
    assert sqlite_project.get_started_ids() == [*completed_ids, task_id, task_id]
    assert sqlite_project.get_ledger_entries() == [task_id]


def test_a_handler_that_exits_with_code_0_has_not_completed(sqlite_project):
    sqlite_project.write_module(
        "queue.handler('exit_process', max_retries=0)(lambda payload: os._exit(0))"
    )
    task_id = sqlite_project.queue.add_task("exit_process")
    sqlite_project.run_process_command()
    assert sqlite_project.get_state(task_id) == ("failed", 1)
    assert "exited with code 0" in sqlite_project.queue.get_task(task_id).error


@pytest.mark.parametrize(("wait_mode", "detached"), [("sleep", True), ("c_call", False)])
def test_descendants_exit_when_supervisor_is_killed(sqlite_project, wait_mode, detached):
    task_id = sqlite_project.add_job(gate="never", wait_mode=wait_mode, spawn=[False, detached])
    worker = sqlite_project.start_worker("--processes", 2)
    sqlite_project.wait_until_started(task_id)
    pids = [process.pid for process in worker.get_process_tree()]
    assert sqlite_project.get_events("spawned")[0]["pid"] in pids
    worker.process.kill()
    sqlite_project.wait_for_exit(*pids)


def test_a_child_inherits_no_lock(sqlite_project):
    task_id = sqlite_project.add_job(gate="never", spawn=[True])
    lock = LockGuard(sqlite_project.directory / "lock")
    worker = sqlite_project.start_worker("--lock", lock.path)
    sqlite_project.wait_until_started(task_id)
    assert not lock.acquire()
    for process in worker.get_process_tree()[1:]:
        assert str(lock.path) not in [file.path for file in process.open_files()]
    worker.process.kill()
    worker.wait(-signal.SIGKILL)
    assert lock.acquire()
    lock.release()


def test_process_command_recovers_killed_worker_and_releases_lock_key(project):
    project.write_module(lease=LEASE_SECONDS)
    holder_id = project.add_job({"lock_key": "k"}, write=1, gate="go")
    blocked_id = project.add_job({"lock_key": "k"}, write=1)
    worker = project.start_worker()
    pid = project.wait_until_started(holder_id)
    worker.process.kill()
    project.wait_for_exit(pid)
    project.open_gate("go")
    time.sleep(LEASE_SECONDS)
    assert "stopped responding" in project.run_process_command()
    assert project.get_states([holder_id, blocked_id]) == {("completed", 1)}
    assert project.get_ledger_entries() == [holder_id, blocked_id]
    # The expired lease doesn't show whether its task had started, so no failed run is recorded.
    [statistics] = project.queue.admin.get_statistics().handlers
    assert (statistics.run_count, statistics.failed_count) == (2, 0)


def assert_long_tasks_start_once(project, wait_modes):
    project.write_module(lease=LEASE_SECONDS)
    ids = [project.add_job(gate="go", wait_mode=wait_mode) for wait_mode in wait_modes]
    workers = [project.start_worker("--processes", len(wait_modes) - 1), project.start_worker()]
    for task_id in ids:
        project.wait_until_started(task_id)
    time.sleep(2 * LEASE_SECONDS)
    project.open_gate("go")
    project.wait_for_status("completed", *ids)
    assert [worker.stop() for worker in workers] == ["", ""]
    assert sorted(project.get_started_ids()) == ids


@pytest.mark.only("postgresql", "mysql")
def test_task_longer_than_lease_starts_once(project):
    assert_long_tasks_start_once(project, ["sleep", "c_call"])


def test_busy_loop_longer_than_lease_starts_once(sqlite_project):
    assert_long_tasks_start_once(sqlite_project, ["sleep", "c_call", "loop"])


def test_worker_suspended_past_lease_writes_nothing_after_resuming(project):
    project.write_module(
        """
        @queue.handler
        def write_and_return_pid(payload):
            job({"gate": "go"})
            current_task().connection.execute(sa.text("INSERT INTO ledger VALUES (0)"))
            return os.getpid()
        """,
        lease=LEASE_SECONDS,
    )
    earlier_ids, slow_id = project.add_jobs(30), project.queue.add_task("write_and_return_pid")
    later_ids = project.add_jobs(30)
    suspended_worker = project.start_worker()
    suspended_pid = project.wait_until_started(slow_id)
    project.wait_for_status("completed", *earlier_ids)
    project.suspend_worker(suspended_worker)
    project.open_gate("go")
    successor = project.start_worker()
    project.wait_for_status("completed", slow_id, *later_ids)
    successor.stop()
    completed_task = project.queue.get_task(slow_id)
    suspended_worker.signal_process_tree(signal.SIGCONT)
    project.wait_for_status("completed", new_id := project.add_job())
    suspended_worker.stop()
    assert project.queue.get_task(slow_id) == completed_task
    assert completed_task.result != suspended_pid
    assert project.get_ledger_entries() == [0]
    assert sorted(project.get_started_ids()) == [*earlier_ids, slow_id, slow_id, *later_ids, new_id]


@pytest.mark.parametrize(
    "step",
    [
        "claim_loop.Runner._run_iteration",
        "stop_monitor.StopMonitor._stop_attempts",
        "lease_renewal.LeaseRenewer.renew_if_due",
        "recovery.Recovery._check_leases",
    ],
)
def test_a_persistent_error_in_a_loop_ends_the_worker_loudly(sqlite_project, step):
    sqlite_project.write_module(
        f"""
        from taskqueue._worker.runner import claim_loop
        from taskqueue._worker.maintenance import lease_renewal
        from taskqueue._worker.maintenance import recovery
        from taskqueue._worker.runner import stop_monitor

        def break_later(self, *arguments, real={step}):
            if (HERE / "break").exists():
                raise ZeroDivisionError("unforeseen")
            return real(self, *arguments)

        {step} = break_later
        """,
        lease=LEASE_SECONDS,
    )
    worker = sqlite_project.start_worker("--grace", 1)
    sqlite_project.wait_for_status("completed", sqlite_project.add_job())
    sqlite_project.open_gate("break")
    assert "unforeseen" in worker.wait(1)


def test_a_process_that_a_handler_forks_runs_no_tasks(sqlite_project):
    sqlite_project.write_module("""
        @queue.handler
        def fork_child(payload):
            if pid := os.fork():
                os.waitpid(pid, 0)
            elif payload["exits"]:
                raise SystemExit(0)
    """)
    ids = [
        sqlite_project.queue.add_task("fork_child", {"exits": exits}, timeout=3)
        for exits in (True, False)
    ]
    job_ids = sqlite_project.add_jobs(5)
    sqlite_project.run_process_command("--max-time", 10)
    assert sqlite_project.get_started_ids() == job_ids
    assert {event["pid"] for event in sqlite_project.get_events("start")} <= {
        event["pid"] for event in sqlite_project.get_events("import")
    }
    assert sqlite_project.get_states([*ids, *job_ids]) == {("completed", 1)}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_handler_can_use_a_process_pool(sqlite_project, method):
    sqlite_project.write_module(f"""
        import multiprocessing

        @queue.handler(max_retries=0, timeout=30)
        def fan_out(payload):
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                return pool.map(abs, [-1, -2])
    """)
    task_id = sqlite_project.queue.add_task("fan_out")
    assert sqlite_project.run_process_command() == ""
    assert sqlite_project.queue.get_task(task_id).result == [1, 2]


@pytest.mark.parametrize("error", ["SystemExit(0)", "KeyboardInterrupt"])
def test_base_exception_in_handler_or_hook_does_not_stop_worker(sqlite_project, error):
    sqlite_project.write_module(f"""
        def exit_process(*_):
            raise {error}

        queue.handler(max_retries=0, on_failure=exit_process)(exit_process)
    """)
    exiting_id, next_id = sqlite_project.queue.add_task("exit_process"), sqlite_project.add_job()
    sqlite_project.run_process_command()
    assert (sqlite_project.get_state(exiting_id), sqlite_project.get_state(next_id)) == (
        ("failed", 1),
        ("completed", 1),
    )
    assert len(sqlite_project.get_events("failure")) == 1


def test_corrupt_payload_fails_only_its_task_and_calls_failure_hook(sqlite_project):
    corrupt_id, next_id = sqlite_project.add_job(), sqlite_project.add_job()
    sqlite_project.execute_sql(f"UPDATE tasks SET payload = 'not json' WHERE id = {corrupt_id}")
    sqlite_project.run_process_command()
    assert sqlite_project.get_states([corrupt_id, next_id]) == {("failed", 1), ("completed", 1)}
    assert [event["id"] for event in sqlite_project.get_events("failure")] == [corrupt_id]
