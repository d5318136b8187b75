"""A retry of a cancelled task restores exactly the subtasks that its cancellation reached."""

import pytest

from taskqueue import NewTask, current_task
from taskqueue._store.workflows import propagation
from tests.support.queue_helpers import drain


def add_suspended_parent(queue, subtasks):
    @queue.handler
    def parent(payload):
        return [task.status for task in current_task().run_subtasks("split", subtasks)]

    parent_id = queue.add_task(parent)
    queue.process_pending_tasks()
    return parent_id


def test_retry_restores_more_subtasks_than_one_batch(queue, monkeypatch):
    monkeypatch.setattr(propagation, "_get_batch_size", lambda store: 2)
    parent_id = add_suspended_parent(queue, [NewTask("part") for _ in range(5)])
    queue.admin.cancel(parent_id)
    queue.admin.retry(parent_id)
    assert drain(queue) == ["part"] * 5 + ["parent"]


@pytest.mark.parametrize("is_parent_cancelled_first", [False, True])
def test_dependency_does_not_restore_the_subtask_of_a_cancelled_parent(
    queue, is_parent_cancelled_first
):
    dependency_id = queue.add_task("dependency")
    parent_id = add_suspended_parent(queue, [NewTask("part", depends_on=dependency_id)])
    for task_id in sorted([dependency_id, parent_id], reverse=is_parent_cancelled_first):
        queue.admin.cancel(task_id)
    queue.admin.retry(dependency_id)
    assert drain(queue) == ["dependency"]
    queue.admin.retry(parent_id)
    assert drain(queue) == ["part", "parent"]
