"""Batch handlers in the calling process."""

import asyncio
import contextvars
import threading
from dataclasses import dataclass

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from taskqueue import (
    ConcurrencyLimit,
    Fail,
    InvalidSetting,
    NewTask,
    RateLimit,
    Retry,
    Snooze,
    Summary,
    TaskContextError,
    TaskQueue,
    current_batch,
    current_task,
)
from taskqueue.testing import advance_time, run_all, run_handler
from tests.support.drivers import ASYNC_DRIVERS, with_known_drivers
from tests.support.queue_helpers import execute_sql, get_ledger_entries, get_status_and_attempts
from tests.support.waiting import wait_until


@dataclass
class Entry:
    n: int


@pytest.fixture
def ledger_engine(queue, engine):
    execute_sql(engine, "CREATE TABLE ledger (n INTEGER)")
    return engine


def insert_entries(connection, entries):
    rows = [{"n": entry.n} for entry in entries]
    connection.execute(sa.text("INSERT INTO ledger VALUES (:n)"), rows)


def add_entries(queue, count, name="write", **options):
    return [queue.add_task(name, {"n": n}, **options) for n in range(count)]


def get_states(queue, task_ids):
    return [get_status_and_attempts(queue, task_id) for task_id in task_ids]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_calls_are_full_beside_other_handlers_and_obey_the_run_limit(queue, concurrency):
    sizes, single_payloads = [], []
    queue.handler("single")(lambda payload: single_payloads.append(payload))

    @queue.batch_handler(max_size=10, max_wait=3600)
    def write(entries: list[Entry]):
        sizes.append(len(entries))
        assert [task.payload["n"] for task in current_batch().tasks] == [e.n for e in entries]

    queue.add_tasks(task for n in range(25) for task in (write.task(Entry(n)), NewTask("single")))
    assert queue.process_pending_tasks(limit=13, concurrency=concurrency).completed == 13
    assert sizes == [10]
    summary = queue.process_pending_tasks(limit=None, concurrency=concurrency)
    assert summary == Summary(completed=37, processed=37)
    assert (sorted(sizes), len(single_payloads)) == ([5, 10, 10], 25)


def test_raising_call_is_split_until_only_the_failing_task_uses_an_attempt(queue, ledger_engine):
    failed_ids = []

    @queue.batch_handler(on_failure=lambda task, error: failed_ids.append(task.id))
    def write(entries: list[Entry]):
        insert_entries(current_batch().connection, entries)
        if Entry(5) in entries:
            raise Fail("five")
        return [entry.n * 2 for entry in entries]

    task_ids = add_entries(queue, 12)
    assert queue.process_pending_tasks(limit=None) == Summary(completed=11, failed=1, processed=12)
    assert get_ledger_entries(ledger_engine) == [n for n in range(12) if n != 5]
    assert failed_ids == [task_ids[5]]
    assert {attempts for _, attempts in get_states(queue, task_ids)} == {1}
    assert [queue.get_task(task_id).result for task_id in task_ids[4:7]] == [8, None, 12]


def test_retried_tasks_share_a_call_again_after_a_split(queue):
    sizes = []

    @queue.batch_handler
    def write(payloads):
        sizes.append(len(payloads))
        raise Fail("service unavailable")

    task_ids = add_entries(queue, 3)
    queue.process_pending_tasks()
    queue.admin.retry(task_ids)
    queue.process_pending_tasks()
    assert sizes == [3, 2, 1, 1, 1] * 2


def test_exception_class_or_exception_for_mark_completed_completes_no_task(queue, engine):
    @queue.batch_handler(backoff=60)
    def write(payloads):
        with engine.begin() as connection:
            current_batch().mark_completed(connection, [None, Fail("no")])

    queue.batch_handler("return_class", backoff=60)(lambda payloads: [None, Fail])
    task_ids = add_entries(queue, 2) + add_entries(queue, 2, "return_class")
    queue.process_pending_tasks()
    assert get_states(queue, task_ids) == [("pending", 1)] * 4
    assert "Raise it instead" in queue.get_task(task_ids[0]).error
    assert "Return an instance: Fail(...)" in queue.get_task(task_ids[2]).error


