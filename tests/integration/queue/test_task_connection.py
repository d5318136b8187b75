"""`current_task().connection`: database writes commit exactly once, with the task."""

import contextlib
import threading
import time

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from taskqueue import NewTask, TaskQueueError, current_task
from tests.support.queue_helpers import (
    execute_sql,
    get_ledger_entries,
    get_status_and_attempts,
    get_task_names,
    ledger,
    run_concurrently,
    server_only,
    terminate_other_sessions,
)
from tests.support.waiting import TIMEOUT_SECONDS

pytestmark = pytest.mark.usefixtures("with_ledger")


def write_ledger_entry(n):
    current_task().connection.execute(ledger.insert().values(n=n))


def test_writes_commit_with_the_completion_and_roll_back_with_a_failure(queue, engine):
    task_id, visible_entries = queue.add_task("a", backoff=0), []

    def run_task(name, payload):
        write_ledger_entry(attempt := current_task().attempts)
        visible_entries.extend(get_ledger_entries(engine))
        return 1 / (attempt == 3)

    assert queue.process_pending_tasks(run_task).completed == 1
    assert (get_ledger_entries(engine), visible_entries) == ([3], [])
    assert (*get_status_and_attempts(queue, task_id), queue.get_task(task_id).result) == (
        "completed",
        3,
        1,
    )


def test_tasks_added_after_connection_opens_join_its_transaction(queue, engine):
    queue.add_task("parent", type="parent", backoff=0)

    def run_task(name, payload):
        attempt = current_task().attempts
        queue.add_task(f"before {attempt}")
        write_ledger_entry(attempt)
        queue.add_task(f"single {attempt}", unique_key="k")
        queue.add_tasks([NewTask(f"bulk {attempt}")])
        assert attempt == 2

    queue.process_pending_tasks(run_task, only_type="parent")
    assert get_task_names(engine) == ["parent", "before 1", "before 2", "single 2", "bulk 2"]


def roll_back_and_write(connection):
    connection.rollback()
    write_ledger_entry(2)


@pytest.mark.parametrize(
    "end_transaction",
    [
        lambda connection: connection.commit(),
        lambda connection: connection.get_transaction().commit(),
        roll_back_and_write,
    ],
    ids=["commit", "commit of the transaction", "rollback"],
)
def test_a_handler_cannot_end_the_transaction(queue, engine, end_transaction):
    def run_task(name, payload):
        write_ledger_entry(1)
        end_transaction(current_task().connection)

    task_id = queue.add_task("a", max_retries=0)
    queue.process_pending_tasks(run_task)
    assert (get_status_and_attempts(queue, task_id), get_ledger_entries(engine)) == (
        ("failed", 1),
        [],
    )
    assert "TaskContextError" in queue.get_task(task_id).error


def test_orm_session_commit_is_deferred_until_task_completes(queue, engine):
    queue.add_tasks(NewTask("a", {"n": n}) for n in (0, 1))

    def run_task(name, payload):
        with Session(current_task().connection) as session:
            session.execute(ledger.insert().values(n=payload["n"]))
            session.commit()
        return 1 / payload["n"]

    assert queue.process_pending_tasks(run_task).completed == 1
    assert get_ledger_entries(engine) == [1]


def test_error_caught_around_savepoint_keeps_other_writes(queue, engine):
    def run_task(name, payload):
        write_ledger_entry(1)
        with contextlib.suppress(sa.exc.DatabaseError), current_task().connection.begin_nested():
            write_ledger_entry(2)
            write_ledger_entry(1)
        write_ledger_entry(3)

    queue.add_task("a")
    assert queue.process_pending_tasks(run_task).completed == 1
    assert get_ledger_entries(engine) == [1, 3]


def test_a_swallowed_error_never_completes_a_task_without_its_writes(queue, engine, server):
    def run_task(name, payload):
        write_ledger_entry(1)
        with contextlib.suppress(sa.exc.DatabaseError):
            write_ledger_entry(1)

    task_id = queue.add_task("a", max_retries=0)
    queue.process_pending_tasks(run_task)
    error_aborts_transaction = server.family == "postgresql"
    expected = ("failed", []) if error_aborts_transaction else ("completed", [1])
    assert (queue.get_task(task_id).status, get_ledger_entries(engine)) == expected


@server_only
def test_a_swallowed_deadlock_fails_the_run(queue, engine):
    with engine.begin() as connection:
        connection.execute(ledger.insert(), [{"n": 1}, {"n": 2}])
    ids = {n: queue.add_task("a", {"n": n}, type=str(n), max_retries=0) for n in (1, 2)}
    first_lock_barrier = threading.Barrier(2)

    def run_task(name, payload):
        n, connection = payload["n"], current_task().connection
        write_ledger_entry(10 + n)
        connection.execute(ledger.select().where(ledger.c.n == n).with_for_update())
        first_lock_barrier.wait(TIMEOUT_SECONDS)
        with contextlib.suppress(sa.exc.DatabaseError):
            connection.execute(ledger.select().where(ledger.c.n == 3 - n).with_for_update())
            write_ledger_entry(20 + n)

    run_concurrently(
        *(lambda n=n: queue.process_pending_tasks(run_task, only_type=str(n)) for n in ids)
    )

    by_status = {queue.get_task(task_id).status: n for n, task_id in ids.items()}
    assert by_status.keys() == {"completed", "failed"}
    assert get_ledger_entries(engine) == [
        1,
        2,
        10 + by_status["completed"],
        20 + by_status["completed"],
    ]


