import json
import os
import shlex
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from taskqueue import NewTask, Schedule, TaskQueue
from taskqueue._cli import cli
from tests.support.waiting import wait_until

FILE = """\
[defaults]
timezone = "Europe/Paris"
max_retries = 1

[[schedule]]
name = "café"
cron = "0 7 * * mon"
task = "report"
description = '''Two
lines'''
payload = { to = "sales" }
timeout = "10m"
backoff = [5, "1m"]
expires_after = 3600
start_at = 2090-01-01T00:00:00Z

[[schedule]]
name = "off"
cron = "@daily"
timezone = "UTC"
enabled = false
"""
MODULE = """\
import os, pathlib, time
from taskqueue import TaskQueue

queue = TaskQueue("sqlite:///tasks.db", lease=1)

@queue.handler(delete_on_success=True)
def quiet(payload): ...

@queue.handler(max_retries=0)
def bad(payload):
    raise ValueError("no good")

@queue.handler
def hang_once(payload):
    if not os.path.exists("started"):
        pathlib.Path("started").touch()
        time.sleep(60)

@queue.schedules.cron("@every 3650d")
@queue.handler
def answer(payload):
    return 42
"""


@pytest.fixture
def queue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.py").write_text(MODULE)
    with TaskQueue(f"sqlite:///{tmp_path}/tasks.db") as queue:
        queue.install()
        yield queue


def run_schedule(line, exit_code=0):
    env = {"TASKQUEUE_URL": "sqlite:///tasks.db"}
    result = CliRunner().invoke(cli, ["schedule", *shlex.split(line)], env=env)
    assert result.exit_code == exit_code, result.output
    return result.output


def build_command(line):
    return [sys.executable, "-m", "taskqueue", *line.split(), "-m", "jobs.py"]


def run_for_stdout(line):
    return subprocess.run(build_command(line), check=True, capture_output=True, text=True).stdout


def test_schedule_lifecycle_from_add_to_delete(queue):
    line = """add s '0 3 * * *' '{"a": 1}' --task t --timezone Asia/Tokyo --timeout 1m --catch-up"""
    output = run_schedule(line + " --start-at 2090-01-01T00:00Z")
    assert output == "Saved 's'. Its next run is 2090-01-02 03:00:00+09:00.\n"
    assert queue.schedules.get("s").schedule.task == NewTask("t", {"a": 1}, timeout=60)
    assert run_schedule("history s") == "The table holds no task of 's'.\n"

    task_id = int(run_schedule("trigger s"))
    queue.mark_completed(task_id)
    assert f"\n{task_id}\t-\tcompleted\t" in run_schedule("history s")
    assert [task["id"] for task in json.loads(run_schedule("history s --json"))] == [task_id]

    run_schedule("pause s")
    row = run_schedule("list").splitlines()[1].split("\t")
    assert row[:4] + row[5:] == ["s", "0 3 * * *", "Asia/Tokyo", "paused", "completed", "-"]
    assert "2090-01-02" in run_schedule("resume s")
    (listed,) = json.loads(run_schedule("list --json"))
    assert (listed["next_run_at"], listed["catch_up"]) == ("2090-01-01T18:00:00Z", True)
    run_schedule("delete s")
    assert run_schedule("list") == "There are no schedules.\n"


@pytest.mark.parametrize("subcommand", ["delete", "pause", "resume", "trigger", "history"])
def test_an_unknown_name_is_an_error(queue, subcommand):
    assert "no schedule 'nope'" in run_schedule(f"{subcommand} nope", 1)


def test_control_characters_in_names_are_escaped(queue):
    queue.schedules.add(Schedule("a\x1b[2J\nb", "@daily"))
    for line in ("list", "list --json", "trigger --all"):
        assert "\x1b" not in run_schedule(line)
    assert len(run_schedule("list").splitlines()) == 2


def test_trigger_all_skips_paused_and_disabled_schedules(queue):
    for line in ("add on @daily", "add off @daily --disabled", "add held @daily", "pause held"):
        run_schedule(line)
    assert run_schedule("trigger --all") == "1\ton\n"
    assert "--all" in run_schedule("trigger", 2)


def test_trigger_now_adds_nothing_that_it_cannot_run(queue):
    run_schedule("add s @daily")
    assert "No handler is named 's'" in run_schedule("trigger s --now", 1)
    assert queue.get_task(1) is None


