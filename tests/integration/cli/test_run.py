"""`taskqueue process` and `taskqueue work`, as a crontab, a terminal or a service runs them."""

import contextlib
import os
import pty
import re
import shutil
import sys
from collections import Counter
from datetime import timedelta

import pytest
from click.testing import CliRunner

from taskqueue import LockGuard
from taskqueue._cli import cli
from tests.support.project import TASKQUEUE_COMMAND, Project

HOUR = timedelta(hours=1)


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project


def count_runs_by_process(project):
    return sorted(Counter(event["pid"] for event in project.get_events("start")).values())


def test_process_runs_due_tasks_without_output(tmp_path, url):
    with Project(tmp_path, url) as project:
        project.write_module("""
            @queue.handler
            def chain(payload):
                time.sleep(0.2)
                queue.add_task(job)
        """)
        due = [*project.add_jobs(200), project.queue.add_task("chain")]
        later, expired_id = (
            project.add_job({"scheduled_at": HOUR}),
            project.add_job({"expires_at": -HOUR}),
        )
        assert project.run_process_command() == ""
        assert project.get_states(due) == {("completed", 1)}
        assert len(project.get_started_ids()) == 201
        assert (project.get_state(later), project.get_state(expired_id)) == (
            ("pending", 0),
            ("expired", 0),
        )
        assert project.execute_sql("SELECT * FROM tasks_leases") == []


def test_process_starts_no_child_when_nothing_is_due(project):
    project.add_job({"scheduled_at": HOUR})
    expired_id = project.add_job({"expires_at": -HOUR})
    assert project.run_process_command("--processes", 3) == ""
    assert len(project.get_events("import")) == 1
    assert project.get_state(expired_id) == ("expired", 0)


def test_a_failed_task_is_reported_as_text_and_the_exit_code_is_0(project):
    task_id = project.add_job({"max_retries": 1}, error="boom \x1b[2J")
    output = project.run_process_command()
    assert project.get_state(task_id) == ("failed", 2)
    assert re.search(rf"ERROR Task {task_id} 'job' \(attempt 2, .+\) failed: .*boom", output)
    assert "tasks.py" in output
    assert "\x1b" not in output


def test_verbose_logs_every_task_through_the_modules_own_logging(project):
    project.write_module("import logging; logging.basicConfig(format='mine: %(message)s')")
    ids = project.add_jobs(2)
    logged = re.findall(
        r"^mine: Task (\d+) 'job' \(attempt 1, .*\d m?s\) completed$",
        project.run_process_command("-v"),
        re.M,
    )
    assert logged == list(map(str, ids))


def test_a_terminal_shows_a_progress_bar(project):
    project.add_jobs(12)
    controller, terminal = pty.openpty()
    with open(controller, "rb", buffering=0) as reader:
        env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
        run = project.start_command(
            "process", stdin=terminal, stdout=terminal, stderr=terminal, env=env
        )
        os.close(terminal)
        output = b""
        with contextlib.suppress(OSError):  # Linux raises this when the other end closes.
            while chunk := reader.read(4096):
                output += chunk
    run.wait()
    assert b"12/12" in output
    assert b"12 completed" in output


def test_overlapping_runs_share_the_work(project):
    ids = project.add_jobs(60, seconds=0.02)
    runs = [project.start_command("process") for _ in range(2)]
    assert [run.wait() for run in runs] == ["", ""]
    assert sorted(project.get_started_ids()) == ids


def test_type_selects_tasks(project):
    ids = [project.add_job(type=task_type) for task_type in ("mail", "Mail", "sms", "other")]
    project.run_process_command("--type", "mail", "--type", "sms")
    assert project.get_started_ids() == [ids[0], ids[2]]


def test_processes_and_concurrency_multiply(project):
    ids = [project.queue.add_task("async_job", {"gate": "go"}) for _ in range(7)]
    run = project.start_command("process", "--processes", 2, "--concurrency", 3)
    project.wait_until(lambda: len(project.get_started_ids()) == 6, "six tasks to start")
    assert count_runs_by_process(project) == [3, 3]
    project.open_gate("go")
    assert run.wait() == ""
    assert project.get_states(ids) == {("completed", 1)}
    assert len({(event["pid"], event["loop"]) for event in project.get_events("start")}) == 2


def test_timeout_replaces_only_the_queues_default(project):
    blocked_id = project.add_job({"max_retries": 0}, gate="never")
    overriding_ids = [project.add_job({"timeout": seconds}, seconds=0.7) for seconds in (0, 60)]
    project.run_process_command("--timeout", "0.3s")
    assert "timeout=0.3" in project.queue.get_task(blocked_id).error
    assert project.get_states(overriding_ids) == {("completed", 1)}