@pytest.mark.parametrize("kind", ["transaction", "blocking", "async"])
def test_each_task_gets_its_own_result_exception_or_conversion_error(queue, ledger_engine, kind):
    calls, results = [], {1: Fail("no"), 2: Retry(after=60), 3: Snooze(60), 4: ValueError("bad")}

    def write(entries: list[Entry]):
        calls.append(len(entries))
        if kind == "transaction":
            insert_entries(current_batch().session, entries)
        for task in current_batch().tasks:
            task.add_task("follow_up", {"parent": task.id})
        return [results.get(entry.n, entry.n) for entry in entries]

    async def write_async(entries: list[Entry]):
        await asyncio.sleep(0)
        return write(entries)

    invalid_id = queue.add_task("write", {"n": "text"})
    task_ids = add_entries(queue, 6)
    queue.batch_handler("write", backoff=60)(write_async if kind == "async" else write)
    assert queue.process_pending_tasks() == Summary(2, 4, 1, processed=7)
    assert calls == ([6, 2] if kind == "transaction" else [6])
    assert get_ledger_entries(ledger_engine) == ([0, 5] if kind == "transaction" else [])
    assert get_states(queue, task_ids) == [
        *[("completed", 1), ("failed", 1), ("pending", 1)],
        *[("pending", 0), ("pending", 1), ("completed", 1)],
    ]
    assert queue.get_task(task_ids[5]).result == 5
    assert "doesn't fit Entry" in queue.get_task(invalid_id).error
    assert [task.payload["parent"] for task in queue.get_pending_tasks()] == task_ids[::5]


def test_wrong_result_length_fails_every_task_and_snooze_delays_every_task(queue):
    @queue.batch_handler
    def snooze(payloads):
        raise Snooze(60)

    queue.batch_handler("write", backoff=60)(lambda payloads: [1])
    task_ids = add_entries(queue, 3) + add_entries(queue, 2, "snooze")
    queue.process_pending_tasks()
    assert get_states(queue, task_ids) == [("pending", 1)] * 3 + [("pending", 0)] * 2
    assert "has length 1, and the list of payloads has length 3" in queue.get_task(1).error


def test_mark_completed_commits_with_the_handlers_own_transaction(queue, ledger_engine):
    @queue.batch_handler(max_size=3)
    def write(entries: list[Entry]):
        with ledger_engine.begin() as connection:
            insert_entries(connection, entries)
            current_batch().mark_completed(connection, [entry.n for entry in entries])
            if Entry(0) in entries:
                raise Fail("rolled back")
        raise RuntimeError("after the commit")

    task_ids = add_entries(queue, 7)
    assert queue.process_pending_tasks() == Summary(completed=6, failed=1, processed=7)
    assert get_ledger_entries(ledger_engine) == [*range(1, 7)]
    assert [queue.get_task(task_id).result for task_id in task_ids[1:]] == [*range(1, 7)]


@with_known_drivers
def test_mark_completed_async_commits_with_an_async_transaction(queue, ledger_engine, url, server):
    async_url = sa.make_url(url).set(drivername=ASYNC_DRIVERS[server.family])
    async_engine, sizes = create_async_engine(async_url, poolclass=sa.NullPool), []

    @queue.batch_handler
    async def write(entries: list[Entry]):
        sizes.append(len(entries))
        if len(entries) == 3:
            await asyncio.to_thread(contextvars.Context().run, queue.admin.cancel, task_ids[0])
        async with async_engine.begin() as connection:
            await connection.run_sync(insert_entries, entries)
            await current_batch().mark_completed_async(connection)

    task_ids = add_entries(queue, 3)
    queue.process_pending_tasks()
    assert get_states(queue, task_ids) == [("cancelled", 0), ("completed", 1), ("completed", 1)]
    assert (sizes, get_ledger_entries(ledger_engine)) == ([3, 2], [1, 2])


@pytest.mark.parametrize("is_slow", [False, True])
def test_cancel_rolls_back_the_call_and_the_other_tasks_run_again(queue, ledger_engine, is_slow):
    @queue.batch_handler
    def write(entries: list[Entry]):
        if len(entries) == 3:
            queue.admin.cancel(task_ids[1])
        insert_entries(current_batch().connection, entries)
        wait_until(lambda: len(entries) < 3 or not is_slow, "the interrupt")

    task_ids = add_entries(queue, 3)
    queue.process_pending_tasks()
    assert get_states(queue, task_ids) == [("completed", 1), ("cancelled", 0), ("completed", 1)]
    assert get_ledger_entries(ledger_engine) == [0, 2]
    assert "batch_split" not in str(execute_sql(ledger_engine, "SELECT options FROM tasks"))


def test_call_is_interrupted_once_all_its_tasks_are_cancelled(queue):
    @queue.batch_handler
    def write(payloads):
        queue.admin.cancel(task_ids)
        wait_until(lambda: False, "the interrupt")

    task_ids = add_entries(queue, 3)
    queue.process_pending_tasks()
    assert get_states(queue, task_ids) == [("cancelled", 0)] * 3
    assert [queue.get_task(task_id).error for task_id in task_ids] == [None] * 3


def test_timeout_counts_only_for_the_slow_task(queue):
    @queue.batch_handler(timeout=0.3, backoff=60)
    async def write(entries: list[Entry]):
        if Entry(1) in entries:
            await asyncio.Event().wait()

    task_ids = add_entries(queue, 2)
    queue.process_pending_tasks()
    assert get_states(queue, task_ids) == [("completed", 1), ("pending", 1)]
    assert "Timed out" in queue.get_task(task_ids[1]).error


