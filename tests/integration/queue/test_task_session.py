"""ORM writes, follow-up tasks and the queue's own writes in a task's transaction."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from taskqueue import InvalidTask, NewTask, Snooze, TaskContextError, current_task
from tests.support.queue_helpers import (
    HOUR,
    LedgerEntry,
    get_ledger_entries,
    get_status_and_attempts,
    get_task_names,
    ledger,
    server_only,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("with_ledger")


@pytest.fixture
def run_once(queue):
    def run_once(function):
        task_id = queue.add_task("job", type="job", max_retries=0)
        queue.process_pending_tasks(lambda *_: function(current_task()), only_type="job")
        return queue.get_task(task_id)

    return run_once


def add_to_task_session(task):
    task.session.add(LedgerEntry(n=1))


def add_in_task_session_block(task):
    with task.session as session:
        session.add(LedgerEntry(n=1))


def add_before_a_savepoint_that_rolls_back(task):
    task.session.add(LedgerEntry(n=1))
    for begin_nested in (task.connection.begin_nested, task.session.begin_nested):
        with contextlib.suppress(ZeroDivisionError), begin_nested():
            task.session.execute(ledger.insert().values(n=2))
            task.session.scalars(sa.select(LedgerEntry.n)).all()
            raise ZeroDivisionError


def add_in_a_savepoint_that_rolls_back(task):
    entry = LedgerEntry(n=1)
    with contextlib.suppress(ZeroDivisionError), task.connection.begin_nested():
        task.session.add(entry)
        task.session.flush()
        task.session.add(LedgerEntry(n=2))
        raise ZeroDivisionError
    task.session.add(entry)


def catch_integrity_error(task):
    task.connection.execute(ledger.insert().values(n=1))
    with contextlib.suppress(sa.exc.DatabaseError), task.connection.begin_nested():
        task.session.add(LedgerEntry(n=1))
        task.session.flush()
    task.session.scalars(sa.select(LedgerEntry)).all()


def raise_in_task_session_block(task):
    task.session.add(LedgerEntry(n=1))
    with contextlib.suppress(ZeroDivisionError), task.session as session:
        session.add(LedgerEntry(n=2))
        raise ZeroDivisionError


def add_to_own_session_before_a_savepoint(task):
    session = Session(bind=task.connection)
    session.add(LedgerEntry(n=1))
    savepoint = task.connection.begin_nested()
    session.scalars(sa.select(LedgerEntry)).all()
    savepoint.rollback()


def add_without_flush(task):
    Session(bind=task.connection).add(LedgerEntry(n=1))


def add_through_binds(task):
    Session(binds={LedgerEntry: task.connection}).add(LedgerEntry(n=1))


def flush_in_savepoint_mode(task):
    session = Session(bind=task.connection, join_transaction_mode="create_savepoint")
    session.add(LedgerEntry(n=1))
    session.flush()


def flush_inside_begin_nested(task):
    with task.connection.begin_nested():
        session = Session(bind=task.connection)
        session.add(LedgerEntry(n=1))
        session.flush()


def read_in_savepoint_mode_block(task):
    task.connection.execute(ledger.insert().values(n=1))
    with Session(bind=task.connection, join_transaction_mode="create_savepoint") as session:
        session.scalars(sa.select(LedgerEntry)).all()


def discard_changes_by_an_exception(task):
    task.connection.execute(ledger.insert().values(n=1))
    with contextlib.suppress(ZeroDivisionError), Session(bind=task.connection) as session:
        session.add(LedgerEntry(n=2))
        raise ZeroDivisionError


@pytest.mark.filterwarnings("ignore:nested transaction already deassociated")
@pytest.mark.parametrize(
    "write_row",
    [
        add_to_task_session,
        add_in_task_session_block,
        add_before_a_savepoint_that_rolls_back,
        add_in_a_savepoint_that_rolls_back,
        catch_integrity_error,
        raise_in_task_session_block,
        add_to_own_session_before_a_savepoint,
        add_without_flush,
        add_through_binds,
        flush_in_savepoint_mode,
        flush_inside_begin_nested,
        read_in_savepoint_mode_block,
        discard_changes_by_an_exception,
    ],
)
def test_an_orm_write_commits_with_the_completion(run_once, engine, write_row):
    task = run_once(write_row)
    assert (task.status, task.error, get_ledger_entries(engine)) == ("completed", None, [1])


def close_without_flush(task):
    with Session(bind=task.connection) as session:
        session.add(LedgerEntry(n=1))


def close_in_savepoint_mode(task):
    with Session(bind=task.connection, join_transaction_mode="create_savepoint") as session:
        session.execute(ledger.insert().values(n=1))


def close_inside_begin_nested(task):
    with task.connection.begin_nested(), Session(bind=task.connection) as session:
        session.add(LedgerEntry(n=1))
        session.flush()


def add_to_own_session_in_a_savepoint_that_rolls_back(task):
    savepoint = task.connection.begin_nested()
    Session(bind=task.connection).add(LedgerEntry(n=1))
    savepoint.rollback()


def close_in_an_except_clause(task):
    try:
        raise ZeroDivisionError
    except ZeroDivisionError:
        close_without_flush(task)


@pytest.mark.parametrize(
    "discard_row",
    [
        close_without_flush,
        close_in_savepoint_mode,
        close_inside_begin_nested,
        close_in_an_except_clause,
        add_to_own_session_in_a_savepoint_that_rolls_back,
    ],
)
def test_a_session_that_discards_its_changes_fails_the_attempt(run_once, engine, discard_row):
    task = run_once(discard_row)
    assert (task.status, get_ledger_entries(engine)) == ("failed", [])
    assert "current_task().session" in task.error


def test_task_session_commit_is_deferred_until_task_completes(run_once, engine):
    def commit_and_fail(task):
        task.session.add(LedgerEntry(n=1))
        task.session.commit()
        raise ValueError

    assert (run_once(commit_and_fail).status, get_ledger_entries(engine)) == ("failed", [])


def test_an_error_in_the_final_flush_fails_the_attempt(run_once, engine):
    def add_duplicate(task):
        task.connection.execute(ledger.insert().values(n=1))
        task.session.add(LedgerEntry(n=1))

    task = run_once(add_duplicate)
    assert (task.status, get_ledger_entries(engine)) == ("failed", [])
    assert "ledger" in task.error.lower()


@pytest.mark.parametrize("mode", ["blocking", "async", "with a connection"])
def test_follow_ups_are_added_with_the_completion_only(queue, engine, mode):
    errors = [ValueError(), Snooze(0), None]

    def add_follow_ups(payload):
        task = current_task()
        task.add_task("ship", {"errors_left": len(errors)}, HOUR, unique_key="k")
        task.add_task(NewTask("mail"))
        assert get_task_names(engine) == ["order"]
        if mode == "with a connection":
            task.connection.execute(ledger.insert().values(n=1))
        if error := errors.pop(0):
            raise error

    async def add_follow_ups_async(payload):
        add_follow_ups(payload)

    order = queue.handler("order")(add_follow_ups_async if mode == "async" else add_follow_ups)
    queue.add_task(order, backoff=0)
    assert queue.process_pending_tasks().completed == 1
    assert get_task_names(engine) == ["order", "ship", "mail"]
    assert queue.admin.find()[1].payload == {"errors_left": 1}


def test_follow_ups_run_in_the_same_call(queue):
    @queue.task
    def count_down(number: int):
        if number:
            current_task().add_task(count_down.task(number - 1))

    count_down.enqueue(5)
    assert queue.process_pending_tasks(limit=None).completed == 6


@server_only
def test_a_follow_up_that_waits_for_its_key_delays_no_other_task(queue, engine):
    queue.handler("order")(lambda payload: current_task().add_task("ship", unique_key="k"))
    queue.handler("other")(lambda payload: None)
    queue.add_tasks(NewTask(name) for name in ["order"] + ["other"] * 20)
    with ThreadPoolExecutor() as executor, engine.begin() as connection:
        queue.add_task("ship", unique_key="k", connection=connection)
        future = executor.submit(queue.process_pending_tasks, limit=None, concurrency=2)
        wait_until(lambda: queue.admin.counts()["completed"] == 20)
    assert future.result().completed == 21
    assert get_task_names(engine).count("ship") == 1


def test_invalid_or_late_follow_up_raises_immediately(run_once):
    running_tasks = []

    def add_invalid_task(task):
        running_tasks.append(task)
        with pytest.raises(InvalidTask, match="priority"):
            task.add_task("ship", priority="high")

    assert run_once(add_invalid_task).status == "completed"
    with pytest.raises(TaskContextError, match="has ended"):
        running_tasks[0].add_task("ship")


@pytest.mark.parametrize("should_fail", [False, True])
def test_the_queues_own_writes_join_the_open_transaction(queue, run_once, should_fail):
    cancelled_id, completed_id = queue.add_task("a"), queue.add_task("b")

    def change_queue(task):
        task.connection.execute(ledger.insert().values(n=1))
        assert queue.admin.cancel(cancelled_id) == 1
        assert queue.mark_completed(completed_id)
        assert queue.admin.delete(queue.add_task("c")) == 1
        queue.admin.pause_type("mail")
        assert queue.get_task(cancelled_id).status == "cancelled"
        assert not should_fail

    assert run_once(change_queue).status == ("failed" if should_fail else "completed")
    observed = (
        get_status_and_attempts(queue, cancelled_id)[0],
        get_status_and_attempts(queue, completed_id)[0],
    )
    assert observed == (("pending", "pending") if should_fail else ("cancelled", "completed"))
    assert queue.admin.paused_types() == ([] if should_fail else ["mail"])


def test_sqlalchemy_still_has_the_private_members_that_the_task_connection_uses(engine):
    with engine.connect() as connection:
        assert connection._dbapi_connection is connection.connection
        assert callable(connection._commit_impl)