def test_timeout_0_disables_the_default(project):
    project.write_module(timeout=0.1)
    task_id = project.add_job(seconds=0.5)
    assert project.run_process_command("--timeout", 0) == ""
    assert project.get_state(task_id) == ("completed", 1)


@pytest.mark.parametrize("command", ["process", "work"])
def test_after_max_time_a_running_task_finishes_and_no_other_starts(project, command):
    running, waiting = project.add_job(seconds=4), project.add_job()
    assert project.start_command(command, "--max-time", 4, "--grace", 0).wait() == ""
    assert (project.get_state(running), project.get_state(waiting)) == (
        ("completed", 1),
        ("pending", 0),
    )


def test_max_tasks_replaces_the_child(project):
    ids = project.add_jobs(5)
    assert project.run_process_command("--max-tasks", 2) == ""
    assert project.get_started_ids() == ids
    assert count_runs_by_process(project) == [1, 2, 2]


def test_limit_counts_runs_over_all_children(project):
    ids = project.add_jobs(20)
    project.run_process_command("--limit", 0)
    assert project.get_started_ids() == []
    project.run_process_command("--limit", 7, "--processes", 2, "--concurrency", 2)
    assert sorted(project.get_started_ids()) == ids[:7]
    assert project.get_states(ids[7:]) == {("pending", 0)}


def test_dry_run_lists_what_is_due_and_changes_nothing(project):
    due, unknown = project.add_job(), project.queue.add_task("unknown", priority=1)
    project.add_job({"scheduled_at": HOUR})
    project.add_job({"expires_at": -HOUR})
    before = project.execute_sql("SELECT * FROM tasks")
    first, second = project.run_process_command("--dry-run").splitlines()
    assert re.match(f"Task {unknown} 'unknown'.*no handler", first)
    assert second.startswith(f"Task {due} 'job'")
    assert project.execute_sql("SELECT * FROM tasks") == before


def test_dry_run_with_an_id_ignores_pause_type_and_due_time(project):
    selected = project.add_job({"scheduled_at": HOUR})
    project.queue.admin.pause_type("default")
    output = project.run_process_command(
        "--dry-run", "--id", selected, "--type", "a", "--type", "b"
    )
    assert output == f"Task {selected} 'job' (type 'default', attempt 1)\n"
    assert project.get_state(selected) == ("pending", 0)


def test_id_runs_that_task_now_and_no_other(tmp_path, url):
    with Project(tmp_path, url) as project:
        project.add_job()
        selected = project.add_job({"scheduled_at": HOUR})
        project.run_process_command("--id", selected)
        assert project.get_started_ids() == [selected]
        assert project.get_state(selected) == ("completed", 1)


def test_id_records_the_outcome_of_a_timeout(project):
    selected = project.add_job({"timeout": 0.3, "max_retries": 0}, gate="never")
    project.run_process_command("--id", selected)
    assert project.get_state(selected) == ("failed", 1)


@pytest.mark.parametrize("payload", [{"gate": "never"}, {"crash": True}], ids=["timeout", "crash"])
def test_a_stopped_run_counts_towards_the_limit(project, payload):
    first = project.add_job({"timeout": 1}, **payload)
    project.add_job()
    project.run_process_command("--limit", 1)
    assert project.get_started_ids() == [first]
    assert project.queue.get_task(first).status == "pending"


def test_id_reports_why_a_task_cannot_run(project):
    done, unknown = project.add_job(), project.queue.add_task("unknown")
    project.queue.mark_completed(done)
    late = project.add_job({"expires_at": -HOUR})
    causes = {done: "completed", unknown: "No handler", late: "expires_at", 10**30: "no task"}
    for task_id, message in causes.items():
        assert message in project.run_process_command("--id", task_id, code=1)


def test_id_respects_a_lock_key(project):
    holder = project.add_job({"lock_key": "k"}, gate="go")
    project.start_worker()
    project.wait_until_started(holder)
    selected = project.add_job({"lock_key": "k", "scheduled_at": HOUR})
    assert "lock key" in project.run_process_command("--id", selected, code=1)
    assert project.get_started_ids() == [holder]


@pytest.mark.parametrize("command", ["process", "work"])
def test_a_held_lock_ends_the_run_before_the_module_loads(project, command):
    project.add_job()
    with LockGuard(project.directory / "lock") as lock:
        assert project.start_command(command, "--lock", lock.path).wait() == ""
    assert project.get_events() == []


def test_options_come_from_the_environment(project):
    project.add_job()
    selected = project.add_jobs(4, type="mail")
    settings = {
        "MODULE": "tasks:queue",
        "TYPE": "mail",
        "LIMIT": "3",
        "MAX_TASKS": "2",
        "VERBOSE": "1",
        "LOCK": "locks/run",
    }
    env = os.environ | {f"TASKQUEUE_{name}": value for name, value in settings.items()}
    assert (
        project.start_process([*TASKQUEUE_COMMAND, "process"], env).wait().count("completed") == 3
    )
    assert project.get_started_ids() == selected[:3]
    assert count_runs_by_process(project) == [1, 2]
    assert (project.directory / "locks/run").exists()