def test_trigger_now_shows_each_outcome(queue):
    run_schedule("add quiet @daily")
    run_schedule("add bad @daily")
    assert run_for_stdout("schedule trigger --all --now").splitlines() == [
        "Task 1 of 'answer' completed: 42",
        "Task 2 of 'bad' failed: ValueError: no good",
        "Task 3 of 'quiet' completed.",
    ]


def test_next_matches_either_day_field():
    lines = run_schedule("next '0 10 1-7 * 1' --after 2027-03-06T12:00Z --count 3").splitlines()
    assert [line[:14] for line in lines] == ["Sun 2027-03-07", "Mon 2027-03-08", "Mon 2027-03-15"]
    line = "next '30 2 * * *' --timezone Europe/Berlin --after 2027-03-28T00:00Z --count 1 --json"
    assert json.loads(run_schedule(line)) == ["2027-03-28T03:00:00+02:00"]
    assert "@every 90m" in run_schedule("next '*/90 * * * *'", 1)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_sync_accepts_byte_order_mark_and_crlf(queue, tmp_path, encoding, newline):
    (tmp_path / "s.toml").write_text(FILE, encoding, newline=newline)
    assert run_schedule(f"sync {tmp_path}/s.toml") == "Added 'café'.\nAdded 'off'.\n"
    report = NewTask("report", {"to": "sales"}, max_retries=1, timeout=600, backoff=[5, 60])
    options = {"description": "Two\nlines", "start_at": datetime(2090, 1, 1, tzinfo=UTC)}
    assert [state.schedule for state in queue.schedules.all()] == [
        Schedule(
            "café", "0 7 * * mon", report, timezone="Europe/Paris", expires_after=3600, **options
        ),
        Schedule("off", "@daily", NewTask("off", max_retries=1), enabled=False),
    ]
    assert queue.schedules.get("off").source == "file:s.toml"


def test_sync_reports_its_changes(queue, tmp_path):
    file = tmp_path / "s.toml"
    file.write_text(FILE, "utf-8")
    run_schedule("sync s.toml")
    file.write_text(FILE.replace("sales", "all").replace('"off"', '"new"'), "utf-8")
    planned = run_schedule("sync s.toml --dry-run")
    assert planned == "Would add 'new'.\nWould change 'café'.\nWould remove 'off'.\n"
    assert run_schedule("sync s.toml") == "Added 'new'.\nChanged 'café'.\nRemoved 'off'.\n"
    assert run_schedule("sync s.toml") == "Nothing to change.\n"


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [
        (
            "enabled",
            "enabld",
            "Schedule 'off' has the unknown key 'enabld'. Did you mean 'enabled'",
        ),
        ("max_retries", "max-retries", "[defaults] has the unknown key 'max-retries'"),
        ("[[schedule]]", "[[schedules]]", "Did you mean 'schedule'?"),
        ("[defaults]", "[[defaults]]", "once, under [defaults]"),
        ('name = "off"', "", "Schedule number 2 needs a name"),
        ('cron = "@daily"', "", "Schedule 'off' needs a cron"),
        ('"off"', '"café"', "Two schedules are named 'café'"),
        ("@daily", "@reboot", "Schedule 'off': Can't use"),
        ("false", '"false"', "Schedule 'off': enabled must be"),
        ("10m", "soon", "Schedule 'café': timeout: 'soon' is not a duration"),
        ("= 1\n", "= -1\n", "Schedule 'café': max_retries must be"),
        (":00Z", ":00", "Schedule 'café': start_at=2090-01-01 00:00:00 is not a time with"),
        (
            '"sales"',
            "2030-01-01",
            "Schedule 'café': The payload field `to` can't be written as JSON",
        ),
        ("= false", "false", "line 21"),
    ],
)
def test_invalid_file_changes_nothing_and_error_names_the_location(
    queue, tmp_path, valid_text, invalid_text, message
):
    (tmp_path / "s.toml").write_text(FILE.replace(valid_text, invalid_text), "utf-8")
    assert message in run_schedule("sync s.toml", 1)
    assert queue.schedules.all() == []


def test_removing_all_schedules_requires_an_explicit_empty_list(queue, tmp_path):
    queue.schedules.sync([Schedule("s", "@daily")], source="file:s.toml")
    (tmp_path / "s.toml").write_text("")
    assert "schedule = []" in run_schedule("sync s.toml", 1)
    (tmp_path / "s.toml").write_text("schedule = []")
    assert run_schedule("sync s.toml") == "Removed 's'.\n"


def test_unreadable_file_is_rejected(queue, tmp_path):
    assert "can't be read" in run_schedule("sync s.toml", 1)
    (tmp_path / "s.toml").write_text(FILE, "utf-16")
    assert "Save it as UTF-8" in run_schedule("sync s.toml", 1)


