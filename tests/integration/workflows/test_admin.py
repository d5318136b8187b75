"""`queue.admin` on workflows: inspection, retries from the start, and health."""

from datetime import UTC, datetime

import pytest

from taskqueue import Fail, InvalidSetting, NewTask, NotFound, Schedule, TaskFilter, current_task
from taskqueue._runtime import get_runtime
from taskqueue.admin import Count, RelatedTask, Workflow, _backlog, _workflow
from tests.support.queue_helpers import HOUR, drain, execute_sql, get_task_names


def run_due(queue, **options):
    queue.process_pending_tasks(limit=None, **options)


def test_retry_resumes_and_retry_from_start_repeats_everything(queue, engine):
    calls = []

    @queue.handler
    def parent(payload):
        task = current_task()
        task.run_step("step", calls.append, "step")
        task.run_subtasks("parts", [NewTask("part"), NewTask("part")])
        calls.append(task.wait_for_signal("approval"))
        raise Fail("expected")

    queue.handler("part", delete_on_success=True)(lambda payload: calls.append("part"))
    queue.handler("first")(lambda payload: None)
    task_id = queue.add_task(parent, depends_on=[NewTask("first")])
    queue.send_signal(task_id, "approval", "old")
    run_due(queue)
    assert queue.admin.retry(task_id) == 1
    run_due(queue)
    assert calls == ["step", "part", "part", "old", "old"]

    assert queue.admin.retry(TaskFilter("failed"), from_start=True) == 1
    assert get_task_names(engine) == ["first", "parent"]
    counter_sum = "unfinished_count + failed_count + retained_count"
    assert execute_sql(engine, f"SELECT {counter_sum} FROM tasks WHERE name = 'parent'") == [0]
    run_due(queue)
    assert calls[5:] == ["step", "part", "part"]
    workflow = queue.admin.get_workflow(task_id)
    assert workflow.waiting_for == "signal 'approval'"
    assert (workflow.dependencies.count, workflow.subtasks.finished_count) == (1, 2)
    assert (workflow.step_count, workflow.signal_count) == (3, Count(0))


def test_retry_from_start_cancels_the_subtasks_of_a_suspended_task(queue):
    @queue.handler
    def parent(payload):
        current_task().run_subtasks("parts", [NewTask("part", type="other")])

    task_id = queue.add_task(parent, lock_key="k")
    run_due(queue, only_type="default")
    [old_subtask] = queue.admin.get_workflow(task_id).subtasks.tasks
    assert queue.admin.get_workflow(old_subtask.id).parent.id == task_id
    assert queue.admin.retry(task_id) == 0
    assert queue.admin.retry(task_id, from_start=True) == 1
    assert "retried from the start" in queue.get_task(old_subtask.id).error
    run_due(queue, only_type="default")
    assert drain(queue, only_type="other") == ["part"]
    run_due(queue)
    assert queue.get_task(task_id).status == "completed"
    assert queue.get_task(old_subtask.id).status == "cancelled"


def test_workflow_has_exact_progress_and_bounded_lists(queue, monkeypatch):
    monkeypatch.setattr(_workflow, "_SAMPLE_SIZE", 6)
    root_id = queue.add_task("root")
    parts = [
        NewTask("part", type="early" if n < 4 else "late", depends_on=[root_id]) for n in range(9)
    ]
    join_id = queue.add_task("join", depends_on=parts)
    drain(queue, only_type=["default", "early"])
    workflow = queue.admin.get_workflow(join_id, limit=3)
    assert (workflow.dependencies.finished_count, workflow.dependencies.count) == (4, 9)
    statuses = [task.status for task in workflow.dependencies.tasks]
    assert statuses == ["completed", "pending", "pending"]
    assert workflow.waiting_for.startswith("5 of its 9 dependencies, including ")
    workflow = queue.admin.get_workflow(root_id, limit=2)
    assert (len(workflow.dependents), workflow.dependent_count) == (2, Count(6, capped=True))

    last_id = queue.add_task("last", depends_on=[join_id])
    [part] = queue.admin.find(TaskFilter(type="late"), limit=1)
    queue.admin.cancel(part.id)
    cause = queue.admin.get_workflow(last_id).failure_cause
    assert cause == RelatedTask(part.id, "part", "cancelled")
    assert queue.admin.get_workflow(queue.add_task("plain")) == Workflow()
    with pytest.raises(NotFound):
        queue.admin.get_workflow(2**62)
    with pytest.raises(InvalidSetting, match="limit=501"):
        queue.admin.get_workflow(join_id, limit=501)


def test_waiting_tasks_are_not_overdue_and_hide_no_overdue_task(queue, engine, monkeypatch):
    monkeypatch.setattr(_backlog, "_SAMPLE_SIZE", 1)
    queue.handler("signalled")(lambda payload: current_task().wait_for_signal("never"))
    queue.handler("sleeping")(lambda payload: current_task().sleep("pause", HOUR))
    task_ids = [queue.add_task("signalled", lock_key="k"), queue.add_task("sleeping")]
    task_ids.append(queue.add_task("dependent", depends_on=task_ids.copy()))
    run_due(queue)
    schedules = get_runtime(queue).store.tables.schedules
    for task_id in task_ids:
        queue.schedules.add(Schedule(f"schedule-{task_id}", "0 0 1 1 *", NewTask("sleeping")))
        update = schedules.update().where(schedules.c.name == f"schedule-{task_id}")
        with engine.begin() as connection:
            overdue_at = datetime.now(UTC) - HOUR
            connection.execute(update.values(last_task_id=task_id, next_run_at=overdue_at))
    assert queue.admin.health(max_age=0).problems == []
    assert queue.admin.overview().oldest_due_age is None

    queue.add_task("sleeping", None, datetime.now(UTC) - HOUR, type="blocked", lock_key="k")
    run_due(queue)
    [problem] = queue.admin.health().problems
    assert "type 'blocked'" in problem
