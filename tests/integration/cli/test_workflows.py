"""The commands that add, signal, show and retry the tasks of a workflow."""

import json

from taskqueue import current_task
from taskqueue.web import create_app
from tests.integration.admin.commands import (  # noqa: F401
    ESCAPES,
    MARKUP,
    assert_no_control_characters,
    create_command_runner,
    sqlite_queue,
)
from tests.support.queue_helpers import HOUR, drain


def add_suspended_task(queue, result=None):
    @queue.handler
    def order(payload):
        current_task().run_step(MARKUP, lambda: result)
        current_task().run_step("large", lambda: "x" * 2000)
        return current_task().wait_for_signal("approval", timeout=HOUR)

    task_id = queue.add_task(order)
    queue.process_pending_tasks()
    return task_id


def test_add_takes_repeated_and_comma_separated_dependencies(run, queue):
    for name in "abc":
        run("add", name)
    assert run("add", "join", "--depends-on", "1, 2", "--depends-on", 3).output == "4\n"
    run("add", "cleanup", "--depends-on", 1, "--on-dependency-failure", "run")
    assert [task.id for task in queue.admin.get_workflow(4).dependencies.tasks] == [1, 2, 3]
    run("cancel", 1)
    assert "Its dependency 1 'a' was cancelled" in run("add", "late", "--depends-on", 1).stderr
    assert sorted(drain(queue)) == ["b", "c", "cleanup"]
    for arguments, exit_code, expected_text in [
        (("--depends-on", "1,"), 2, "'' is not a task id"),
        (("--depends-on", "99"), 1, "task 99, which does not exist"),
        (("--on-dependency-failure", "run"), 2, "requires --depends-on"),
    ]:
        assert expected_text in run.get_error_line("add", "x", *arguments, exits=exit_code)


def test_signal_resumes_a_task_and_explains_each_refusal(run, queue):
    task_id = add_suspended_task(queue)
    assert "waits for signal 'approval'" in run("signal", task_id, "misspelt").stderr
    assert "not JSON" in run.get_error_line("signal", task_id, "approval", "{", exits=1)
    assert "no task 99" in run.get_error_line("signal", 99, "approval", exits=1)
    result = run("signal", task_id, "approval", "[1]")
    assert result.output == f"Sent signal 'approval' to task {task_id}.\n"
    assert "already has a signal" in run.get_error_line("signal", task_id, "approval", exits=1)
    queue.process_pending_tasks()
    assert queue.get_task(task_id).result == [1]
    assert "has completed" in run.get_error_line("signal", task_id, "other", exits=1)
    run("retry", task_id, "--from-start")
    assert queue.admin.get_workflow(task_id).step_count == 0


def test_retry_and_process_name_the_blocking_task(run, queue):
    first_id = queue.add_task("first")
    second_id = queue.add_task("second", depends_on=[first_id])
    third_id = queue.add_task("third", depends_on=[second_id])
    wait_text = f"waits for dependency {second_id} 'second'."
    assert wait_text in run.get_error_line("process", "--id", third_id, "--dry-run", exits=1)
    run("cancel", third_id)
    assert run("retry", third_id).stderr == f"Task {third_id} {wait_text}\n"
    run("cancel", first_id)
    hint = f"It depends on task {first_id} 'first', which is cancelled. Run `taskqueue retry 1`."
    assert run("retry", third_id).stderr == f"Skipped task {third_id}. {hint}\n"
    assert hint in run("retry", "--name", "third", "--yes").stderr
    assert hint in run.get_error_line("process", "--id", third_id, "--dry-run", exits=1)
    assert run("retry", first_id, second_id, third_id).stderr.count("Skipped") == 0
    run("delete", first_id)
    assert "was deleted" in run("retry", third_id).stderr


def test_show_and_the_dashboard_list_the_workflow_as_text(run, queue):
    task_id = add_suspended_task(queue, ESCAPES)
    queue.send_signal(task_id, "early", MARKUP)
    dependent_id = queue.add_task(MARKUP, depends_on=[task_id])
    output = run("show", task_id).output
    assert_no_control_characters(output)
    for expected_text in (
        "The task waits for signal 'approval' (until ",
        f"step {MARKUP!r}: finished, result ",
        "step 'large': finished, result too large to show",
        f"'early', payload \"{MARKUP}\"",
        f"Dependents: 1\n  {dependent_id} {MARKUP!r}: pending",
    ):
        assert expected_text in output
    assert "Dependencies: 0 of 1 finished" in run("show", dependent_id).output
    workflow = json.loads(run("show", task_id, "--json").output)["workflow"]
    assert {step["name"]: step["result"] for step in workflow["steps"]}[MARKUP] == ESCAPES

    client = create_app(queue, authorize=lambda request: True).test_client()
    page = client.get(f"/tasks/{task_id}").text
    assert "The task waits for signal" in page
    assert "&lt;b&gt;" in page
    assert MARKUP not in page
    assert "0 of 1 finished" in client.get(f"/tasks/{dependent_id}").text
