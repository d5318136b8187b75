import threading
from datetime import timedelta

import pytest

from taskqueue import NewTask, Schedule, current_task
from taskqueue.web import _schedules

DEFERRED_NOTICE = "for a worker to run"


@pytest.mark.parametrize(("job", "status"), [(len, "completed"), (lambda _: 1 / 0, "failed")])
def test_runs_only_the_triggered_task(queue, create_client, wait_for_runs, job, status):
    queue.handler("job", max_retries=0)(job)
    other = queue.add_task("job", priority=9)
    queue.schedules.add(Schedule("job", "@yearly"))
    response = create_client(queue).apply_to_schedule("run", "job")
    wait_for_runs()
    state = queue.schedules.get("job")
    assert response.request.path == f"/tasks/{state.last_task_id}"
    assert (state.last_status, queue.get_task(other).status) == (status, "pending")


def test_task_stays_pending_without_handler_or_with_paused_type(sqlite_queue, create_client):
    sqlite_queue.schedules.add(Schedule("job", "@yearly"))
    client = create_client(sqlite_queue)
    assert DEFERRED_NOTICE in client.apply_to_schedule("run", "job").text
    sqlite_queue.handler("job")(len)
    sqlite_queue.admin.pause_type("default")
    assert DEFERRED_NOTICE in client.apply_to_schedule("run", "job").text
    assert [task.status for task in sqlite_queue.admin.find()] == ["pending"] * 2
    sqlite_queue.admin.resume_type("default")
    assert sqlite_queue.process_pending_tasks().completed == 2


def test_concurrent_worker_does_not_cause_a_second_attempt(
    make_queue, create_client, wait_for_runs, monkeypatch
):
    queue, run_in_thread = make_queue(backoff=3600), _schedules.run_in_thread

    def run_after_worker(queue, task_id):
        queue.process_pending_tasks()
        return run_in_thread(queue, task_id)

    monkeypatch.setattr(_schedules, "run_in_thread", run_after_worker)
    queue.handler("job")(lambda payload: 1 / 0)
    queue.schedules.add(Schedule("job", "@yearly", expires_after=timedelta(hours=2)))
    create_client(queue).apply_to_schedule("run", "job")
    wait_for_runs()
    [task] = queue.admin.find()
    assert (task.attempts, queue.admin.get_wait_reason(task.id).kind) == (1, "retry_delay")


def test_blocked_or_suspended_task_continues_without_delay(
    sqlite_queue, create_client, wait_for_runs
):
    queue, client = sqlite_queue, create_client(sqlite_queue)
    queue.handler("part")(len)
    queue.handler("job")(lambda payload: len(current_task().run_subtasks("all", [NewTask("part")])))
    queue.schedules.add(Schedule("job", "@yearly", NewTask("job", lock_key="k")))
    for _ in range(2):  # The first task is suspended, and keeps the lock key.
        client.apply_to_schedule("run", "job")
        wait_for_runs()
    queue.process_pending_tasks(limit=None)
    assert [task.status for task in queue.admin.find()] == ["completed"] * 4


def test_at_most_four_tasks_run_concurrently(sqlite_queue, create_client, wait_for_runs):
    release = threading.Event()
    sqlite_queue.handler("job")(lambda payload: release.wait(60))
    sqlite_queue.schedules.add(Schedule("job", "@yearly"))
    client = create_client(sqlite_queue)
    was_deferred = [
        DEFERRED_NOTICE in client.apply_to_schedule("run", "job").text for _ in range(5)
    ]
    release.set()
    wait_for_runs()
    assert was_deferred == [False] * 4 + [True]
    assert [task.status for task in sqlite_queue.admin.find()] == ["pending"] + ["completed"] * 4
