"""How a duplicate changes the pending task, and idempotency keys."""

import random
import threading
from datetime import UTC, datetime, timedelta

import pytest

from taskqueue import InvalidTask, NewTask, TaskQueueError
from tests.support.queue_helpers import (
    HOUR,
    drain,
    execute_sql,
    fail,
    get_status_and_attempts,
    get_task_names,
    run_concurrently,
    server_only,
)

FUTURE = datetime(2999, 1, 1, tzinfo=UTC)
REPLACE = {"unique_key": "k", "on_duplicate": "replace"}


@pytest.fixture(params=["add_task", "add_tasks", "one bulk add"])
def add_all(request, queue):
    """Adds tasks in order, and returns the stored tasks, oldest first."""

    def add_all(*tasks):
        if request.param == "one bulk add":
            queue.add_tasks(tasks)
        for task in tasks:
            if request.param == "add_tasks":
                queue.add_tasks([task])
            elif request.param == "add_task":
                times = task.scheduled_at, task.expires_at
                queue.add_task(task.name, task.payload, *times, **task.options)
        return queue.admin.find()[::-1]

    return add_all


@pytest.mark.parametrize("option", ["unique_key", "idempotency_key"])
def test_a_key_is_scoped_to_the_name(add_all, option):
    names = ["sync", "delete_account", "sync"]
    tasks = add_all(*(NewTask(name, **{option: "user:7"}) for name in names))
    assert [task.name for task in tasks] == ["sync", "delete_account"]


def test_unique_key_and_idempotency_key_do_not_collide(add_all):
    assert len(add_all(NewTask("a", unique_key="k"), NewTask("a", idempotency_key="k"))) == 2


@pytest.mark.parametrize("step", [1, -1])
def test_merge_keeps_earlier_time_and_higher_priority(queue, add_all, step):
    duplicates = [
        NewTask("job", {"n": 1}, 72 * HOUR, priority=5, unique_key="k"),
        NewTask("job", {"n": 2}, unique_key="k"),
    ][::step]
    _, task = add_all(NewTask("other", priority=4), *duplicates)
    assert (task.payload, task.priority) == (duplicates[0].payload, 5)
    assert drain(queue, only_type="default") == ["job", "other"]


def test_merge_keeps_later_expiry(add_all):
    tasks = add_all(
        *(NewTask("a", expires_at=at, unique_key="k") for at in (HOUR, FUTURE, HOUR)),
        *(NewTask("b", expires_at=at, unique_key="k") for at in (HOUR, None, HOUR)),
    )
    assert [task.expires_at for task in tasks] == [FUTURE, None]


def test_an_expired_add_does_not_take_the_key_or_replace_its_holder(queue, add_all):
    add_all(*(NewTask("job", {"n": n}, expires_at=n * HOUR, **REPLACE) for n in (-1, 1, -2)))
    assert [task.payload for task in queue.get_pending_tasks()] == [{"n": 1}]


def test_replace_takes_the_new_payload_time_and_options(queue, add_all):
    large_payload = {"type": "new", "text": "\0😀" * 2000}
    [task] = add_all(
        NewTask("job", {"n": 1}, expires_at=HOUR, priority=3, lock_key="a", **REPLACE),
        NewTask("job", large_payload, FUTURE, max_retries=0, **REPLACE),
    )
    assert (task.payload, task.type, task.priority) == (large_payload, "new", 3)
    assert (task.scheduled_at, task.expires_at, task.lock_key) == (FUTURE, None, None)
    assert drain(queue) == []

    assert queue.add_task("job", unique_key="k") == task.id
    payloads = []
    queue.process_pending_tasks(lambda _, payload: payloads.append(payload) or 1 / 0, 1, "new")
    assert (payloads, get_status_and_attempts(queue, task.id)) == ([large_payload], ("failed", 1))


