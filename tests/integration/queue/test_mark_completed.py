"""`current_task().mark_completed`: exactly once, in the handler's own transaction."""

import contextlib
import signal

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from taskqueue import Summary, current_task
from tests.support.drivers import ASYNC_DRIVERS, with_known_drivers
from tests.support.queue_helpers import (
    LedgerEntry,
    execute_sql,
    get_ledger_entries,
    get_status_and_attempts,
    get_task_names,
    server_only,
)

pytestmark = pytest.mark.usefixtures("with_ledger")


# The ledger has no unique constraint here, so a repeated write shows as a second row.
WORKER_PREAMBLE = """
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from tests.support.servers import create_raw_engine

class Base(DeclarativeBase): ...

class Payment(Base):
    __tablename__ = "payments"
    n: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)

def kill_at_point(point):
    is_first_time = point not in open(events_path).read().split()
    if current_task().payload["kill_at"] == point and is_first_time:
        record_event(point)
        kill_self()
"""
HANDLERS = {
    "Session": """
@queue.handler
def pay(payload):
    task = current_task()
    task.add_task("receipt")
    with Session(create_raw_engine(url)) as session, session.begin():
        session.add(Payment(n=task.id))
        session.flush()
        kill_at_point("after_write")
        task.mark_completed(session, result="paid")
        kill_at_point("before_commit")
    kill_at_point("after_commit")
""",
    "AsyncSession": """
@queue.handler
async def pay(payload):
    task = current_task()
    task.add_task("receipt")
    engine = create_async_engine(sa.make_url(url).set(drivername=ASYNC_DRIVER))
    async with AsyncSession(engine) as session, session.begin():
        session.add(Payment(n=task.id))
        await session.flush()
        kill_at_point("after_write")
        await task.mark_completed_async(session, result="paid")
        kill_at_point("before_commit")
    kill_at_point("after_commit")
    await engine.dispose()
""",
    "driver": """
@queue.handler
def pay(payload):
    task = current_task()
    task.add_task("receipt")
    pooled = create_raw_engine(url).raw_connection()
    connection = pooled.dbapi_connection
    connection.cursor().execute(f"INSERT INTO payments VALUES ({task.id})")
    kill_at_point("after_write")
    task.mark_completed(connection, result="paid")
    kill_at_point("before_commit")
    connection.commit()
    kill_at_point("after_commit")
""",
}
KILL_POINTS = ["after_write", "before_commit", "after_commit"]


@with_known_drivers
@pytest.mark.parametrize("connection_type", HANDLERS)
def test_writes_happen_exactly_once_through_sigkill(
    queue, engine, server, script_runner, pytestconfig, connection_type
):
    execute_sql(engine, "CREATE TABLE payments (n INTEGER)")
    source = (
        f"ASYNC_DRIVER = {ASYNC_DRIVERS[server.family]!r}{WORKER_PREAMBLE}"
        f"{HANDLERS[connection_type]}queue.process_pending_tasks(limit=None)"
    )
    task_ids = [queue.add_task("pay", {"kill_at": point}) for point in KILL_POINTS]
    exit_codes = []
    while queue.admin.counts()["completed"] < 3 and len(exit_codes) < 10:
        exit_codes.append(script_runner.run(source, cwd=pytestconfig.rootpath))
        execute_sql(engine, "UPDATE tasks_leases SET duration_ms = 1")  # Expires the lease.
    assert exit_codes.count(-signal.SIGKILL) == 3
    assert sorted(script_runner.recorded_events) == sorted(KILL_POINTS)
    assert execute_sql(engine, "SELECT n FROM payments ORDER BY n") == task_ids
    assert [queue.get_task(task_id).result for task_id in task_ids] == ["paid"] * 3
    assert get_task_names(engine) == ["pay"] * 3 + ["receipt"] * 3


def run_handler(queue, function, **options):
    task_id = queue.add_task(queue.handler("job", backoff=3600)(function), **options)
    return task_id, queue.process_pending_tasks(limit=1)


@pytest.mark.parametrize("delete_on_success", [False, True])
def test_an_exception_after_the_commit_is_only_logged(queue, engine, caplog, delete_on_success):
    def commit_and_raise(payload):
        with Session(engine) as session, session.begin():
            session.add(LedgerEntry(n=1))
            current_task().mark_completed(session)
        raise ValueError("too late")

    options = {"delete_on_success": delete_on_success, "lock_key": "k", "max_retries": 0}
    _, summary = run_handler(queue, commit_and_raise, **options)
    assert (summary, get_ledger_entries(engine)) == (Summary(completed=1, processed=1), [1])
    assert execute_sql(engine, "SELECT status FROM tasks") == (
        [] if delete_on_success else ["completed"]
    )
    assert execute_sql(engine, "SELECT count(*) FROM tasks_locks") == [0]
    assert "ValueError: too late" in caplog.text


