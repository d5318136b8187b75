"""`work --reload`, and a debugger under `process --in-process`."""

import os
import pty
import signal
import sys
import time

import pytest
from click.testing import CliRunner

from taskqueue._cli import cli
from tests.support.project import Project

VERSION_HANDLER = """
    @queue.handler
    def get_version(payload):
        return {}
"""
LEASE_SECONDS = 1


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project


def test_reload_survives_errors_and_finishes_running_tasks(project):
    def get_result(task_id):
        project.wait_for_status("completed", task_id)
        return project.queue.get_task(task_id).result

    project.write_module(VERSION_HANDLER.format(1))
    worker = project.start_worker("--reload", "--grace", "60s")
    assert get_result(project.queue.add_task("get_version")) == 1
    running_id = project.add_job(gate="first")
    project.wait_until_started(running_id)
    assert worker.output == ""

    project.write_module("def broken(")
    project.wait_until(lambda: "Restarting" in worker.output, "the restart")
    project.open_gate("first")
    project.wait_until(lambda: "Waiting for a change" in worker.output, "the import to fail")
    assert "SyntaxError" in worker.output
    assert project.get_state(running_id) == ("completed", 1)

    project.write_module(VERSION_HANDLER.format(2))
    assert get_result(project.queue.add_task("get_version")) == 2
    last_id = project.add_job(seconds=0.3)
    project.wait_until_started(last_id)
    pids = [process.pid for process in worker.get_process_tree()]
    os.killpg(worker.pid, signal.SIGINT)
    worker.wait()
    project.wait_for_exit(*pids)
    assert project.get_state(last_id) == ("completed", 1)
    assert project.get_started_ids() == [running_id, last_id]


def test_worker_of_another_entry_point_ends_with_a_killed_reloader(project):
    script = project.directory / "manage.py"
    script.write_text("from taskqueue._cli import cli\ncli(['work', '-m', 'tasks', '--reload'])")
    worker = project.start_process([sys.executable, script])
    project.wait_for_status("completed", project.add_job())
    pids = [process.pid for process in worker.get_process_tree()]
    worker.process.kill()
    project.wait_for_exit(*pids)


def test_invalid_use_is_reported(monkeypatch):
    result = CliRunner().invoke(cli, ["process", "-m", "tasks", "--in-process"])
    assert "Select it with --id" in result.output
    monkeypatch.setitem(sys.modules, "watchfiles", None)
    result = CliRunner().invoke(cli, ["work", "-m", "tasks", "--reload"])
    assert "pip install '.[reload]'" in result.output


def run_debugger(project, handler_name, pause_seconds):
    project.write_module(
        """
        @queue.handler(timeout=0.1)
        def blocking(payload):
            current_task().connection.execute(sa.text("INSERT INTO ledger VALUES (1)"))
            breakpoint()
            return payload

        @queue.handler(timeout=0.1)
        async def asynchronous(payload):
            breakpoint()
            return payload
        """,
        lease=LEASE_SECONDS,
    )
    task_id = project.queue.add_task(handler_name)
    controller, terminal = pty.openpty()
    try:
        worker = project.start_command("process", "--id", task_id, "--in-process", stdin=terminal)
        project.wait_until(lambda: "(Pdb)" in worker.output, "the prompt")
        time.sleep(pause_seconds)
        os.write(controller, b"payload['answer'] = 42\ncontinue\n")
        worker.wait()
    finally:
        os.close(controller)
        os.close(terminal)
    assert project.get_state(task_id) == ("completed", 1)
    assert project.queue.get_task(task_id).result == {"answer": 42}


def test_debugger_outlasts_the_timeout_and_the_lease(tmp_path, url):
    with Project(tmp_path, url) as project:
        run_debugger(project, "blocking", 2.5 * LEASE_SECONDS)
        assert project.get_ledger_entries() == [1]


def test_debugger_in_an_async_handler(project):
    run_debugger(project, "asynchronous", 0.3)
