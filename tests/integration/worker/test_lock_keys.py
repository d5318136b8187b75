"""One task per `lock_key` runs at a time, and blocked tasks do not delay other tasks."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta

import pytest

from taskqueue import NewTask, Retry, Summary, current_task
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


def drain_ids(queue, concurrency=1, only_type=None):
    """Run all due tasks, and return their ids in start order."""
    started_ids = []
    queue.process_pending_tasks(
        lambda name, payload: started_ids.append(current_task().id),
        None,
        only_type,
        concurrency=concurrency,
    )
    return started_ids


@contextmanager
def hold_lock_key(queue, key):
    """Keep a task with `lock_key=key` running for the duration of the block."""
    started, released = threading.Event(), threading.Event()

    def wait_for_release(name, payload):
        started.set()
        released.wait(TIMEOUT_SECONDS)

    queue.add_task("hold", type="hold", lock_key=key)
    thread = threading.Thread(
        target=queue.process_pending_tasks,
        args=(wait_for_release, 1, "hold"),
        name="test-lock-holder",
    )
    thread.start()
    try:
        assert started.wait(TIMEOUT_SECONDS)
        yield
    finally:
        released.set()
        thread.join()


def test_lock_key_is_exclusive_across_workers_processes_and_slots(project):
    workers = [
        project.start_worker("--processes", 2, "--concurrency", 3),
        project.start_worker("--concurrency", 3),
    ]
    project.wait_until(lambda: len(project.get_events("import")) == 5, "every child to load")
    key_by_task_id = {
        project.add_job({"lock_key": f"k{n % 3}"}, seconds=0.01): n % 3 for n in range(90)
    }
    project.wait_for_status("completed", *key_by_task_id)
    assert [worker.stop() for worker in workers] == ["", ""]
    assert project.get_states(key_by_task_id) == {("completed", 1)}
    for key in range(3):
        key_events = [
            (record["id"], record["event"])
            for record in project.get_events()
            if key_by_task_id.get(record.get("id")) == key
        ]
        assert [event for _, event in key_events] == ["start", "end"] * 30
        assert [task_id for task_id, _ in key_events[::2]] == [
            task_id for task_id, _ in key_events[1::2]
        ]


def test_blocked_tasks_run_in_order_regardless_of_name(queue):
    with hold_lock_key(queue, "k"):
        low_priority_ids = [queue.add_task(name, lock_key="k") for name in "abab"]
        high_priority_id = queue.add_task("c", lock_key="k", priority=1)
        assert drain_ids(queue) == []
    assert drain_ids(queue, concurrency=4) == [high_priority_id, *low_priority_ids]
    assert {queue.get_task(task_id).attempts for task_id in low_priority_ids} == {1}


def test_other_keys_and_other_apps_are_not_blocked(make_queue):
    queue, other_queue = make_queue(), make_queue(app="other")
    key = "k" * 5000
    with hold_lock_key(queue, key):
        queue.add_task("same", lock_key=key)
        unblocked_ids = [queue.add_task("free", lock_key=k) for k in (key + " ", key.upper(), None)]
        other_app_id = other_queue.add_task("same", lock_key=key)
        assert (drain_ids(queue), drain_ids(other_queue)) == (unblocked_ids, [other_app_id])


def test_task_in_backoff_does_not_hold_lock_key(queue):
    def callback(name, payload):
        if name == "bad":
            raise Retry(after=3600)

    for name in ("bad", "good"):
        queue.add_task(name, lock_key="k")
    summary = queue.process_pending_tasks(callback, limit=None, concurrency=2)
    assert summary == Summary(completed=1, retried=1, processed=2)


def test_expired_blocked_task_does_not_block_next(queue):
    with hold_lock_key(queue, "k"):
        expiring_id = queue.add_task("job", expires_at=timedelta(seconds=0.5), lock_key="k")
        non_expiring_id = queue.add_task("job", lock_key="k")
        assert drain_ids(queue) == []
        time.sleep(0.6)
    assert drain_ids(queue) == [non_expiring_id]
    assert queue.get_task(expiring_id).status == "expired"


def test_blocked_task_without_worker_does_not_block_next(queue):
    queue.handler("known")(lambda payload: None)
    with hold_lock_key(queue, "k"):
        no_handler_id = queue.add_task("unknown", lock_key="k")
        other_type_id = queue.add_task("known", lock_key="k", type="other")
        for _ in range(3):
            queue.add_task("known", lock_key="k")
        assert drain_ids(queue) == []
    assert queue.process_pending_tasks(limit=None, only_type="default").completed == 3
    assert drain_ids(queue) == [no_handler_id, other_type_id]


def test_manually_completed_blocked_task_does_not_block_next(queue):
    with hold_lock_key(queue, "k"):
        first_id, second_id = (queue.add_task("job", lock_key="k") for _ in range(2))
        assert drain_ids(queue) == []
    assert queue.mark_completed(first_id)
    assert drain_ids(queue) == [second_id]


def test_blocked_task_deleted_by_sql_does_not_block_next(make_queue, engine):
    queue = make_queue(lease=1)
    with hold_lock_key(queue, "k"):
        first_id, second_id = (queue.add_task("job", lock_key="k") for _ in range(2))
        assert drain_ids(queue) == []
    with engine.begin() as connection:
        connection.exec_driver_sql(f"DELETE FROM tasks WHERE id = {first_id}")
    assert wait_until(lambda: drain_ids(queue), "the second task to run") == [second_id]


def test_large_blocked_backlog_does_not_delay_other_tasks(queue, engine):
    with hold_lock_key(queue, "k"):
        queue.add_tasks(NewTask("blocked", lock_key="k") for _ in range(3000))
        unblocked_ids = [queue.add_task("free") for _ in range(3)]
        assert drain_ids(queue) == unblocked_ids
    assert queue.process_pending_tasks(lambda name, payload: None, limit=20).completed == 20
    with engine.connect() as connection:
        rows = connection.exec_driver_sql("SELECT status, attempts FROM tasks WHERE name='blocked'")
        assert Counter(map(tuple, rows)) == {("completed", 1): 20, ("pending", 0): 2980}


@pytest.mark.parametrize("options", [{"delete_on_success": True}, {"max_retries": 0}, {}])
def test_completion_in_task_transaction_releases_lock_key(queue, options):
    queue.add_tasks(NewTask("job", lock_key="k", **options) for _ in range(5))
    summary = queue.process_pending_tasks(
        lambda name, payload: current_task().connection and None, limit=None, concurrency=3
    )
    assert summary == Summary(completed=5, processed=5)


def test_process_command_does_not_wait_for_held_lock_key(sqlite_project):
    with hold_lock_key(sqlite_project.queue, "k"):
        blocked_id, unblocked_id = (
            sqlite_project.add_job({"lock_key": "k"}),
            sqlite_project.add_job(),
        )
        assert sqlite_project.run_process_command("--type", "default") == ""
        assert (sqlite_project.get_state(blocked_id), sqlite_project.get_state(unblocked_id)) == (
            ("pending", 0),
            ("completed", 1),
        )


def test_each_key_unblocks_its_own_tasks_in_order(queue):
    queue.add_tasks(NewTask("a", lock_key=f"k{n % 60}") for n in range(300))
    started_ids = drain_ids(queue)
    assert sorted(started_ids) == sorted(task.id for task in queue.admin.find(limit=1000))
    for key in range(60):
        key_task_ids = sorted(started_ids)[key::60]  # Ids are not consecutive on Galera.
        assert [task_id for task_id in started_ids if task_id in key_task_ids] == key_task_ids
