from datetime import timedelta

import pytest

from taskqueue import InvalidSetting, NewTask, TaskFilter
from taskqueue.admin import TaskSelection
from tests.integration.admin.support import add_finished_task, get_time_ago, update_tasks
from tests.support.queue_helpers import HOUR


def fail(name, payload):
    raise ValueError("declined")


@pytest.mark.parametrize("read_tasks", [False, True])
def test_task_that_failed_again_is_skipped(queue, read_tasks):
    task_ids = [add_finished_task(queue, "failed", max_retries=0) for _ in range(2)]
    update_tasks(queue, task_ids, started_at=get_time_ago(HOUR), finished_at=get_time_ago(HOUR))
    selection = (
        TaskSelection.from_tasks(queue.admin.find())
        if read_tasks
        else queue.admin.select_tasks("retry", TaskFilter())
    )
    selection = TaskSelection.decode(selection.encode())
    queue.admin.retry(task_ids[0])
    queue.process_pending_tasks(fail)
    if not read_tasks:  # The database's clock may have a resolution of one second.
        update_tasks(queue, task_ids[:1], finished_at=selection.seen_at + timedelta(seconds=1))
    assert [queue.admin.retry(selection), queue.admin.retry(selection)] == [1, 0]
    assert [queue.get_task(task_id).status for task_id in task_ids] == ["failed", "pending"]


def test_tasks_that_match_later_are_not_deleted(queue):
    queue.add_tasks(NewTask("old") for _ in range(27))
    queue.admin.cancel(TaskFilter())
    confirmed_id, changed_id = queue.add_task("confirmed"), queue.add_task("changed")
    selection = queue.admin.select_tasks("delete", TaskFilter("pending"))
    assert queue.admin.retry(TaskFilter()) == 27
    queue.admin.cancel(changed_id)
    assert (len(selection), queue.admin.delete(selection)) == (2, 1)
    assert queue.get_task(confirmed_id) is None and len(queue.admin.find()) == 28
    assert not queue.admin.select_tasks("delete", TaskFilter("running"))
    for text in ("", "é", "AAAA", selection.encode()[:12]):
        with pytest.raises(InvalidSetting, match="nothing was changed"):
            TaskSelection.decode(text)


def test_selection_retries_a_dependency_and_its_dependent(queue):
    dependency_id = queue.add_task("first", max_retries=0)
    queue.add_task("second", depends_on=[dependency_id])
    queue.process_pending_tasks(fail)
    queue.admin.retry(queue.admin.select_tasks("retry", TaskFilter()))
    assert queue.admin.counts()["pending"] == 2
