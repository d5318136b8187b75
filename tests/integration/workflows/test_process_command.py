"""Workflows need no worker but `taskqueue process`, as run by cron."""

import pytest

from taskqueue import NewTask
from taskqueue._runtime import get_runtime
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.transitions import StatusChange, TaskState
from taskqueue._store.workflows import propagation
from taskqueue._store.workflows.settling import lock_linked_tasks
from tests.support.project import Project

SLEEPING_HANDLER = """
    @queue.handler(max_retries=0)
    def sleeper(payload):
        task = current_task()
        task.run_step("before", record_event, "before sleep")
        task.sleep("pause", 3 * 24 * 3600)
        record_event("after sleep")
"""
LONG_AGO = "'2020-01-01 00:00:00'"


@pytest.fixture
def project(tmp_path, url):
    with Project(tmp_path, url) as project:
        yield project


def interrupt_propagation(project):
    """Cancel the head of a long chain, as a process does that exits after its first transaction.

    Returns the id of the chain's last task, which is still pending.
    """
    queue, store = project.queue, get_runtime(project.queue).store
    chain = [NewTask("job")]
    for _ in range(propagation._MAX_ROUND_COUNT + 5):
        chain.append(NewTask("job", depends_on=chain[-1]))
    queue.add_tasks(chain)
    [(first_id, last_id)] = project.execute_sql("SELECT min(id), max(id) FROM tasks")

    def cancel_first_task(executor):
        tasks = lock_linked_tasks(executor, store, [first_id])
        finish_tasks(executor, store, StatusChange([*tasks.values()], TaskState.CANCELLED))

    store.write(cancel_first_task)
    assert project.execute_sql("SELECT count(*) FROM tasks_propagations") == [(1,)]
    assert project.get_state(last_id) == ("pending", 0)
    return last_id


def test_process_resumes_a_propagation_finishes_a_chain_and_later_resumes_a_sleep(project):
    """No task is due when the first run starts: its only work is the stored propagation."""
    project.write_module(SLEEPING_HANDLER)
    queue, cancelled_id = project.queue, interrupt_propagation(project)
    chain_ids = [queue.add_task("job", depends_on=cancelled_id, on_dependency_failure="run")]
    for _ in range(10):
        chain_ids.append(queue.add_task("job", depends_on=chain_ids[-1]))
    sleeper_id = queue.add_task("sleeper", depends_on=chain_ids[-1])
    last_id = queue.add_task("job", depends_on=sleeper_id)
    assert project.get_state(cancelled_id) == ("pending", 0)

    project.run_process_command()
    assert project.get_state(cancelled_id) == ("cancelled", 0)
    assert project.get_started_ids() == chain_ids
    assert project.get_states([sleeper_id, last_id]) == {("pending", 0)}

    project.execute_sql(f"UPDATE tasks_steps SET deadline = {LONG_AGO} WHERE name = 'pause'")
    project.execute_sql(f"UPDATE tasks SET scheduled_at = {LONG_AGO} WHERE id = {sleeper_id}")
    project.run_process_command()
    assert project.get_states([sleeper_id, last_id]) == {("completed", 1)}
    assert [len(project.get_events(name)) for name in ("before sleep", "after sleep")] == [1, 1]