def test_max_delay_bounds_the_postponement_from_the_first_add(add_all):
    delays = [timedelta(minutes=1), HOUR, 2 * HOUR]
    [task] = add_all(*(NewTask("job", None, at, max_delay=600, **REPLACE) for at in delays))
    assert abs(task.scheduled_at - task.created_at - timedelta(minutes=10)) < timedelta(seconds=5)


def test_constant_adds_cannot_postpone_a_task_past_max_delay(queue, engine):
    task_id = queue.add_task("job", {"n": 1}, HOUR, max_delay=2 * HOUR, **REPLACE)
    execute_sql(engine, "UPDATE tasks SET created_at = '2020-01-01 00:00:00'")
    assert queue.add_task("job", {"n": 2}, HOUR, max_delay=2 * HOUR, **REPLACE) == task_id
    assert [task.payload for task in queue.get_pending_tasks()] == [{"n": 2}]


def test_a_manual_consumer_does_not_complete_a_payload_that_it_has_not_seen(queue):
    queue.add_task("job", {"n": 1}, **REPLACE)
    [task] = queue.get_pending_tasks()
    queue.add_task("job", {"n": 2}, **REPLACE)
    assert not queue.mark_completed(task.id)
    [task] = queue.get_pending_tasks()
    assert task.payload.pop("n") == 2
    assert queue.mark_completed(task.id)


def test_a_manual_consumer_checks_payloads_after_other_reads_and_errors(queue, engine):
    queue.add_task("job", {"n": 1}, type="mail", **REPLACE)
    [task] = queue.get_pending_tasks(only_type="mail")
    assert queue.get_pending_tasks(only_type="reports") == []
    queue.add_task("job", {"n": 2}, type="mail", **REPLACE)
    execute_sql(engine, "ALTER TABLE tasks RENAME TO renamed_tasks")
    try:
        with pytest.raises(TaskQueueError):
            queue.mark_completed(task.id)
    finally:
        execute_sql(engine, "ALTER TABLE renamed_tasks RENAME TO tasks")
    assert not queue.mark_completed(task.id)
    assert [task.payload for task in queue.get_pending_tasks()] == [{"n": 2}]


def test_a_merge_does_not_bypass_a_pause(queue):
    queue.admin.pause_type("default")
    queue.add_task("job", unique_key="k")
    assert drain(queue) == []
    queue.add_task("job", priority=1, unique_key="k")
    assert drain(queue) == []
    queue.admin.resume_type("default")
    assert drain(queue) == ["job"]


def test_concurrent_duplicates_merge_into_one_task(queue):
    def add(number):
        times = [FUTURE - number * HOUR] * 5
        return {queue.add_task("job", None, at, priority=number, unique_key="k") for at in times}

    [task_id] = set().union(*run_concurrently(*(lambda n=n: add(n) for n in range(6))))
    task = queue.get_task(task_id)
    assert (task.priority, task.scheduled_at) == (5, FUTURE - 5 * HOUR)


def test_concurrent_bulk_adds_with_overlapping_keys_succeed_beside_workers(queue):
    def add_and_drain(seed):
        rng = random.Random(seed)
        for _ in range(15):
            queue.add_tasks(NewTask("job", unique_key=key) for key in rng.sample("abcdef", 3))
            drain(queue)

    run_concurrently(*(lambda seed=seed: add_and_drain(seed) for seed in range(4)))
    drain(queue)
    assert {task.status for task in queue.admin.find(limit=1000)} == {"completed"}


def test_the_last_replacement_of_each_producer_is_never_lost_to_a_claim(queue):
    last_seen, finished_producers = {}, threading.Semaphore(0)

    def record_payload(name, payload):
        last_seen[name] = payload["n"]

    def produce(name):
        for number in range(40):
            queue.add_task(name, {"n": number}, **REPLACE)
        finished_producers.release()

    def consume():
        for _ in "ab":
            while not finished_producers.acquire(timeout=0.001):
                queue.process_pending_tasks(record_payload, None)
        queue.process_pending_tasks(record_payload, None)

    run_concurrently(lambda: produce("a"), lambda: produce("b"), consume)
    assert last_seen == {"a": 39, "b": 39}


