import sqlite3
import threading
from contextlib import closing

import pytest

from taskqueue import NewTask
from tests.support.queue_helpers import (
    HOUR,
    drain,
    fail,
    get_status_and_attempts,
    get_task_names,
    run_concurrently,
    server_only,
)


def test_a_key_merges_until_the_first_claim(queue):
    first_id = queue.add_task("job", {"n": 1}, unique_key="k")
    assert queue.add_task("job", {"n": 2}, unique_key="k") == first_id
    assert queue.get_task(first_id).payload == {"n": 1}
    ids_added_while_running = []

    queue.process_pending_tasks(
        lambda *_: ids_added_while_running.append(queue.add_task("job", unique_key="k")), 1
    )

    assert ids_added_while_running[0] != first_id
    assert queue.add_task("job", unique_key="k") == ids_added_while_running[0]
    assert drain(queue) == ["job"]
    assert queue.get_task(first_id).unique_key == "k"


def test_a_bulk_add_counts_only_new_tasks(queue):
    queue.add_task("old", unique_key="old")
    keys = ["old", "new", None, "new", None, "other"]
    assert queue.add_tasks(NewTask(key or "plain", unique_key=key) for key in keys) == 4
    assert drain(queue) == ["old", "new", "plain", "plain", "other"]


def test_duplicate_is_not_merged_into_expired_or_completed_task(queue):
    expired_id = queue.add_task("a", expires_at=-HOUR, unique_key="a")
    queue.add_task("b", expires_at=-HOUR, unique_key="b")
    queue.mark_completed(queue.add_task("c", unique_key="c"))

    assert queue.add_task("a", unique_key="a") != expired_id
    assert queue.add_tasks(NewTask(key, unique_key=key) for key in "bc") == 2
    assert drain(queue) == ["a", "b", "c"]


def test_retried_task_and_new_task_with_same_key_both_run(queue):
    retried_id = queue.add_task("retried", unique_key="a", backoff=0)
    marked_id = queue.add_task("marked", unique_key="b", backoff=0)

    def add_again_and_fail(name, payload):
        queue.add_task("retried", unique_key="a")
        fail(name, payload)

    queue.process_pending_tasks(add_again_and_fail, 1)
    queue.mark_failed(marked_id)
    queue.add_task("marked", unique_key="b")

    assert sorted(drain(queue)) == ["marked", "marked", "retried", "retried"]
    assert get_status_and_attempts(queue, retried_id) == ("completed", 2)


def test_manually_retried_task_and_new_task_with_same_key_both_run(queue):
    failed_id = queue.add_task("failed", unique_key="k", max_retries=0)
    queue.process_pending_tasks(fail)
    queue.add_task("failed", unique_key="k")
    assert queue.admin.retry(failed_id) == 1
    assert sorted(drain(queue)) == ["failed", "failed"]


def test_concurrent_producers_create_one_task_per_key(queue, engine):
    def add_keyed_tasks():
        return [queue.add_task(str(n), unique_key=str(n)) for n in range(10)]

    first_ids, *other_results = run_concurrently(*[add_keyed_tasks] * 6)
    assert other_results == [first_ids] * 5
    assert len(get_task_names(engine)) == 10


def test_no_duplicate_is_lost_while_worker_runs(queue):
    version, observed_versions, producer_done = [0], [], threading.Event()

    def produce():
        for _ in range(60):
            version[0] += 1
            queue.add_task("rebuild", unique_key="k")
        producer_done.set()

    def consume():
        while not producer_done.wait(0.001):
            queue.process_pending_tasks(lambda *_: observed_versions.append(version[0]), None)
        queue.process_pending_tasks(lambda *_: observed_versions.append(version[0]), None)

    run_concurrently(produce, consume)
    assert observed_versions[-1] == 60


@server_only
def test_a_merged_task_waits_for_the_callers_commit(queue, engine):
    task_id = queue.add_task("single", unique_key="a")
    queue.add_task("bulk", unique_key="b")
    queue.add_task("free")
    with engine.begin() as connection:
        assert queue.add_task("single", unique_key="a", connection=connection) == task_id
        assert queue.add_tasks([NewTask("bulk", unique_key="b")], connection=connection) == 0
        assert drain(queue) == ["free"]
    assert drain(queue) == ["single", "bulk"]


def test_bulk_adds_with_the_same_keys_in_opposite_orders_both_succeed(queue):
    tasks = [NewTask(str(n), unique_key=str(n)) for n in range(300)]
    added_counts = run_concurrently(
        lambda: queue.add_tasks(tasks), lambda: queue.add_tasks(reversed(tasks))
    )
    assert sum(added_counts) == len(drain(queue)) == 300


@server_only
def test_duplicate_is_not_merged_into_task_completed_after_callers_snapshot(queue, engine):
    first_id = queue.add_task("ran", unique_key="k")
    with engine.begin() as connection:
        connection.exec_driver_sql("SELECT id FROM tasks").all()
        assert drain(queue) == ["ran"]
        task_id = queue.add_task("ran", unique_key="k", connection=connection)
    assert task_id != first_id
    assert get_status_and_attempts(queue, task_id) == ("pending", 0)


@pytest.mark.only("sqlite", reason="a read transaction cannot wait for the write lock")
def test_a_callers_deferred_transaction_waits_for_the_lock(queue, engine):
    with closing(sqlite3.connect(engine.url.database, check_same_thread=False)) as lock_holder:
        lock_holder.execute("BEGIN IMMEDIATE")
        (release_timer := threading.Timer(0.3, lock_holder.commit)).start()
        with closing(sqlite3.connect(engine.url.database, timeout=60)) as caller:
            caller.execute("BEGIN")
            tasks = [NewTask("job", unique_key=key) for key in "ab"]
            try:
                assert queue.add_tasks(tasks, connection=caller) == 2
            finally:
                release_timer.join()