def test_each_call_takes_one_start_of_a_rate_limit_for_one_key(queue):
    calls = []

    @queue.batch_handler(max_size=4, limits=[RateLimit("api", 1, period=60, key="customer")])
    def write(payloads):
        calls.append([(payload["customer"], payload["n"]) for payload in payloads])

    queue.add_tasks(write.task({"customer": n // 12, "n": n}) for n in range(14))
    keyless_id = queue.add_task(write, {"n": 0}, max_retries=1, backoff=3600)
    for period_index in range(3):
        queue.process_pending_tasks(limit=None)
        assert len(calls) == period_index + 2
        advance_time(queue, 61, force=True)
    assert sorted(calls) == [
        *([(0, n) for n in range(start, start + 4)] for start in (0, 4, 8)),
        [(1, 12), (1, 13)],
    ]
    assert "no value for 'customer'" in queue.get_task(keyless_id).error


def test_calls_obey_a_concurrency_limit_and_the_order_of_each_lock_key(queue):
    calls, lock = [], threading.Lock()

    @queue.batch_handler(limits=[ConcurrencyLimit("index", 1)])
    def write(payloads):
        assert lock.acquire(blocking=False)
        calls.append([payload["n"] for payload in payloads])
        lock.release()

    queue.add_tasks(write.task({"n": n}, lock_key=f"key {n % 3}") for n in range(9))
    assert queue.process_pending_tasks(limit=None, concurrency=3).completed == 9
    assert calls == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_dependencies_deletion_hooks_and_tasks_that_run_alone(queue, ledger_engine):
    calls, hook_task_ids = [], []

    @queue.around
    def record_task(task):
        hook_task_ids.append([each.id for each in current_batch().tasks])
        yield

    @queue.batch_handler(delete_on_success=True)
    def write(entries: list[Entry]):
        calls.append([entry.n for entry in entries])
        insert_entries(current_batch().connection, entries)
        with pytest.raises(TaskContextError, match="Use current_batch"):
            current_task()
        with pytest.raises(TaskContextError, match="can't use sleep"):
            current_batch().tasks[0].sleep("pause", 1)

    task_ids = add_entries(queue, 3)
    alone_id = queue.add_task(write, Entry(3), max_retries=0)
    dependent_id = queue.add_task(write, Entry(4), depends_on=task_ids)
    assert run_all(queue).completed == 5
    assert sorted(calls) == [[0, 1, 2], [3], [4]]
    assert sorted(hook_task_ids) == [task_ids, [alone_id], [dependent_id]]
    assert execute_sql(ledger_engine, "SELECT id FROM tasks") == []


def test_batch_is_bounded_in_bytes_and_shared_among_fairness_keys(queue):
    calls = []
    queue.batch_handler("large")(lambda payloads: calls.append(len(payloads)))
    queue.batch_handler("fair", max_size=4)(lambda payloads: calls.append(payloads))
    queue.add_tasks(NewTask("large", {"text": "x" * 900_000}) for _ in range(12))
    queue.process_pending_tasks(limit=None)
    assert calls == [10, 2]
    queue.add_tasks(NewTask("fair", {"key": key}, fairness_key=key) for key in "aaaaaabb")
    queue.process_pending_tasks(limit=None)
    assert ["".join(sorted(each["key"] for each in call)) for call in calls[2:]] == ["aabb", "aaaa"]


def test_testing_helpers_return_results_and_raise_errors(queue):
    @queue.batch_handler
    def write(entries: list[Entry]):
        return [entry.n or ValueError("zero") for entry in entries]

    assert write([Entry(2)]) == [2]
    assert run_handler(write, Entry(7)) == 7
    task_ids = add_entries(queue, 3)
    with pytest.raises(ValueError, match="zero"):
        run_all(queue)
    assert get_states(queue, task_ids) == [("pending", 1), ("completed", 1), ("completed", 1)]


def test_run_all_raises_the_error_that_splits_a_batch(queue):
    @queue.batch_handler
    def write(entries: list[Entry]):
        [_] = entries

    add_entries(queue, 2)
    with pytest.raises(ValueError, match="too many values"):
        run_all(queue)


def test_invalid_registrations_are_rejected():
    def take_one_entry(entry: Entry): ...

    def take_numbers(numbers: list[int]): ...

    for options, function, message in [
        ({"max_retries": 0}, print, "can't have max_retries=0"),
        ({"max_size": 0}, print, "max_size must be an integer from 1"),
        ({"max_wait": -1}, print, "max_wait"),
        ({}, take_one_entry, "takes a list of payloads"),
        ({}, take_numbers, r"annotated list\[int\]"),
    ]:
        with pytest.raises(InvalidSetting, match=message):
            TaskQueue().batch_handler(**options)(function)
    with pytest.raises(InvalidSetting, match="max_retries=0"):
        TaskQueue(max_retries=0).batch_handler(print)
    with pytest.raises(TaskContextError, match="No batch is running"):
        current_batch()
