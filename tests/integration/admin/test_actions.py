from dataclasses import dataclass
from datetime import timedelta

import pytest

from scripts.benchmarks.finished_tasks import insert_finished_tasks
from taskqueue import NewTask, Schedule, TaskFilter, current_task
from taskqueue._model.task import FINAL_STATUSES
from taskqueue._runtime import get_runtime
from taskqueue.admin import _actions, _prune
from tests.integration.admin.support import (
    add_finished_task,
    get_ids,
    get_time_ago,
    keep_task_running,
    update_tasks,
)
from tests.support.queue_helpers import (
    HOUR,
    drain,
    execute_sql,
    fail,
    get_status_and_attempts,
    run_concurrently,
)

MATCH_ALL = TaskFilter()


def test_retry_resets_task_and_keeps_history(queue):
    def run(name, payload):
        current_task().set_progress(1, 2)
        fail(name, payload)

    task_id = queue.add_task("job", None, -HOUR, 2 * HOUR, max_retries=1, backoff=0)
    queue.process_pending_tasks(run, None)
    before = queue.get_task(task_id)
    assert (before.status, before.progress) == ("failed", (1, 2))
    assert queue.admin.retry(task_id) == 1
    task = queue.get_task(task_id)
    assert (task.status, task.attempts, task.expires_at) == ("pending", 0, before.expires_at)
    assert {task.error, task.progress, task.started_at, task.finished_at} == {None}
    assert task.scheduled_at >= before.finished_at
    queue.process_pending_tasks(fail, None)
    assert [attempt.number for attempt in queue.admin.history(task_id)] == [1, 2, 1, 2]


def test_retry_by_id_accepts_more_statuses_than_retry_by_filter(queue):
    task_ids = {status: add_finished_task(queue, status, status) for status in FINAL_STATUSES}
    later = queue.add_task("later", None, HOUR)
    assert queue.admin.affected("retry", MATCH_ALL) == 3
    assert queue.admin.retry(TaskFilter("completed")) == 0
    assert queue.admin.retry(MATCH_ALL) == 3
    assert queue.get_task(task_ids["expired"]).expires_at is None
    assert queue.admin.retry(task_ids["failed"]) == 0  # It is due already.
    assert sorted(drain(queue)) == ["cancelled", "expired", "failed"]
    assert queue.admin.retry([later, task_ids["completed"], later, 10**6, 2**70]) == 2
    assert sorted(drain(queue)) == ["completed", "later"]


def test_retry_of_completed_task_keeps_attempt_and_clears_result(queue):
    @queue.handler
    def job(payload):
        current_task().log("ran")
        return 42

    task_id = queue.add_task(job)
    queue.process_pending_tasks()
    before = queue.admin.history(task_id)
    queue.admin.retry(task_id)
    assert queue.get_task(task_id).result is None
    assert queue.admin.history(task_id) == before
    queue.process_pending_tasks()
    assert [(attempt.outcome, len(attempt.logs)) for attempt in queue.admin.history(task_id)] == [
        ("completed", 1)
    ] * 2


def test_retry_runs_interrupted_at_most_once_task(queue):
    task_id = add_finished_task(queue, "failed", max_retries=0)
    update_tasks(queue, [task_id], attempt_state=2, interrupted=1, cancel_requested=1)
    queue.admin.retry(task_id)
    assert drain(queue) == ["job"]
    assert get_status_and_attempts(queue, task_id) == ("completed", 1)


def test_retry_ignores_unique_key_of_pending_task(queue):
    old = [add_finished_task(queue, status, unique_key="k") for status in ("failed", "cancelled")]
    queue.add_task("job", unique_key="k")
    assert queue.admin.retry(old) == 2
    assert drain(queue) == ["job"] * 3


def test_task_can_be_retried_after_payload_class_is_fixed(make_queue):
    @dataclass
    class IncompatiblePayload:
        user: str

    @dataclass
    class CompatiblePayload:
        user_id: int

    def deploy(payload_type):
        def welcome(payload: payload_type): ...

        queue = make_queue(max_retries=0)
        queue.handler(welcome)
        return queue

    queue = deploy(IncompatiblePayload)
    task_id = queue.add_task("welcome", {"user_id": 7})
    queue.process_pending_tasks()
    assert "user" in queue.get_task(task_id).error
    assert queue.admin.retry(TaskFilter(name="welcome")) == 1
    assert deploy(CompatiblePayload).process_pending_tasks().completed == 1


def test_running_task_can_be_cancelled_but_not_deleted_or_retried(queue):
    task_id = queue.add_task("slow")
    with keep_task_running(queue, on_release=lambda: fail(None, None)):
        assert queue.admin.delete(task_id) == queue.admin.delete(MATCH_ALL) == 0
        assert queue.admin.retry(task_id) == 0
        assert queue.admin.cancel(MATCH_ALL) == 1
        assert queue.get_task(task_id).status == "running"
    assert queue.get_task(task_id).status == "cancelled"
    assert queue.admin.cancel(task_id) == 0


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_removing_unblocked_task_unblocks_next_task_of_lock_key(queue, action):
    _, unblocked, last = (queue.add_task("job", lock_key="k") for _ in range(3))
    with keep_task_running(queue):
        assert drain(queue) == []
    assert getattr(queue.admin, action)(unblocked) == 1
    assert get_ids(queue.get_pending_tasks()) == [last]