@pytest.mark.parametrize("command", ["process", "work"])
@pytest.mark.parametrize(
    "option", ["processes", "concurrency", "timeout", "grace", "max-time", "max-tasks", "poll"]
)
@pytest.mark.parametrize("value", ["-1", "soon"])
def test_invalid_option_or_variable_is_a_usage_error(command, option, value):
    variable = "TASKQUEUE_" + option.upper().replace("-", "_")
    for arguments, env in (([f"--{option}={value}"], {}), ([], {variable: value})):
        result = CliRunner().invoke(cli, [command, "-m", "missing.py", *arguments], env=env)
        assert result.exit_code == 2
        assert f"--{option}" in result.output


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--keep", "30", "has no unit"),
        ("--concurrency", "5000", "from 1 to 2,000"),
        ("--limit", str(2**31), "must be an integer"),
        ("--type", "", "isn't empty"),
    ],
)
def test_out_of_range_value_is_a_usage_error_and_changes_nothing(project, option, value, cause):
    task_id = project.add_job()
    result = CliRunner().invoke(cli, ["process", "--url", project.url, option, value])
    [line] = result.output.splitlines()
    assert (result.exit_code, option in line, cause in line) == (2, True, True)
    assert project.get_state(task_id) == ("pending", 0)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("worker -m tasks", "Did you mean 'work'?"),
        ("-m tasks work", "options go after its name"),
        ("limit -m tasks list", "options go after its name"),
    ],
)
def test_misspelled_command_or_misplaced_option_gets_a_hint(arguments, hint):
    result = CliRunner().invoke(cli, arguments)
    [line] = result.output.splitlines()
    assert (result.exit_code, hint in line) == (2, True), line


def test_a_module_that_cannot_be_imported_ends_the_run_with_its_traceback(project):
    project.write_module("import no_such_dependency")
    output = project.start_worker().wait(1)
    assert output.count("Traceback") == 1
    assert "no_such_dependency" in output


def test_a_module_that_breaks_later_causes_no_restart_loop(project):
    first = project.add_job(gate="go")
    worker = project.start_worker("--max-tasks", 1)
    project.wait_until_started(first)
    project.write_module("raise RuntimeError('a bad deploy')")
    second = project.add_job()
    project.open_gate("go")
    assert worker.wait(1).count("RuntimeError: a bad deploy") == 1
    assert (project.get_state(first), project.get_state(second)) == (
        ("completed", 1),
        ("pending", 0),
    )


def test_a_module_that_kills_each_child_causes_no_restart_loop(project):
    project.write_module("""
        if (HERE / "loaded").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        (HERE / "loaded").touch()
    """)
    assert "SIGKILL while it loaded" in project.start_worker().wait(1)


def test_module_may_change_the_working_directory(project):
    project.write_module("os.chdir('/')")
    task_id = project.add_job()
    project.start_process([*TASKQUEUE_COMMAND, "process", "-m", "tasks.py"]).wait()
    assert project.get_state(task_id) == ("completed", 1)


def test_missing_tables_error_names_the_install_command(project):
    project.write_module(table="other")
    output = project.start_worker().wait(1)
    assert "install" in output
    assert "Traceback" not in output


def test_a_handler_can_print_and_reads_no_input(project):
    project.write_module("""
        import sys

        @queue.handler
        def chat(payload):
            print("read", repr(sys.stdin.read()), subprocess.run(["cat"]).returncode)
    """)
    project.queue.add_task("chat")
    assert project.run_process_command() == "read '' 0\n"


def test_crontab_script_runs_from_another_directory_with_a_minimal_environment(
    project, pytestconfig
):
    # A copy of the checkout's scripts, with this environment marked as built for it.
    root = project.directory / "check out"
    shutil.copytree(pytestconfig.rootpath / "scripts", root / "scripts")
    shutil.copy(pytestconfig.rootpath / "pyproject.toml", root)
    (root / ".venv").mkdir()
    (root / ".venv/bin").symlink_to(os.path.dirname(sys.executable))
    mark = 'root=$1; . "$root/scripts/_env"; get_fingerprint >"$root/.venv/.built-run"'
    project.start_process(["sh", "-c", mark, "sh", root.resolve()]).wait()

    task_id = project.add_job()
    command = [root / "scripts/process", "-m", "tasks.py"]
    assert project.start_process(command, env={"PATH": "/usr/bin:/bin"}).wait() == ""
    assert project.get_state(task_id) == ("completed", 1)
