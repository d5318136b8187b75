import json
import signal
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from taskqueue import NewTask, Schedule
from taskqueue.admin import _admin
from tests.integration.admin.commands import create_command_runner, sqlite_queue  # noqa: F401
from tests.integration.admin.support import add_finished_task, keep_task_running
from tests.support.queue_helpers import HOUR
from tests.support.waiting import TIMEOUT_SECONDS


def test_status_shows_types_workers_and_schedules(run, queue):
    add_finished_task(queue, "failed", type="email")
    running_id = queue.add_task("slow", priority=1)
    queue.add_task("job", None, -HOUR, type="email")
    queue.admin.pause_type("video")
    queue.schedules.add(Schedule("nightly", "0 3 * * *"))
    with keep_task_running(queue):
        text, document = run("status").stdout, json.loads(run("status", "--json").stdout)
    for expected in (
        "email\t1\t0\t0\t1\t0\t0\t1 h",
        "video\t0\t0\t0\t0\t0\t0\tpaused\n",
        "(all)\t1\t1\t0\t1\t0\t0\t1 h",
        f"\t1\t{running_id} slow (",
        "nightly\t0 3 * * *\t",
    ):
        assert expected in text
    assert (document["counts"]["failed"], document["capped"]) == (1, [])
    assert document["workers"][0]["tasks"][0]["id"] == running_id
    assert document["schedules"][0]["name"] == "nightly"


def test_status_reports_overdue_tasks_of_another_app(run, queue):
    queue.add_task("job", None, -HOUR)
    text = run("status", "--app=shpo").stdout
    assert "There are no tasks." in text
    assert "App 'default' has had a task due for 1 h" in text


def test_a_capped_count_is_marked_and_can_be_made_exact(run, queue, monkeypatch):
    monkeypatch.setattr(_admin, "_MAX_OVERVIEW_COUNT", 2)
    queue.add_tasks(NewTask("job", None, HOUR) for _ in range(5))
    assert "default\t2+\t" in run("status").stdout
    assert "--exact" in run("status").stdout
    assert json.loads(run("status", "--json").stdout)["capped"] == ["pending"]
    assert "default\t5\t" in run("status", "--exact").stdout
    families = text_string_to_metric_families(run("metrics", "--exact").stdout)
    assert next(families).samples[0].value == 5


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_watch_refreshes_until_interrupted(run, queue):
    def restore_default_sigint():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    streams = {"stdout": subprocess.PIPE, "text": True, "preexec_fn": restore_default_sigint}
    with run.start_process("status", "--watch", **streams) as process:
        assert "There are no tasks.\n" in process.stdout
        queue.add_task("job", type="fresh")
        assert any(line.startswith("fresh\t1") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert "one document" in run.get_error_line("status", "--watch", "--json", exits=2)


def test_health_exits_with_1_and_names_the_cause(run, queue):
    assert run("health").output == "ok\n"
    queue.add_task("job", None, -HOUR, type="video")
    assert "'video'" in run.get_error_line("health", exits=1)
    assert json.loads(run("health", "--json", exits=1).stdout)["ok"] is False
    assert run("health", "--max-age=2h").output == "ok\n"
    assert "not a duration" in run.get_error_line("health", "--max-age=soon", exits=2)


def test_a_missing_database_is_reported_and_not_created(run, tmp_path):
    for command in ("health", "status", "metrics", "list"):
        assert "taskqueue install" in run.get_error_line(command, exits=1)
    assert list(tmp_path.iterdir()) == []


def test_help_imports_no_sqlalchemy():
    command = [sys.executable, "-X", "importtime", "-m", "taskqueue", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "prune" in result.stdout
    assert "taskqueue._cli.filters" in result.stderr
    assert "sqlalchemy" not in result.stderr


@pytest.mark.parametrize("command", ["status", "metrics", "health", "list"])
def test_reading_into_a_pipe_imports_only_what_it_needs(run, queue, command):
    queue.add_task("job")
    python = [sys.executable, "-X", "importtime", "-m", "taskqueue"]
    result = subprocess.run(
        [*python, command, "--url", run.url], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "sqlalchemy" in loaded
    assert not loaded & {
        "rich",
        "croniter",
        "flask",
        "psycopg",
        "taskqueue._worker.runner.claim_loop",
    }


def test_garbage_collector_is_enabled_before_the_users_module_loads(
    run, queue, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH")  # The tests' `sitecustomize` also freezes objects.
    (tmp_path / "jobs.py").write_text(
        "import gc, taskqueue\n"
        "assert gc.isenabled() and gc.get_freeze_count() > 10_000\n"
        "queue = taskqueue.TaskQueue()\n"
    )
    with run.start_process("health", "-m", tmp_path / "jobs.py") as process:
        assert process.wait(TIMEOUT_SECONDS) == 0


def test_counting_stops_at_ten_thousand(run, queue):
    queue.add_tasks(NewTask("job", scheduled_at=HOUR) for _ in range(10_001))
    assert "\t10,000+\t" in run("status").output
