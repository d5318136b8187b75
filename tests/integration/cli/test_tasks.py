import json
import re
import subprocess

import pytest

from taskqueue import NewTask, current_task
from taskqueue._cli import tasks
from tests.integration.admin.commands import (  # noqa: F401
    ESCAPES,
    MARKUP,
    assert_no_control_characters,
    create_command_runner,
    sqlite_queue,
)
from tests.integration.admin.support import add_finished_task, get_time_ago, update_tasks
from tests.support.queue_helpers import HOUR


def list_task_ids(run, *options):
    return [task["id"] for task in json.loads(run("list", "--json", *options).stdout)]


def test_list_accepts_every_filter_field(run, queue):
    failed = add_finished_task(queue, "failed", "send", {"to": "ada"}, type="email")
    old = add_finished_task(queue, "completed")
    pending_id = queue.add_task("later", None, HOUR)
    update_tasks(queue, [old], finished_at=get_time_ago(2 * HOUR), schedule="nightly")
    assert list_task_ids(run) == [pending_id, old, failed]
    assert list_task_ids(run, "--status=failed", "--status=pending") == [pending_id, failed]
    for option in ("--type=email", "--name=send", "--text=ADA"):
        assert list_task_ids(run, option) == [failed]
    for option in ("--schedule=nightly", "--until=1h", f"--until={get_time_ago(HOUR).isoformat()}"):
        assert list_task_ids(run, option) == [old]
    assert list_task_ids(run, "--since=1h") == [pending_id, failed]
    assert list_task_ids(run, "--status=running") == []
    assert run("list", "--status=running").output == "No task matches.\n"


def test_pagination_hint_is_printed_to_stderr(run, queue):
    queue.add_tasks(NewTask("job") for _ in range(4))
    first = run("list", "--limit=2")
    assert [line.split("\t")[0] for line in first.stdout.splitlines()] == ["ID", "4", "3"]
    assert first.stderr == "For the next page, add --before 3.\n"
    assert list_task_ids(run, "--limit=2", "--before=3") == [2, 1]
    assert run("list", "--limit=2", "--before=3").stderr == ""


def test_incomplete_search_prints_how_to_continue(run, queue, monkeypatch):
    monkeypatch.setattr(tasks, "_SEARCH_SECONDS", 0)
    needle = queue.add_task("needle")
    queue.add_tasks(NewTask("hay") for _ in range(300))
    stderr = run("list", "--text=needle").stderr
    assert "stopped early" in stderr
    assert "No task matches" not in stderr
    assert list_task_ids(run, "--text=needle", *re.search(r"--before \d+", stderr)[0].split()) == [
        needle
    ]
    assert list_task_ids(run, "--text=needle", "--exact") == [needle]


def test_show_has_the_task_and_each_attempt(run, queue):
    @queue.handler(backoff=0)
    def job(payload):
        current_task().log(f"try {current_task().attempts}")
        current_task().set_progress(1500, 3000)
        return {"big": payload["big"] // (current_task().attempts - 1)}

    task_id = queue.add_task(job, {"big": 2**64 + 1})
    queue.process_pending_tasks()
    text = run("show", task_id).stdout
    assert re.search(
        r"progress +1,500 of 3,000.*Payload.*18446744073709551617.*Result.*"
        r"Attempt 1: failed, on .*INFO try 1.*Traceback.*ZeroDivisionError.*"
        r"Attempt 2: completed, on .* took .*INFO try 2",
        text,
        re.DOTALL,
    )
    document = json.loads(run("show", task_id, "--json").stdout)
    assert document["payload"] == document["result"] == {"big": 2**64 + 1}
    assert [attempt["logs"][0]["message"] for attempt in document["history"]] == ["try 1", "try 2"]


def test_control_characters_and_markup_are_escaped(run, queue):
    unsafe_text = MARKUP + ESCAPES + "\n\t"

    def fail(name, payload):
        current_task().log(unsafe_text)
        raise RuntimeError(unsafe_text)

    task_id = queue.add_task(
        unsafe_text,
        {unsafe_text: unsafe_text},
        type=unsafe_text,
        lock_key=unsafe_text,
        max_retries=0,
    )
    queue.process_pending_tasks(fail)
    for command in (
        ["list"],
        ["show", task_id],
        ["status"],
        ["metrics"],
        ["list", "--text", unsafe_text],
    ):
        for format_options in ([], ["--json"]):
            output = run(*command, *format_options).output
            assert MARKUP in output
            assert_no_control_characters(output)
    assert_no_control_characters(
        run("pause", unsafe_text).output + run("list", "--status", unsafe_text, exits=2).output
    )
    assert [line.count("\t") for line in run("list").stdout.splitlines()] == [6, 6]
    terminal_output = run.run_on_terminal("list")
    assert MARKUP in terminal_output
    assert "\x1b[31mfailed" in terminal_output
    assert_no_control_characters(re.sub(r"\x1b\[\d*m", "", terminal_output))


@pytest.mark.parametrize(
    ("arguments", "exits", "message"),
    [
        (["show", 99], 1, "has no task 99"),
        (["show", 10**30], 1, "has no task"),
        (["show", "seven"], 2, "not a valid integer"),
        (["list", "--status=done"], 2, "'done' is not one of"),
        (["list", "--since=soon"], 2, "not a duration"),
        (["list", "--since=30"], 2, "has no unit"),
        (["list", "--since=2030-01-01"], 2, "no time zone"),
        (["list", "--text="], 2, "--text must be a string that isn't empty"),
        (["list", f"--before={10**30}"], 1, "is not a task's id"),
    ],
)
def test_invalid_input_prints_one_error_line(run, queue, arguments, exits, message):
    assert message in run.get_error_line(*arguments, exits=exits)


def test_characters_outside_the_output_encoding_are_escaped(run, queue, monkeypatch):
    queue.add_task("café 😀")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    with run.start_process("list", stdout=subprocess.PIPE) as process:
        assert "café \\U0001f600" in process.stdout.read().decode("cp1252")
