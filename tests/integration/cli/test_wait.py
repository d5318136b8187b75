import json

from tests.integration.admin.commands import (  # noqa: F401
    ESCAPES,
    assert_no_control_characters,
    create_command_runner,
    sqlite_queue,
)


def test_wait_prints_the_result_of_a_completed_task(run, queue):
    queue.handler("count")(lambda payload: 42)
    task_id = queue.add_task("count")
    queue.process_pending_tasks()
    assert run("wait", task_id).stdout == f"Task {task_id} completed.\n42\n"
    document = json.loads(run("wait", task_id, "--json", "--timeout=0").stdout)
    assert (document["id"], document["status"], document["result"]) == (task_id, "completed", 42)


def test_wait_exits_with_1_for_another_final_status(run, queue):
    failed_id, cancelled_id = queue.add_task("a", max_retries=0), queue.add_task("a")
    queue.mark_failed(failed_id, f"declined{ESCAPES}")
    queue.admin.cancel([cancelled_id])
    line = run.get_error_line("wait", failed_id, exits=1)
    assert line.startswith(f"Task {failed_id} failed: declined")
    assert_no_control_characters(line)
    assert run("wait", cancelled_id, exits=1).stdout == f"Task {cancelled_id} was cancelled.\n"
    assert json.loads(run("wait", failed_id, "--json", exits=1).stdout)["status"] == "failed"


def test_wait_reports_a_timeout_and_an_unknown_id(run, queue):
    task_id = queue.add_task("a")
    line = run.get_error_line("wait", task_id, "--timeout=20ms", exits=1)
    assert "timeout=0.02 s. Its status is 'pending'" in line
    assert "timeout=0 s" in run.get_error_line("wait", task_id, exits=1, TASKQUEUE_WAIT_TIMEOUT="0")
    assert "has no task 99" in run.get_error_line("wait", 99, exits=1)
    assert "--timeout" in run.get_error_line("wait", task_id, "--timeout=soon", exits=2)
