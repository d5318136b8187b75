from types import SimpleNamespace

import click
import pytest

from taskqueue import NewTask
from taskqueue._cli import actions
from taskqueue._runtime import get_runtime
from tests.integration.admin.commands import create_command_runner, sqlite_queue  # noqa: F401
from tests.integration.admin.support import (
    add_finished_task,
    get_ids,
    get_time_ago,
    keep_task_running,
    update_tasks,
)
from tests.support.queue_helpers import HOUR, drain
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

MODULE = """
import time
from taskqueue import TaskQueue, current_task

queue = TaskQueue(lease=4)

@queue.handler
def endless(payload):
    current_task().set_progress(1)
    time.sleep(600)
"""


def get_statuses(queue):
    return [task.status for task in reversed(queue.admin.find())]


def test_ids_need_no_confirmation(run, queue):
    first, second = add_finished_task(queue, "failed"), add_finished_task(queue, "completed")
    assert run("retry", first, second, first).output == "Retried 2 tasks.\n"
    assert "due or running already" in run("retry", first).stderr
    assert run("cancel", first).output == "Cancelled 1 task.\n"
    assert run("delete", second, TASKQUEUE_TYPE="email").output == "Deleted 1 task.\n"
    assert get_statuses(queue) == ["cancelled"]


def test_one_invalid_id_changes_nothing(run, queue):
    completed_id, running_id, pending_id = (
        add_finished_task(queue, "completed"),
        queue.add_task("a"),
        queue.add_task("b"),
    )
    with keep_task_running(queue):
        assert "has no task 99" in run.get_error_line("delete", completed_id, 99, exits=1)
        assert "is running. Cancel it first." in run.get_error_line(
            "delete", completed_id, running_id, exits=1
        )
        assert "is running" in run.get_error_line("retry", completed_id, running_id, exits=1)
        assert "has already finished" in run.get_error_line(
            "cancel", pending_id, completed_id, exits=1
        )
        assert get_statuses(queue) == ["completed", "running", "pending"]
        deleted = run("delete", "--all", "--yes")
        assert (deleted.stdout, get_statuses(queue)) == ("Deleted 2 tasks.\n", ["running"])
        assert "cancel them first" in deleted.stderr


@pytest.mark.parametrize("command", ["retry", "cancel", "delete"])
def test_bulk_action_requires_an_explicit_filter_and_confirmation(run, queue, command):
    add_finished_task(queue, "failed")
    queue.add_task("job")
    assert "--all" in run.get_error_line(command, "--yes", exits=2)
    assert "--all" in run.get_error_line(command, "--yes", exits=2, TASKQUEUE_TYPE="default")
    assert "--all" in run.get_error_line(command, "--yes", exits=2, TASKQUEUE_ALL="1")
    assert "isn't empty" in run.get_error_line(command, "--yes", "--type=", exits=2)
    assert "not both" in run.get_error_line(command, 1, "--name=job", exits=2)
    assert "add --yes" in run.get_error_line(command, "--name=job", exits=2)
    assert "0 tasks" in run(command, "--name=other").stdout
    assert get_statuses(queue) == ["failed", "pending"]
    run(command, "--name=job", "--yes")
    expected_statuses = {
        "retry": ["pending", "pending"],
        "cancel": ["failed", "cancelled"],
        "delete": [],
    }
    assert get_statuses(queue) == expected_statuses[command]


def test_terminal_prompts_with_the_match_count(run, queue):
    add_finished_task(queue, "completed")
    queue.add_tasks(NewTask("job") for _ in range(2))
    assert "Cancel 2 tasks of app 'default'? [y/N]" in run.run_on_terminal(
        "cancel", "--all", typed="\n"
    )
    assert get_statuses(queue) == ["completed", "pending", "pending"]
    assert "Cancelled 2 tasks." in run.run_on_terminal("cancel", "--all", typed="y\n")


def test_task_that_matches_after_the_prompt_is_not_deleted(run, queue, monkeypatch):
    later_id = add_finished_task(queue, "failed", "later")
    queue.add_task("counted")
    monkeypatch.setattr(actions, "sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    monkeypatch.setattr(click, "confirm", lambda *_, **__: queue.admin.retry(later_id))
    assert run("delete", "--status=pending").stdout == "Deleted 1 task.\n"
    assert [task.name for task in queue.admin.find()] == ["later"]


def test_failure_group_is_listed_and_retried(run, queue):
    assert run("failures").stderr == "No failed tasks.\n"
    add_finished_task(queue, "failed")
    result = run("failures", "--since=1h")
    assert "job\tFail\t1\t" in result.stdout and result.stdout.endswith("\t1\tFail: no good\n")
    assert '"exception": "Fail"' in run("failures", "--json").stdout
    options = result.stderr.partition("`retry`: ")[2].split()
    assert run("retry", *options, "--yes").stdout == "Retried 1 task.\n"


def test_cancel_stops_a_task_under_process(run, queue, tmp_path):
    (tmp_path / "jobs.py").write_text(MODULE)
    task_id = queue.add_task("endless")
    with run.start_process("process", "-m", tmp_path / "jobs.py", "--grace=0") as process:
        wait_until(lambda: queue.get_task(task_id).progress)
        run("cancel", task_id)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert get_statuses(queue) == ["cancelled"]
    assert [attempt.outcome for attempt in queue.admin.history(task_id)] == ["cancelled"]


def test_prune_and_keep(run, queue, tmp_path):
    *old, recent = (
        add_finished_task(queue, status) for status in ("failed", "completed", "completed")
    )
    update_tasks(queue, old, finished_at=get_time_ago(48 * HOUR))
    assert "has no unit" in run.get_error_line("prune", "--older-than=30", exits=2)
    assert "--older-than" in run.get_error_line("prune", exits=2)
    assert "not one of" in run.get_error_line(
        "prune", "--older-than=1d", "--status=pending", exits=2
    )
    assert run("prune", "--older-than=1d", "--status=failed").output == "Deleted 1 task.\n"
    (tmp_path / "jobs.py").write_text(MODULE)
    for options, remaining_ids in (([], [recent, old[1]]), (["--keep=1d"], [recent])):
        with run.start_process("process", "-m", tmp_path / "jobs.py", *options) as process:
            assert process.wait(TIMEOUT_SECONDS) == 0
        assert get_ids(queue.admin.find()) == remaining_ids


def test_pause_and_resume(run, queue):
    queue.add_task("job", type="email")
    assert run("pause", "email").output == "Paused type 'email'.\n"
    assert drain(queue) == []
    assert "misspelt" in run("pause", "emial").stderr
    assert "not paused. Paused: 'email', 'emial'." in run("resume", "Email").output
    assert run("resume", "email").output == "Resumed type 'email'.\n"
    assert drain(queue) == ["job"]


def test_worker_variables_do_not_apply_to_added_tasks(run, queue):
    run("add", "job", TASKQUEUE_TYPE="sms", TASKQUEUE_TIMEOUT="1")
    run("add", "job", TASKQUEUE_TASK_TYPE="sms", TASKQUEUE_TASK_TIMEOUT="1")
    c = get_runtime(queue).store.tasks.c
    query = (
        get_runtime(queue)
        .store.tasks.select()
        .with_only_columns(c.payload_type, c.options)
        .order_by(c.id)
    )
    stored = get_runtime(queue).store.read(lambda executor: executor.fetch_all(query))
    assert stored == [("default", None), ("sms", '{"timeout":1.0}')]
