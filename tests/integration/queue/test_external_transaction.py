import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from taskqueue import DatabaseError, InvalidSetting, InvalidTask, NewTask
from tests.support.queue_helpers import (
    drain,
    execute_sql,
    get_ledger_entries,
    get_task_names,
    ledger,
    server_only,
)

pytestmark = pytest.mark.usefixtures("with_ledger")

CONNECTION_FACTORIES = {
    "Connection": sa.Engine.connect,
    "Session": Session,
    "scoped_session": lambda engine: scoped_session(sessionmaker(engine)),
}


@pytest.fixture(params=CONNECTION_FACTORIES)
def external_connection(request, engine, queue):
    external_connection = CONNECTION_FACTORIES[request.param](engine)
    yield external_connection
    external_connection.close()


def test_tasks_commit_and_roll_back_with_the_caller(queue, engine, external_connection):
    def add_entry_and_tasks(n):
        queue.add_task(f"single {n}", connection=external_connection)
        external_connection.execute(ledger.insert().values(n=n))
        queue.add_task(f"keyed {n}", unique_key=str(n), connection=external_connection)
        assert queue.add_tasks([NewTask(f"bulk {n}")], connection=external_connection) == 1
        assert get_task_names(engine) == []

    add_entry_and_tasks(1)
    external_connection.rollback()
    queue.add_tasks([NewTask("first statement")], connection=external_connection)
    external_connection.rollback()
    add_entry_and_tasks(2)
    external_connection.commit()

    assert get_ledger_entries(engine) == [2]
    assert drain(queue) == ["single 2", "keyed 2", "bulk 2"]


def test_rejected_add_keeps_callers_transaction_usable(queue, engine, external_connection):
    external_connection.execute(ledger.insert().values(n=1))
    with pytest.raises(InvalidTask, match="index 1"):
        queue.add_tasks(
            [NewTask("good"), NewTask("bad", {"x": {1}})], connection=external_connection
        )
    queue.add_task("after", connection=external_connection)
    external_connection.commit()
    assert (get_ledger_entries(engine), get_task_names(engine)) == ([1], ["after"])


@pytest.mark.only("sqlite", "postgresql", "mysql", reason="indexes a long text column")
@pytest.mark.parametrize("isolation", [None, "AUTOCOMMIT", "no caller"])
def test_database_error_during_bulk_add_adds_nothing(queue, engine, isolation):
    execute_sql(engine, "CREATE UNIQUE INDEX one_of_each ON tasks (name)")
    tasks = [NewTask(str(n % 5050)) for n in range(5100)]
    with engine.connect() as connection:
        if isolation == "AUTOCOMMIT":
            connection.execution_options(isolation_level=isolation)
        connection_argument = None if isolation == "no caller" else connection
        with pytest.MonkeyPatch.context() as patch, pytest.raises(DatabaseError):
            patch.setattr("taskqueue._database.database.BUSY_TIMEOUT_SECONDS", 0)
            queue.add_tasks(tasks, connection=connection_argument)
        connection.execute(ledger.insert().values(n=1))
        connection.commit()
    assert (get_ledger_entries(engine), get_task_names(engine)) == ([1], [])


def test_tasks_follow_the_callers_savepoints(queue, engine):
    with engine.begin() as connection:
        queue.add_task("kept", connection=connection)
        with connection.begin_nested() as savepoint:
            queue.add_task("rolled back", connection=connection)
            queue.add_tasks([NewTask("rolled back")], connection=connection)
            savepoint.rollback()
    assert get_task_names(engine) == ["kept"]


@server_only
def test_open_transaction_does_not_block_other_tasks(queue, engine):
    with engine.begin() as connection:
        queue.add_task("slow to commit", connection=connection)
        queue.add_task("quick")
        assert drain(queue) == ["quick"]
    assert drain(queue) == ["slow to commit"]


def test_invalid_connection_argument_is_rejected(queue, engine):
    for invalid_connection in (engine, "connection", sessionmaker(engine), Session()):
        with pytest.raises(InvalidSetting, match="connection="):
            queue.add_task("a", connection=invalid_connection)
    assert get_task_names(engine) == []