def test_an_idempotency_key_returns_the_first_id_in_every_status(make_queue):
    queue = make_queue(delete_on_success=True, backoff=0)

    def add(**options):
        return queue.add_task("charge", idempotency_key="order:1", **options)

    task_id = add(expires_at=-HOUR, max_retries=0)
    ids_by_status = {}

    def add_again(*_):
        assert queue.add_tasks([NewTask("charge", idempotency_key="order:1")]) == 0
        ids_by_status[queue.get_task(task_id).status] = add(priority=9)

    add_again()
    for change_status in (
        lambda: drain(queue),
        lambda: queue.admin.retry(task_id) and queue.admin.cancel(task_id),
        lambda: queue.admin.retry(task_id) and queue.mark_failed(task_id),
        lambda: queue.admin.retry(task_id) and queue.process_pending_tasks(add_again),
    ):
        change_status()
        add_again()
    statuses = ["pending", "expired", "cancelled", "failed", "running", "completed"]
    assert ids_by_status == dict.fromkeys(statuses, task_id)
    task = queue.get_task(task_id)
    assert (task.idempotency_key, task.priority) == ("order:1", 0)
    assert queue.admin.delete(task_id) == 1
    assert add() != task_id


def test_idempotency_key_still_deduplicates_after_failed_attempt(queue):
    task_id = queue.add_task("charge", idempotency_key="k", backoff=HOUR)
    queue.process_pending_tasks(fail)
    assert queue.add_task("charge", idempotency_key="k") == task_id
    assert drain(queue) == []


def test_concurrent_adds_with_idempotency_keys_run_once_each(queue, engine):
    def add_and_run():
        task_ids, run_names = [], []
        for number in range(8):
            task_ids.append(queue.add_task(str(number), idempotency_key="k"))
            run_names += drain(queue)
        return task_ids, run_names

    results = run_concurrently(*[add_and_run] * 4)
    assert len({tuple(task_ids) for task_ids, _ in results}) == 1
    assert sorted(name for _, names in results for name in names) == list("01234567")
    assert get_task_names(engine) == list("01234567")


@server_only
def test_an_open_duplicate_add_does_not_delay_the_task_with_its_idempotency_key(queue, engine):
    task_id = queue.add_task("charge", idempotency_key="k")
    with engine.begin() as connection:
        assert queue.add_task("charge", idempotency_key="k", connection=connection) == task_id
        assert drain(queue) == ["charge"]


@server_only
def test_an_idempotency_key_is_found_past_the_callers_snapshot(queue, engine):
    with engine.begin() as connection:
        connection.exec_driver_sql("SELECT id FROM tasks").all()
        task_id = queue.add_task("charge", idempotency_key="k")
        assert drain(queue) == ["charge"]
        assert queue.add_task("charge", idempotency_key="k", connection=connection) == task_id
    assert get_status_and_attempts(queue, task_id) == ("completed", 1)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"on_duplicate": "replace"}, "without unique_key"),
        ({"unique_key": "k", "on_duplicate": "merge"}, "'keep' or 'replace', not 'merge'"),
        ({"unique_key": "k", "max_delay": 5}, "max_delay=5 .* on_duplicate='replace'"),
        (REPLACE | {"max_delay": -1}, "max_delay=-1"),
        ({"unique_key": "k", "idempotency_key": "k"}, "not both"),
        ({"idempotency_key": ""}, "idempotency_key"),
        ({"idempotency_key": 7}, "idempotency_key must be a string"),
    ],
)
def test_invalid_options_are_rejected(options, expected_message):
    with pytest.raises(InvalidTask, match=expected_message):
        NewTask("job", **options)
