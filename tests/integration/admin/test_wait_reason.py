"""`get_wait_reason`, read through a queue that has no handlers."""

from datetime import timedelta

import pytest

from taskqueue import ConcurrencyLimit, NewTask, NotFound, RateLimit, current_task
from taskqueue.admin import Count, _wait_reason
from tests.support.queue_helpers import execute_sql

HOUR = timedelta(hours=1)


@pytest.fixture
def get_reason(make_queue):
    return make_queue().admin.get_wait_reason


def run_in_handler(queue, function, *, limits=None, payload=None, only_type=None, **options):
    """Return the id of a task named `job`, and the result of `function` while that task runs."""
    results = []
    queue.handler("job", limits=limits)(lambda payload: results.append(function()))
    task_id = queue.add_task("job", payload, priority=100, **options)
    queue.process_pending_tasks(limit=1, only_type=only_type)
    assert results, queue.get_task(task_id).error
    return task_id, results[0]


def test_reasons_follow_their_precedence(queue, get_reason):
    first_id = queue.add_task("first", lock_key="k", type="mail")
    dependency_id = queue.add_task("dependency")
    task_id = queue.add_task(
        "job", None, HOUR, type="mail", lock_key="k", depends_on=[dependency_id]
    )
    queue.admin.pause_type("mail")
    reason = get_reason(task_id)
    assert (reason.kind, reason.task_id) == ("dependency", dependency_id)
    assert str(reason) == f"The task waits for dependency {dependency_id} 'dependency'."
    queue.mark_completed(dependency_id)
    assert get_reason(dependency_id) is None
    reason = get_reason(task_id)
    assert (reason.kind, reason.until) == ("scheduled", queue.get_task(task_id).scheduled_at)
    queue.admin.retry(task_id)
    assert str(get_reason(task_id)) == "The task's type 'mail' is paused."
    queue.admin.resume_type("mail")
    reason = get_reason(task_id)
    assert (reason.kind, reason.task_id, reason.name) == ("lock_key", first_id, "k")
    queue.admin.cancel(first_id)
    assert get_reason(task_id).kind == "no_worker"
    assert "taskqueue process" in str(get_reason(task_id))
    assert get_reason(queue.add_task("job", None, -2 * HOUR, -HOUR)).kind == "expiry"
    for unknown_id in (10**6, 2**70):
        with pytest.raises(NotFound):
            get_reason(unknown_id)


def test_suspended_and_retrying_tasks(make_queue, get_reason, engine):
    queue = make_queue(backoff=3600)
    handlers = {
        "signal": lambda payload: current_task().wait_for_signal("approval", timeout=HOUR),
        "sleep": lambda payload: current_task().sleep("delay", HOUR),
        "subtask": lambda payload: current_task().run_subtasks("parts", [NewTask("part")]),
        "retry_delay": lambda payload: 1 / 0,
    }
    task_ids = {kind: queue.add_task(queue.handler(kind)(each)) for kind, each in handlers.items()}
    execute_sql(engine, "UPDATE tasks SET error = 'Earlier failure', attempts = 1")
    queue.process_pending_tasks(limit=None)
    assert queue.get_task(task_ids["sleep"]).error is None
    for kind, task_id in task_ids.items():
        reason = get_reason(task_id)
        assert reason.kind == kind
        assert kind.replace("_", " ") in str(reason)
    assert queue.get_task(get_reason(task_ids["subtask"]).task_id).name == "part"
    queue.send_signal(task_ids["signal"], "approval")
    assert get_reason(task_ids["signal"]).kind == "no_worker"


def test_live_worker_with_a_lock_key_and_a_backlog(queue, get_reason, engine, monkeypatch):
    monkeypatch.setattr(_wait_reason, "_MAX_COUNT_PER_ROUTE", 5)
    queue.add_tasks([NewTask("job", type="other")] * 3)
    task_ids = {"handler": queue.add_task("unknown"), "type": queue.add_task("job", type="other")}
    task_ids |= {index: queue.add_task("job") for index in range(7)}
    task_ids["lock"] = queue.add_task("job", lock_key="k")

    def read_reasons():
        execute_sql(engine, f"UPDATE tasks SET pending_group = 2 WHERE id = {task_ids[5]}")
        queue.admin.cancel(current_task().id)
        all_ids = task_ids | {"running": current_task().id}
        return {label: get_reason(task_id) for label, task_id in all_ids.items()}

    holder_id, reasons = run_in_handler(queue, read_reasons, only_type="default", lock_key="k")
    assert str(reasons["handler"]) == "No live worker has the handler 'unknown'."
    assert str(reasons["type"]).endswith("and serves the type 'other'.")
    assert (reasons["lock"].kind, reasons["lock"].task_id) == ("lock_key", holder_id)
    assert [reasons[index].position for index in (0, 3, 6)] == [Count(1), Count(4), Count(6, True)]
    assert str(reasons[3]) == "The task is due, at position 4 in the backlog."
    assert (reasons[5].kind, reasons["running"].kind) == ("isolation", "cancellation")


def test_limits_apply_to_tasks_that_no_claim_has_blocked(queue, get_reason):
    def read_reasons():
        return [get_reason(queue.add_task("job", {"user": user})) for user in (7, 8)]

    limits = [ConcurrencyLimit("per user", 1, key="user")]
    _, (same, other) = run_in_handler(queue, read_reasons, limits=limits, payload={"user": 7})
    assert (same.kind, same.name, same.limit_key) == ("limit", "per user", "7")
    assert other.kind == "backlog"
    queue.admin.set_limit("per user", 0, key=9)
    assert "set its count to 0" in str(get_reason(queue.add_task("job", {"user": 9})))


def test_rate_limit_without_a_key_outlasts_its_worker(queue, get_reason):
    run_in_handler(queue, bool, limits=[RateLimit("api", 1, HOUR)])
    task_id = queue.add_task("job")
    reason = get_reason(task_id)
    assert "rate limit 'api'" in str(reason)
    assert HOUR / 2 < reason.until - queue.get_task(task_id).created_at < 2 * HOUR
    assert get_reason(queue.add_task("unlimited")).position == Count(1)
