"""`on_failure` hooks are called at least once, and at most three times."""

import signal
import sys

import pytest

from taskqueue import TaskFailed

HOOK_MODULE = """
def begin_hook(task, error):
    record_event("hook", id=task.id, status=task.status, error=str(error))
    if task.payload.get("hook_crash"):
        os.kill(os.getpid(), signal.SIGKILL)

def blocking_hook(task, error):
    begin_hook(task, error)
    wait_for_gate("hook")

async def async_hook(task, error):
    begin_hook(task, error)
    started_at = time.monotonic()
    while is_gate_closed("hook", started_at):
        await asyncio.sleep(0.02)

@queue.handler(max_retries=0, on_failure=blocking_hook)
def fail(payload):
    raise ValueError("broken")

@queue.handler(max_retries=0, on_failure=async_hook)
async def fail_async(payload):
    raise ValueError("broken")
"""


def count_unfinished_calls(project):
    return project.execute_sql("SELECT count(*) FROM tasks_hook_calls")[0][0]


def wait_for_hook(project, call_count=1):
    project.wait_until(lambda: len(project.get_events("hook")) >= call_count, "the hook to start")


def abandon_hook_call(queue):
    """Fail a task, and interrupt its hook. Returns its id, and the list of the hook's calls."""
    calls = []

    def interrupt_first_call(task, error):
        calls.append(error)
        if len(calls) == 1:
            raise KeyboardInterrupt

    @queue.handler(max_retries=0, on_failure=interrupt_first_call)
    def divide(payload):
        return 1 / (len(calls) and 1)

    task_id = queue.add_task(divide, type="math")
    with pytest.raises(KeyboardInterrupt):
        queue.process_pending_tasks()
    return task_id, calls


def test_another_worker_calls_the_hook_only_after_the_first_has_died(project):
    project.write_module(HOOK_MODULE, lease=2)
    task_id = project.queue.add_task("fail")
    worker = project.start_worker()
    wait_for_hook(project)
    project.run_process_command()
    assert len(project.get_events("hook")) == 1

    worker.signal_process_tree(signal.SIGKILL)
    project.open_gate("hook")
    project.start_worker()
    project.wait_until(lambda: not count_unfinished_calls(project), "the call to finish")
    calls = [(call["status"], call["error"]) for call in project.get_events("hook")]
    assert calls == [("failed", "broken"), ("failed", "ValueError: broken")]
    assert project.get_state(task_id) == ("failed", 1)


def test_process_starts_a_child_for_an_async_hook_that_a_shutdown_ended(sqlite_project):
    project = sqlite_project
    project.write_module(HOOK_MODULE)
    project.queue.add_task("fail_async")
    worker = project.start_worker("--grace", "0.1", "--concurrency", "2")
    wait_for_hook(project)
    worker.stop()

    project.open_gate("hook")
    project.run_process_command()
    assert len(project.get_events("hook")) == 2
    assert not count_unfinished_calls(project)


@pytest.mark.parametrize("hook_crash", [True, False], ids=["crash", "timeout"])
def test_a_hook_is_given_up_after_three_calls(sqlite_project, hook_crash):
    project = sqlite_project
    project.write_module(HOOK_MODULE)
    task_id = project.queue.add_task("fail", {"hook_crash": hook_crash}, timeout=0.5)
    other_ids = project.add_jobs(6, seconds=0.1)
    output = project.run_process_command("--concurrency", "2")

    assert len(project.get_events("hook")) == 3
    assert "on_failure did not return in 3 calls" in output
    [(message,)] = project.execute_sql(f"SELECT message FROM tasks_logs WHERE task_id = {task_id}")
    assert "on_failure did not return in 3 calls" in message
    assert not count_unfinished_calls(project)
    assert project.get_states(other_ids) == {("completed", 1)}
    assert max(map(project.get_started_ids().count, other_ids)) <= 2


def test_a_hook_that_ctrl_c_ended_is_called_by_a_worker_that_has_it(make_queue):
    queue, other_queue = make_queue(), make_queue()
    _, calls = abandon_hook_call(queue)
    other_queue.handler("other")(lambda payload: None)
    other_queue.on_failure(lambda task, error: calls.append("wrong worker"))
    other_queue.process_pending_tasks()
    queue.process_pending_tasks(only_type="other")
    assert len(calls) == 1

    assert queue.process_pending_tasks().processed == 0
    queue.process_pending_tasks()
    assert list(map(type, calls)) == [ZeroDivisionError, TaskFailed]


def test_a_hook_that_raises_is_not_called_again(sqlite_project):
    queue, calls = sqlite_project.queue, []
    queue.on_failure(lambda task, error: calls.append(task.id) or 1 / 0)
    queue.add_task(queue.handler("fail", max_retries=0)(lambda payload: 1 / 0))
    queue.process_pending_tasks()
    queue.process_pending_tasks()
    assert len(calls) == 1
    assert not count_unfinished_calls(sqlite_project)


def test_prune_keeps_a_task_until_its_hook_has_returned(queue):
    task_id, calls = abandon_hook_call(queue)
    assert queue.admin.prune(older_than=0) == 0
    queue.process_pending_tasks()
    assert len(calls) == 2
    assert queue.admin.prune(older_than=0) == 1
    assert queue.get_task(task_id) is None


@pytest.mark.parametrize("action", ["retry", "delete", "sql"])
def test_retry_and_delete_discard_the_call(project, action):
    task_id, calls = abandon_hook_call(project.queue)
    if action == "sql":
        project.execute_sql("DELETE FROM tasks")
    else:
        getattr(project.queue.admin, action)(task_id)
        assert not count_unfinished_calls(project)
    project.queue.process_pending_tasks()
    assert len(calls) == 1
    assert not count_unfinished_calls(project)


def test_a_worker_calls_the_hook_after_a_crash_in_mark_failed(sqlite_project):
    project = sqlite_project
    project.write_module(HOOK_MODULE)
    task_id = project.queue.add_task("fail", timeout=1)
    script = f"import tasks; tasks.queue.mark_failed({task_id}, 'rejected')"
    consumer = project.start_process([sys.executable, "-c", script])
    wait_for_hook(project)
    consumer.signal_process_tree(signal.SIGKILL)

    project.open_gate("hook")
    project.start_worker()
    wait_for_hook(project, 2)
    project.wait_until(lambda: not count_unfinished_calls(project), "the call to finish")
