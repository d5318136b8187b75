"""Which options the environment may set, and how errors name the variable."""

import subprocess
import sys

import pytest

from taskqueue import Schedule
from tests.integration.admin.commands import CommandRunner
from tests.integration.admin.support import add_finished_task

MODULE = """\
from taskqueue import TaskQueue
queue = TaskQueue({url!r})

@queue.handler(type="email")
def mail(payload): ...
"""


@pytest.fixture
def run(url):
    return CommandRunner(url)


@pytest.fixture
def module(url, tmp_path, monkeypatch):
    path = tmp_path / "environment_jobs.py"
    path.write_text(MODULE.format(url=url))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield path
    sys.modules.pop(path.stem, None)


def test_url_that_differs_from_the_modules_is_rejected(queue, run, module):
    task_id = queue.add_task("mail")
    staging = CommandRunner("postgresql://user:s3cret@127.0.0.1:1/staging?password=s3cret")
    error = staging.get_error_line("delete", "--all", "--yes", "-m", module, exits=1)
    assert "TASKQUEUE_URL" in error
    assert "staging" in error
    assert "s3cret" not in error
    assert "TASKQUEUE_URL" in CommandRunner("s3cret").get_error_line("list", "-m", module, exits=1)
    assert "TASKQUEUE_APP" in run.get_error_line(
        "delete", "--all", "--yes", "-m", module, exits=1, TASKQUEUE_APP="billing"
    )
    assert queue.get_task(task_id)
    assert run("delete", "--all", "--yes", "-m", module).stdout == "Deleted 1 task.\n"


@pytest.mark.only("sqlite")
def test_filters_ignore_the_environment(queue, run):
    add_finished_task(queue, "failed"), add_finished_task(queue, "completed")
    names = ("TYPE", "NAME", "SCHEDULE", "TEXT", "SINCE", "UNTIL", "STATUS", "BEFORE")
    environment = {f"TASKQUEUE_{name}": "other" for name in names} | {"TASKQUEUE_LIMIT": "1"}
    assert len(run("list", **environment).stdout.splitlines()) == 3
    assert run("delete", "--all", "--yes", TASKQUEUE_TYPE="other").stdout == "Deleted 2 tasks.\n"


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("command", ["retry", "cancel", "delete"])
@pytest.mark.parametrize("name", ["STATUS", "NAME", "SCHEDULE", "TEXT", "SINCE", "UNTIL"])
def test_bulk_action_is_rejected_when_a_filter_variable_is_set(queue, run, command, name):
    add_finished_task(queue, "failed"), queue.add_task("mail")
    variable = f"TASKQUEUE_{name}"
    error = run.get_error_line(command, "--all", "--yes", exits=2, **{variable: "other"})
    assert f"{variable}='other'" in error and f"--{name.lower()}" in error
    assert sorted(task.status for task in queue.admin.find()) == ["failed", "pending"]


@pytest.mark.only("sqlite")
def test_explicit_filter_or_id_overrides_a_filter_variable(queue, run):
    task_id, _ = add_finished_task(queue, "failed"), add_finished_task(queue, "completed")
    prune, environment = ("prune", "--older-than=0"), {"TASKQUEUE_STATUS": "completed"}
    assert "TASKQUEUE_STATUS" in run.get_error_line(*prune, exits=2, **environment)
    assert run(*prune, "--status=completed", **environment).stdout == "Deleted 1 task.\n"
    assert run("delete", task_id, **environment).stdout == "Deleted 1 task.\n"


@pytest.mark.only("sqlite")
def test_targets_and_confirmation_ignore_the_environment(queue, run, tmp_path):
    task_id = add_finished_task(queue, "completed")
    queue.schedules.sync([Schedule("nightly", "@daily")], source="tenants")
    assert "--yes" in run.get_error_line("delete", "--all", exits=2, TASKQUEUE_YES="1")
    assert "--older-than" in run.get_error_line("prune", exits=2, TASKQUEUE_OLDER_THAN="0")
    assert "--all" in run.get_error_line("schedule", "trigger", exits=2, TASKQUEUE_ALL="1")
    assert run("process", "--dry-run", TASKQUEUE_ID="9").stdout == "No task is due.\n"
    (tmp_path / "empty.toml").write_text("schedule = []")
    run("schedule", "sync", tmp_path / "empty.toml", TASKQUEUE_SOURCE="tenants")
    assert [task.id for task in queue.admin.find()] == [task_id]
    assert queue.schedules.get("nightly")


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("command", "variable", "value"),
    [
        ("web", "TASKQUEUE_PORT", "tcp://10.0.0.7:80"),
        ("web", "TASKQUEUE_HOST", "queue.invalid"),
        ("process", "TASKQUEUE_MAX_TIME", "soon"),
        ("process", "TASKQUEUE_VERBOSE", "very"),
        ("process", "TASKQUEUE_CONCURRENCY", "99999"),
    ],
)
def test_an_error_names_the_variable(queue, run, command, variable, value):
    assert variable in run.get_error_line(command, exits=2, **{variable: value})


@pytest.mark.only("sqlite")
def test_error_names_an_option_passed_on_the_command_line(run):
    error = run.get_error_line("web", "--port=x", exits=2, TASKQUEUE_PORT="80")
    assert "--port" in error
    assert "TASKQUEUE_PORT" not in error


def test_worker_warns_about_an_unused_type(queue, module, monkeypatch):
    def run_process(*arguments):
        command = [sys.executable, "-m", "taskqueue", "process", "-m", module, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    add_finished_task(queue, "completed", type="report")
    monkeypatch.setenv("TASKQUEUE_TYPE", "email,report")
    assert "TASKQUEUE_TYPE='email report'" in run_process()
    arguments = [f"--type={name}" for name in ("email", "report", "default", "emial", "video")]
    misspelt, unused = run_process(*arguments).splitlines()
    assert "'emial'. Did you mean 'email'?" in misspelt
    assert "'video'" in unused
    assert len(run_process(*arguments).splitlines()) == 1  # Cron would mail it every minute.


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("command", [("next",), ("add", "nightly")])
def test_an_explicit_utc_conflicts_with_a_zone_in_the_expression(queue, run, command):
    arguments = ("schedule", *command, "0 3 * * * Asia/Tokyo")
    assert "03:00:00+09:00" in run(*arguments).stdout
    assert "'UTC'" in run.get_error_line(*arguments, "--timezone=UTC", exits=1)