def test_process_fires_due_schedules_unless_no_schedules_is_passed(queue):
    start = datetime.now(UTC) - timedelta(hours=2.5)
    queue.schedules.add(
        Schedule("behind", "@every 1h", NewTask("answer"), start_at=start, catch_up=True)
    )
    assert "'behind'" in run_for_stdout("process --dry-run")
    assert run_for_stdout("process --no-schedules") == ""
    assert queue.get_task(1) is None
    assert run_for_stdout("process") == ""
    assert [task.status for task in queue.admin.find()] == ["completed"] * 3
    assert queue.schedules.get("answer").source == "module:jobs"


@pytest.mark.skipif(sys.platform == "win32", reason="It kills a process group.")
def test_schedules_fire_while_a_worker_is_busy_and_after_it_is_killed(queue, tmp_path):
    def get_last_task_id(name):
        return queue.schedules.get(name).last_task_id or 0

    queue.schedules.add(Schedule("hang_once", "@every 1s"))
    with subprocess.Popen(build_command("work"), start_new_session=True) as first:
        try:
            wait_until((tmp_path / "started").exists)
            blocked_id = get_last_task_id("hang_once")
            queue.schedules.add(Schedule("quiet", "@every 1s", allow_overlap=True))
            wait_until(lambda: get_last_task_id("quiet") >= blocked_id + 2)
            assert get_last_task_id("hang_once") == blocked_id
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    before = get_last_task_id("quiet")
    with subprocess.Popen(build_command("work")) as second:
        try:
            wait_until(
                lambda: (
                    get_last_task_id("hang_once") > blocked_id
                    and get_last_task_id("quiet") > before
                )
            )
        finally:
            second.terminate()
    assert queue.get_task(blocked_id).status == "completed"


def test_replacing_a_schedule_that_has_a_source_warns(queue):
    queue.schedules.sync([Schedule("nightly", "@daily")], source="deploy")
    assert "replaced the one from 'deploy'" in run_schedule("add nightly @hourly")
    assert "Warning" not in run_schedule("add nightly @weekly")


def test_a_declared_schedule_can_be_paused_before_any_worker_has_stored_it(queue):
    listed = subprocess.run(build_command("schedule list"), capture_output=True, text=True)
    assert "declares 'answer'" in listed.stderr
    assert run_for_stdout("schedule pause answer") == "Paused 'answer'.\n"
    assert queue.schedules.get("answer").paused


def run_for_stderr(line):
    return subprocess.run(build_command(line), check=True, capture_output=True, text=True).stderr


def test_sync_and_trigger_warn_about_a_task_without_a_handler(queue, tmp_path):
    (tmp_path / "s.toml").write_text(FILE.replace('"report"', '"answer"'), "utf-8")
    for line in ("sync s.toml --dry-run", "sync s.toml", "trigger off"):
        (warning,) = run_for_stderr(f"schedule {line}").splitlines()
        assert "no handler here is named 'off'" in warning


def test_an_unrelated_file_with_the_same_name_removes_nothing(queue, tmp_path):
    queue.schedules.sync([Schedule("invoice", "@daily")], source="file:s.toml")
    (tmp_path / "s.toml").write_text(FILE, "utf-8")
    assert "--source" in run_schedule("sync s.toml", 1)
    assert [state.schedule.name for state in queue.schedules.all()] == ["invoice"]
    assert "Removed 'invoice'" in run_schedule("sync s.toml --source file:s.toml")


def test_a_schedule_that_the_module_no_longer_declares_is_marked(queue, tmp_path):
    run_for_stdout("process")
    assert run_for_stderr("schedule list") == ""
    (tmp_path / "jobs.py").write_text(MODULE.replace('@queue.schedules.cron("@every 3650d")', ""))
    for line in ("schedule list", "status"):
        assert "doesn't declare 'answer'" in run_for_stderr(line)
    assert run_for_stdout("schedule trigger --all") == ""


def test_pause_all_stops_the_old_database_during_a_move(queue, tmp_path):
    queue.schedules.add(Schedule("quiet", "@every 1d", start_at=datetime.now(UTC)))
    assert run_for_stdout("schedule pause --all") == "Paused 'answer'.\nPaused 'quiet'.\n"
    run_for_stdout("process")
    assert queue.admin.find() == []
    assert [state.paused for state in queue.schedules.all()] == [True, True]
    assert "--all" in run_schedule("pause", 2)
