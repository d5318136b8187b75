from tests.support.queue_helpers import HOUR, drain, get_status_and_attempts


def test_get_pending_tasks_returns_due_tasks_without_claiming(queue):
    due_ids = [queue.add_task("due", type="mail") for _ in range(12)]
    queue.add_task("future", scheduled_at=HOUR)
    queue.add_task("late", expires_at=-HOUR, priority=1)
    other_id = queue.add_task("other")

    assert [task.id for task in queue.get_pending_tasks()] == due_ids[:10]
    assert [task.id for task in queue.get_pending_tasks(100)] == [*due_ids, other_id]
    assert [task.id for task in queue.get_pending_tasks(only_type="default")] == [other_id]
    assert queue.get_pending_tasks(0) == []
    assert len(drain(queue)) == 13


def test_marking_requires_pending_task(queue):
    task_id = queue.add_task("a")
    assert queue.mark_completed(task_id) is True
    for non_pending_id in (task_id, task_id + 100, 0, -1, 2**70):
        assert queue.mark_completed(non_pending_id) is False
        assert queue.mark_failed(non_pending_id, "late") is False
    task = queue.get_task(task_id)
    assert (task.status, task.error, bool(task.finished_at)) == ("completed", None, True)
    assert [queue.get_task(missing_id) for missing_id in (task_id + 100, 0, 2**70)] == [None] * 3


def test_mark_failed_applies_retry_policy(queue):
    task_id = queue.add_task("a", max_retries=2, backoff=[0, HOUR])
    assert queue.mark_failed(task_id) is True
    assert [task.attempts for task in queue.get_pending_tasks()] == [1]
    assert queue.mark_failed(task_id, "second") is True
    assert (get_status_and_attempts(queue, task_id), queue.get_pending_tasks()) == (
        ("pending", 2),
        [],
    )
    assert queue.mark_failed(task_id, "nul \0") is True
    assert get_status_and_attempts(queue, task_id) == ("failed", 3)
    assert queue.get_task(task_id).error == "nul \\x00"


def test_mark_completed_applies_delete_on_success(queue):
    task_id = queue.add_task("a", delete_on_success=True)
    assert queue.mark_completed(task_id) is True
    assert queue.get_task(task_id) is None