@pytest.mark.parametrize("should_roll_back", [True, False])
@pytest.mark.parametrize("is_driver", [False, pytest.param(True, marks=with_known_drivers)])
def test_returning_without_a_commit_fails_the_attempt(queue, engine, is_driver, should_roll_back):
    with engine.connect() as connection:
        target = connection.connection.dbapi_connection if is_driver else connection

        def skip_commit(payload):
            current_task().add_task("receipt")
            current_task().mark_completed(target)
            if should_roll_back:
                target.rollback()

        task_id, summary = run_handler(queue, skip_commit)
    assert (summary.retried, get_status_and_attempts(queue, task_id)) == (1, ("pending", 1))
    assert "without committing" in queue.get_task(task_id).error
    assert get_task_names(engine) == ["job"]


@with_known_drivers
def test_an_async_session_that_is_left_open_fails_the_attempt(queue, url, server):
    async_url = sa.make_url(url).set(drivername=ASYNC_DRIVERS[server.family])
    session = AsyncSession(create_async_engine(async_url, poolclass=sa.NullPool))

    async def skip_commit(payload):
        await current_task().mark_completed_async(session)

    task_id, _ = run_handler(queue, skip_commit)
    assert "without committing" in queue.get_task(task_id).error


def test_mark_completed_can_be_repeated_after_rollback(queue, engine):
    def retry_transaction(payload):
        current_task().add_task("receipt")
        with engine.connect() as connection:
            for result, end_transaction in enumerate([connection.rollback, connection.commit]):
                current_task().mark_completed(connection, result)
                end_transaction()

    task_id, summary = run_handler(queue, retry_transaction)
    assert (summary.completed, queue.get_task(task_id).result) == (1, 1)
    assert get_task_names(engine) == ["job", "receipt"]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_lost_claim_or_a_cancel_rolls_the_writes_back(queue, engine, is_cancelled):
    def complete_too_late(payload):
        if is_cancelled:
            queue.admin.cancel(current_task().id)
        else:
            execute_sql(engine, "UPDATE tasks SET claim_token = 1")
        with Session(engine) as session, session.begin():
            session.add(LedgerEntry(n=1))
            current_task().mark_completed(session)

    task_id, summary = run_handler(queue, complete_too_late)
    assert (summary.completed, get_ledger_entries(engine)) == (0, [])
    assert queue.get_task(task_id).status == ("cancelled" if is_cancelled else "running")


@server_only
@pytest.mark.parametrize("is_marked_first", [False, True])
def test_mark_completed_cannot_be_combined_with_task_connection(queue, engine, is_marked_first):
    def use_both(payload):
        with engine.begin() as connection:
            calls = [
                lambda: current_task().connection,
                lambda: current_task().mark_completed(connection),
            ]
            for call in calls[::-1] if is_marked_first else calls:
                call()

    task_id, _ = run_handler(queue, use_both)
    assert "TaskContextError: A task completes in one" in queue.get_task(task_id).error


@with_known_drivers
def test_a_connection_in_autocommit_mode_is_rejected(queue, engine):
    def use_autocommit(payload):
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            current_task().mark_completed(connection)

    task_id, _ = run_handler(queue, use_autocommit)
    assert "autocommit mode" in queue.get_task(task_id).error


def test_a_second_call_after_the_commit_changes_nothing(queue, engine):
    def complete_twice(payload):
        for result in ("first", "second"):
            with contextlib.suppress(Exception), engine.begin() as connection:
                current_task().mark_completed(connection, result)

    task_id, summary = run_handler(queue, complete_twice)
    assert (summary.completed, queue.get_task(task_id).result) == (1, "first")


def test_a_second_call_in_one_transaction_fails_the_attempt(queue, engine):
    def complete_in_a_loop(payload):
        with engine.begin() as connection:
            for _ in range(2):
                current_task().mark_completed(connection)

    task_id, summary = run_handler(queue, complete_in_a_loop)
    assert summary.retried == 1
    assert "already marked" in queue.get_task(task_id).error


def test_a_follow_up_after_mark_completed_is_rejected(queue, engine):
    def add_too_late(payload):
        with engine.begin() as connection:
            current_task().mark_completed(connection)
            current_task().add_task("receipt")

    task_id, _ = run_handler(queue, add_too_late)
    assert "before mark_completed" in queue.get_task(task_id).error
