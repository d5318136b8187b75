"""`current_task()`: its fields, logs, progress and transaction."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from taskqueue import Fail, Retry, Snooze, Summary, Task, TaskQueueError, current_task
from taskqueue._store.task_transaction import TaskTransaction
from tests.support.waiting import wait_until


@pytest.fixture
def read_ledger(engine):
    """Creates the table `ledger`, and returns a function that reads its entries."""
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE ledger (n INTEGER PRIMARY KEY)")
    return lambda: fetch_column(engine, "SELECT n FROM ledger ORDER BY n")


def fetch_column(engine, query):
    with engine.connect() as connection:
        return connection.scalars(sa.text(query)).all()


def write_ledger_entry(n, connection=None):
    (connection or current_task().connection).execute(
        sa.text("INSERT INTO ledger VALUES (:n)"), {"n": n}
    )


def run_once(queue, run_attempt, **options):
    """Call `run_attempt()` as one attempt of a new task, and return that task afterwards."""
    task_id = queue.add_task("job", {"n": 1}, type="once", **options)
    queue.process_pending_tasks(lambda name, payload: run_attempt(), limit=1, only_type="once")
    return queue.get_task(task_id)


def test_current_task_raises_outside_a_task():
    with pytest.raises(TaskQueueError, match="No task is running"):
        current_task()


def test_current_task_has_every_task_field(queue):
    observed = {}

    def run_attempt():
        observed.update({field.name: getattr(current_task(), field.name) for field in fields(Task)})

    task = run_once(queue, run_attempt, priority=4, lock_key="k", unique_key="u")
    assert (observed.pop("status"), observed.pop("finished_at")) == ("running", None)
    assert observed == {name: getattr(task, name) for name in observed}
    assert (observed["attempts"], observed["priority"], observed["lock_key"]) == (1, 4, "k")


def test_current_task_is_restored_after_nested_processing(queue):
    def run_nested_task():
        queue.add_task("inner", type="inner")
        queue.process_pending_tasks(lambda name, payload: None, only_type="inner")
        return current_task().name

    assert run_once(queue, run_nested_task).result == "job"


def test_log_lines_are_kept_even_if_the_transaction_rolls_back(queue, engine, read_ledger, caplog):
    def run_attempt():
        write_ledger_entry(1)
        current_task().log("first 😀 %s", logging.WARNING)
        current_task().log("second")
        current_task().set_progress(1, 4)
        time.sleep(0.2)  # Lets a flush of logs and progress overlap the open transaction.
        raise Fail("why")

    task = run_once(queue, run_attempt)
    assert (task.status, task.progress, read_ledger()) == ("failed", (1, 4), [])
    messages = fetch_column(engine, "SELECT message FROM tasks_logs")
    assert sorted(messages) == ["first 😀 %s", "second"]
    assert "first 😀 %s" in caplog.text


def test_logs_and_progress_are_stored_when_transaction_commits(queue, engine, read_ledger):
    def run_attempt():
        write_ledger_entry(1)
        current_task().log("done")
        current_task().set_progress(4, 4)

    task = run_once(queue, run_attempt)
    assert (task.status, task.progress, read_ledger()) == ("completed", (4, 4), [1])
    assert fetch_column(engine, "SELECT message FROM tasks_logs") == ["done"]


def test_progress_is_visible_while_task_runs(queue):
    def run_attempt():
        current_task().set_progress(2, 5)
        return wait_until(lambda: queue.get_task(current_task().id).progress, "the progress")

    assert run_once(queue, run_attempt).result == [2, 5]


@pytest.mark.only("sqlite")
def test_log_line_count_and_length_are_limited(queue, engine):
    run_once(queue, lambda: [current_task().log("x" * 3000) for _ in range(1100)] and None)
    messages = fetch_column(engine, "SELECT message FROM tasks_logs")
    assert len(messages) == 1001
    assert max(map(len, messages)) <= 2048


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("done", [-1, float("nan"), "half"])
def test_invalid_progress_is_rejected(queue, done):
    assert "Progress takes" in run_once(queue, lambda: current_task().set_progress(done, 1)).error


@pytest.mark.parametrize("error", [None, ValueError(), Retry(), Snooze(60), Fail(), SystemExit()])
def test_writes_and_added_tasks_commit_with_completion_or_not_at_all(queue, read_ledger, error):
    def run_attempt():
        write_ledger_entry(1)
        queue.add_task("follow_up", type="next")
        assert read_ledger() == []
        if error:
            raise error

    completed = run_once(queue, run_attempt).status == "completed"
    assert completed == (error is None)
    assert read_ledger() == [1] * completed
    assert len(queue.get_pending_tasks(only_type="next")) == completed


def test_task_added_before_connection_opens_is_not_rolled_back(queue, read_ledger):
    def run_attempt():
        queue.add_task("follow_up", type="next")
        write_ledger_entry(1)
        raise Fail

    run_once(queue, run_attempt)
    assert len(queue.get_pending_tasks(only_type="next")) == 1


@pytest.mark.parametrize(
    "end_transaction",
    [
        lambda connection: connection.commit(),
        lambda connection: connection.get_transaction().commit(),
        lambda connection: connection.rollback(),
    ],
    ids=["commit", "commit of its transaction", "rollback"],
)
def test_a_handler_cannot_end_the_transaction(queue, read_ledger, end_transaction):
    def run_attempt():
        write_ledger_entry(1)
        end_transaction(current_task().connection)
        write_ledger_entry(2)

    task = run_once(queue, run_attempt)
    assert (task.status, task.attempts, read_ledger()) == ("pending", 1, [])


@pytest.mark.parametrize("fails", [False, True])
def test_session_commit_is_deferred_until_task_completes(queue, read_ledger, fails):
    def run_attempt():
        with Session(current_task().connection) as session:
            write_ledger_entry(1, session)
            session.commit()
        if fails:
            raise Fail

    assert run_once(queue, run_attempt).status == ("failed" if fails else "completed")
    assert read_ledger() == ([] if fails else [1])


def test_an_error_can_be_caught_around_a_savepoint(queue, read_ledger):
    def run_attempt():
        write_ledger_entry(1)
        with suppress(sa.exc.IntegrityError), current_task().connection.begin_nested():
            write_ledger_entry(2)
            write_ledger_entry(1)
        write_ledger_entry(3)

    assert (run_once(queue, run_attempt).status, read_ledger()) == ("completed", [1, 3])


@pytest.mark.only("postgresql")
def test_a_swallowed_error_that_aborted_the_transaction_fails_the_run(queue, read_ledger):
    def run_attempt():
        write_ledger_entry(1)
        with suppress(sa.exc.IntegrityError):
            write_ledger_entry(1)

    task = run_once(queue, run_attempt)
    assert (task.status, read_ledger()) == ("pending", [])
    assert "begin_nested" in task.error


def test_running_task_can_be_used_from_another_thread(queue, read_ledger):
    def run_attempt():
        task = current_task()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: write_ledger_entry(1, task.connection)).result()

    assert (run_once(queue, run_attempt).status, read_ledger()) == ("completed", [1])


def test_connection_is_unavailable_after_attempt(queue):
    running_tasks = []
    run_once(queue, lambda: running_tasks.append(current_task()))
    with pytest.raises(TaskQueueError, match="has ended"):
        _ = running_tasks[0].connection


def test_a_connection_that_opens_after_the_run_is_rolled_back(queue, monkeypatch):
    opening, ended, futures, boards = threading.Event(), threading.Event(), [], []

    def open_late(store):
        opening.set()
        ended.wait(30)
        return TaskTransaction(store)

    def run_attempt():
        task = current_task()
        boards.append(task._attempt.slot)
        futures.append(pool.submit(lambda: task.connection))
        opening.wait(30)

    monkeypatch.setattr("taskqueue._attempt.TaskTransaction", open_late)
    with ThreadPoolExecutor(1) as pool:
        run_once(queue, run_attempt)
        ended.set()
    assert boards[0].started_at == 0  # Or a supervisor would time out a run that has ended.
    with pytest.raises(TaskQueueError, match="has ended"):
        futures[0].result()
    queue.add_task("next")  # Verifies that SQLite's write lock was released.


def test_each_slot_commits_its_own_writes_exactly_once(queue, read_ledger):
    def callback(name, payload):
        write_ledger_entry(current_task().id)
        if current_task().attempts == 1 and payload["flaky"]:
            raise Retry(after=0)

    ids = [queue.add_task("job", {"flaky": n % 2}) for n in range(40)]
    summary = queue.process_pending_tasks(callback, limit=None, concurrency=8)
    assert summary == Summary(completed=40, retried=20, processed=60)
    assert read_ledger() == ids
