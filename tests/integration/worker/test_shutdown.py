"""Graceful shutdown: no new task starts, and no task is lost."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.project import is_alive

# Ignores SIGINT and SIGQUIT, as a shell script does for a command that it starts with `&`.
BACKGROUND_JOB_PREFIX = ["sh", "-c", 'trap "" INT QUIT; exec "$@"', "sh"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT])
def test_shutdown_releases_unfinished_tasks_without_counting_attempts(
    sqlite_project, signal_number
):
    earlier_ids, running_id, later_ids = (
        sqlite_project.add_jobs(30),
        sqlite_project.add_job(gate="never"),
        sqlite_project.add_jobs(100),
    )
    worker = sqlite_project.start_worker("--grace", 0.3, prefix=BACKGROUND_JOB_PREFIX)
    pid = sqlite_project.wait_until_started(running_id)
    worker.stop(signal_number)
    assert not is_alive(pid)
    assert sqlite_project.get_started_ids() == [*earlier_ids, running_id]
    assert sqlite_project.get_states(earlier_ids) == {("completed", 1)}
    assert sqlite_project.get_states([running_id, *later_ids]) == {("pending", 0)}


def test_shutdown_rolls_back_and_releases_lock_keys_and_leases(project):
    stopped_id = project.add_job({"lock_key": "k"}, write=1, gate="go", spawn=[False, True])
    worker = project.start_worker("--grace", 0)
    project.wait_until_started(stopped_id)
    worker.stop()
    project.wait_for_exit(*(event["pid"] for event in project.get_events("spawned")))
    assert (project.get_state(stopped_id), project.get_ledger_entries()) == (("pending", 0), [])
    assert project.execute_sql("SELECT * FROM tasks_leases") == []
    assert project.queue.process_pending_tasks(lambda name, payload: None).completed == 1


@pytest.mark.parametrize("command", ["work", "process"])
def test_running_tasks_finish_when_every_process_is_signalled(sqlite_project, command):
    running_ids, pending_ids = sqlite_project.add_jobs(2, gate="go"), sqlite_project.add_jobs(5)
    worker = sqlite_project.start_command(command, "--concurrency", 2, "--grace", 60)
    for task_id in running_ids:
        sqlite_project.wait_until_started(task_id)
    worker.signal_process_tree(signal.SIGTERM)
    sqlite_project.open_gate("go")
    assert worker.wait() == ""
    assert sqlite_project.get_states(running_ids) == {("completed", 1)}
    assert sqlite_project.get_states(pending_ids) == {("pending", 0)}


def test_second_signal_ends_grace_period(sqlite_project):
    task_id = sqlite_project.add_job(gate="never")
    worker = sqlite_project.start_worker("--grace", 600)
    sqlite_project.wait_until_started(task_id)
    worker.process.send_signal(signal.SIGTERM)
    worker.stop(signal.SIGINT)
    assert sqlite_project.get_state(task_id) == ("pending", 0)


def test_shutdown_does_not_repeat_task_without_retries(sqlite_project):
    task_id = sqlite_project.add_job({"max_retries": 0}, gate="never")
    worker = sqlite_project.start_worker("--grace", 0)
    sqlite_project.wait_until_started(task_id)
    worker.stop()
    sqlite_project.run_process_command()
    assert sqlite_project.get_started_ids() == [task_id]
    assert sqlite_project.get_state(task_id) == ("failed", 1)
    assert len(sqlite_project.get_events("failure")) == 1


def test_shutdown_during_child_import_starts_no_task(sqlite_project):
    sqlite_project.write_module("""
        if (HERE / "loaded").exists():
            record_event("loading")
            wait_for_gate("never")
        (HERE / "loaded").touch()
    """)
    task_id = sqlite_project.add_job()
    worker = sqlite_project.start_worker("--grace", 0.2)
    [loading_event] = sqlite_project.wait_until(
        lambda: sqlite_project.get_events("loading"), "the child to load"
    )
    worker.stop()
    assert not is_alive(loading_event["pid"])
    assert sqlite_project.get_state(task_id) == ("pending", 0)


def test_leaked_handler_thread_does_not_prevent_exit(sqlite_project):
    sqlite_project.write_module("""
        import threading

        @queue.handler
        def leak_thread(payload):
            threading.Thread(target=wait_for_gate, args=("never",), daemon=False).start()
    """)
    task_id = sqlite_project.queue.add_task("leak_thread")
    sqlite_project.run_process_command("--grace", 0.2)
    assert sqlite_project.get_state(task_id) == ("completed", 1)


@pytest.fixture
def pid_namespace_prefix():
    if not shutil.which("unshare"):
        pytest.skip("This system has no `unshare`.")
    user_options = ["--user", "--map-root-user"] if os.geteuid() else []
    command = ["unshare", *user_options, "--pid", "--fork", "--mount-proc"]
    if (probe := subprocess.run([*command, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"This system forbids a PID namespace: {probe.stderr}")
    return command


def test_supervisor_as_pid_1_reaps_orphans_and_exits_on_sigterm(
    sqlite_project, pid_namespace_prefix
):
    sqlite_project.write_module("""
        @queue.handler
        def orphan(payload):
            subprocess.run("sleep 0.1 & sleep 0.1 &", shell=True)
            return os.getppid()
    """)
    orphan_id = sqlite_project.queue.add_task("orphan")
    stuck_id = sqlite_project.add_job(
        {"timeout": 0.5, "max_retries": 0}, gate="never", spawn=[False, True]
    )
    running_id = sqlite_project.add_job(gate="never")
    worker = sqlite_project.start_worker("--grace", 0.3, prefix=pid_namespace_prefix)
    sqlite_project.wait_until_started(running_id)
    assert sqlite_project.queue.get_task(orphan_id).result == 1
    [supervisor] = psutil.Process(worker.pid).children()
    sqlite_project.wait_until(
        lambda: len(supervisor.children()) == 2, "only a child and its watchdog to remain"
    )
    supervisor.terminate()
    worker.wait()
    assert (sqlite_project.get_state(stuck_id), sqlite_project.get_state(running_id)) == (
        ("failed", 1),
        ("pending", 0),
    )


@pytest.mark.parametrize("is_pid_1", [False, True])
def test_signal_during_supervisor_import_is_not_lost(sqlite_project, request, is_pid_1):
    sqlite_project.write_module("wait_for_gate('go')")
    task_id = sqlite_project.add_job()
    worker = sqlite_project.start_worker(
        prefix=request.getfixturevalue("pid_namespace_prefix") if is_pid_1 else ()
    )
    sqlite_project.wait_until(lambda: sqlite_project.get_events("import"), "the module to load")
    worker.get_process_tree()[is_pid_1].terminate()
    sqlite_project.open_gate("go")
    sqlite_project.wait_until(
        lambda: not worker.is_running or sqlite_project.get_started_ids(),
        "the worker to exit or start a task",
    )
    assert sqlite_project.get_started_ids() == []
    assert sqlite_project.get_state(task_id) == ("pending", 0)
    worker.wait()