@server_only
def test_task_connection_reads_committed_writes_of_others(queue, engine):
    def run_task(name, payload):
        before = current_task().connection.scalars(ledger.select()).all()
        execute_sql(engine, "INSERT INTO ledger VALUES (1)")
        return [before, current_task().connection.scalars(ledger.select()).all()]

    task_id = queue.add_task("a")
    queue.process_pending_tasks(run_task)
    assert queue.get_task(task_id).result == [[], [1]]


@server_only
def test_a_broken_connection_rolls_back_and_the_task_runs_again(queue, engine, server):
    runs = []

    def run_task(name, payload):
        runs.append(name)
        write_ledger_entry(len(runs))
        if len(runs) == 1:
            terminate_other_sessions(engine, server.family)

    task_id = queue.add_task("a", backoff=0)
    queue.process_pending_tasks(run_task)
    assert (queue.get_task(task_id).status, get_ledger_entries(engine)) == ("completed", [2])


def test_task_connection_is_closed_after_task_ends(queue, engine):
    captured = []
    queue.add_task("a")
    queue.process_pending_tasks(
        lambda *_: captured.extend([current_task(), current_task().connection])
    )
    running_task, connection = captured
    with pytest.raises(TaskQueueError, match="has ended"):
        running_task.connection.execute(ledger.insert().values(n=1))
    with pytest.raises(sa.exc.ResourceClosedError):
        connection.execute(ledger.insert().values(n=1))
    assert get_ledger_entries(engine) == []


def test_closing_driver_connection_fails_attempt_and_releases_locks(queue, engine):
    def run_task(name, payload):
        write_ledger_entry(attempt := current_task().attempts)
        if attempt == 1:
            current_task().connection.connection.close()

    task_id = queue.add_task("a", backoff=0)
    queue.process_pending_tasks(run_task)
    assert (get_status_and_attempts(queue, task_id), get_ledger_entries(engine)) == (
        ("completed", 2),
        [2],
    )


def test_a_task_that_deletes_itself_commits_its_writes(queue, engine):
    queue.add_task("a", delete_on_success=True)
    assert queue.process_pending_tasks(lambda *_: write_ledger_entry(1)).completed == 1
    assert (get_task_names(engine), get_ledger_entries(engine)) == ([], [1])


def test_queue_of_another_app_joins_task_transaction(make_queue, engine):
    queue, other_queue = make_queue(backoff=0), make_queue(app="other")

    def run_task(name, payload):
        write_ledger_entry(attempt := current_task().attempts)
        other_queue.add_task(f"child {attempt}")
        assert attempt == 2

    queue.add_task("parent")
    queue.process_pending_tasks(run_task)
    assert get_task_names(engine) == ["parent", "child 2"]


def test_a_transaction_may_stay_open_and_idle_for_longer_than_the_lease(make_queue, engine):
    queue = make_queue(lease=0.5)
    ids = [queue.add_task("a", {"n": n}) for n in (2, 0)]

    def run_task(name, payload):
        write_ledger_entry(payload["n"])
        current_task().log("Waiting.")
        time.sleep(1.1 * payload["n"])

    assert queue.process_pending_tasks(run_task).processed == 2
    assert {get_status_and_attempts(queue, task_id) for task_id in ids} == {("completed", 1)}
    assert get_ledger_entries(engine) == [0, 2]


@pytest.mark.only("mysql", reason="elsewhere, DDL is transactional")
def test_implicit_commit_by_ddl_is_named_in_the_error(queue, engine):
    def callback(name, payload):
        current_task().connection.exec_driver_sql("CREATE TABLE visits (page TEXT)")
        write_ledger_entry(1)

    task_id = queue.add_task("a", backoff=3600)
    assert queue.process_pending_tasks(callback).retried == 1
    assert "DDL such as CREATE TABLE" in queue.get_task(task_id).error
    assert get_ledger_entries(engine) == []


@pytest.mark.only("sqlite", "postgresql", "mysql", reason="ends the transaction by SQL")
def test_writes_after_a_rollback_by_sql_do_not_complete_the_task(queue, engine):
    def callback(name, payload):
        write_ledger_entry(1)
        current_task().connection.exec_driver_sql("ROLLBACK")
        write_ledger_entry(2)

    task_id = queue.add_task("a", backoff=3600)
    assert queue.process_pending_tasks(callback).retried == 1
    assert "rolled back or ended" in queue.get_task(task_id).error
    assert get_ledger_entries(engine) == []


@pytest.mark.only("postgresql", reason="has deferred constraints")
def test_an_error_at_the_commit_is_the_tasks_error(queue, engine):
    execute_sql(engine, "CREATE TABLE late (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)")

    def callback(name, payload):
        current_task().connection.exec_driver_sql("INSERT INTO late VALUES (1), (1)")

    task_id = queue.add_task("a", backoff=3600)
    assert queue.process_pending_tasks(callback).retried == 1
    assert "duplicate key" in queue.get_task(task_id).error