def test_actions_do_not_affect_other_apps(queue, make_queue):
    other = make_queue(app="other")
    other_task_ids = [add_finished_task(other, "failed"), other.add_task("job")]
    before, admin = other.admin.find(), queue.admin
    for apply_action in (admin.retry, admin.cancel, admin.delete):
        assert apply_action(other_task_ids) == apply_action(MATCH_ALL) == 0
    assert admin.prune(older_than=0) == 0
    admin.pause_type("default")
    assert other.admin.find() == before
    assert drain(other) == ["job"]


def test_filter_is_applied_in_batches_and_rechecked_under_lock(queue, monkeypatch):
    queue.add_tasks(NewTask("job", {"n": "odd" if n % 2 else "even"}) for n in range(20))
    oldest_odd = queue.admin.find(TaskFilter(text="odd"))[-1].id
    monkeypatch.setattr(_actions, "BATCH_SIZE", 3)
    apply_action, batch_sizes = _actions.apply_to_batch, []

    def apply_after_concurrent_update(store, action, batch, *arguments):
        batch_sizes.append(len(batch))
        queue.mark_completed(oldest_odd)
        return apply_action(store, action, batch, *arguments)

    monkeypatch.setattr(_actions, "apply_to_batch", apply_after_concurrent_update)
    assert queue.admin.delete(TaskFilter("pending", text="odd")) == 9
    assert batch_sizes == [3, 3, 3, 1]
    assert get_status_and_attempts(queue, oldest_odd) == ("completed", 1)


def test_prune_deletes_only_old_finished_tasks_with_history_and_logs(queue, engine):
    logged = queue.add_task("job", max_retries=0)
    queue.process_pending_tasks(lambda *_: current_task().log("line") or 1 / 0)
    old = [logged, *(add_finished_task(queue, status) for status in FINAL_STATUSES)]
    update_tasks(queue, old, finished_at=get_time_ago(2 * HOUR))
    kept = [add_finished_task(queue, "completed"), queue.add_task("waiting", None, -5 * HOUR)]
    update_tasks(queue, kept, created_at=get_time_ago(5 * HOUR))
    assert queue.admin.prune(older_than=HOUR, status="completed") == 1
    assert queue.admin.prune(older_than=3600) == 4
    assert get_ids(queue.admin.find()) == kept[::-1]
    for table in ("tasks_history", "tasks_logs"):
        assert execute_sql(engine, f"SELECT task_id FROM {table}") == []


def test_worker_prunes_one_batch_per_call(queue, monkeypatch):
    monkeypatch.setattr(_prune, "BATCH_SIZE", 2)
    queue.add_tasks(NewTask("job") for _ in range(3))
    drain(queue)
    assert get_runtime(queue).prune_batch(3600) == 60
    update_tasks(queue, get_ids(queue.admin.find()), finished_at=get_time_ago(2 * HOUR))
    results = [(get_runtime(queue).prune_batch(3600), len(queue.admin.find())) for _ in range(3)]
    assert results == [(0, 1), (0, 0), (60, 0)]


def test_two_prunes_and_a_worker_run_concurrently(queue, url):
    insert_finished_tasks(url, 900)
    queue.add_tasks(NewTask("job") for _ in range(200))

    def prune():
        return queue.admin.prune(older_than=timedelta(minutes=10))

    *pruned, task_names = run_concurrently(prune, prune, lambda: drain(queue))
    assert (sum(pruned), len(task_names), len(queue.admin.find(limit=2000))) == (900, 200, 200)


def test_schedule_keeps_last_status_after_task_is_deleted(queue):
    queue.schedules.add(Schedule("nightly", "0 3 * * *", NewTask("job", max_retries=0)))
    queue.schedules.trigger("nightly")
    queue.process_pending_tasks(fail)
    update_tasks(queue, get_ids(queue.admin.find()), finished_at=get_time_ago(HOUR))
    assert queue.admin.prune(older_than=60) == 1
    assert queue.schedules.get("nightly").last_status == "failed"
    queue.admin.delete(queue.schedules.trigger("nightly"))
    assert queue.schedules.get("nightly").last_status == "cancelled"


def test_paused_type_blocks_new_and_retried_tasks(queue):
    failed = add_finished_task(queue, "failed", "retried", type="email")
    queue.admin.pause_type("email")
    queue.admin.pause_type("email")
    queue.add_task("waits", type="email")
    queue.add_task("runs")
    queue.admin.retry(failed)
    assert (drain(queue), queue.admin.paused_types()) == (["runs"], ["email"])
    queue.admin.resume_type("email")
    assert sorted(drain(queue)) == ["retried", "waits"]
