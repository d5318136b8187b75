"""Rolling back a task's transaction from another thread."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import sqlalchemy as sa

from taskqueue import TaskQueue
from taskqueue._store.task_transaction import TaskTransaction
from tests.support.drivers import ALL_DRIVERS, create_database_argument
from tests.support.proxy import Proxy
from tests.support.queue_helpers import execute_sql
from tests.support.raw_sql import fetch_rows

pytestmark = pytest.mark.only("sqlite", "postgresql", "mysql", reason="needs a known driver")

ENDLESS_SQL = {
    "sqlite": "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i FROM n) SELECT max(i) FROM n",
    "postgresql": "SELECT pg_sleep(600)",
    "mysql": "SELECT SLEEP(600)",
}


@pytest.fixture
def begin_write(engine):
    """Returns a function that begins a task's transaction, and locks a row in it."""
    execute_sql(engine, "CREATE TABLE counters (id INTEGER PRIMARY KEY, amount INTEGER)")
    execute_sql(engine, "INSERT INTO counters VALUES (1, 0)")

    def begin_write(database_argument):
        store = TaskQueue(database_argument)._runtime.store
        transaction = TaskTransaction(store)
        transaction.connection.exec_driver_sql("UPDATE counters SET amount = 100 WHERE id = 1")
        return store.database, transaction, transaction.connection.connection.dbapi_connection

    return begin_write


def assert_rolled_back(engine):
    execute_sql(engine, "UPDATE counters SET amount = amount + 1 WHERE id = 1")
    assert [tuple(row) for row in fetch_rows(engine, "SELECT amount FROM counters")] == [(1,)]


@pytest.mark.parametrize("driver", ALL_DRIVERS)
def test_abort_of_idle_transaction_fails_later_calls(url, engine, begin_write, driver):
    database, transaction, connection = begin_write(create_database_argument(url, driver))

    with ThreadPoolExecutor() as pool:
        assert pool.submit(database.abort_connection, connection).result()

    assert_rolled_back(engine)
    with pytest.raises(Exception) as commit_error:
        database.dialect.execute_command(connection, "COMMIT")
    for sql in ("SELECT 1", "UPDATE counters SET amount = 100", "DROP TABLE counters"):
        with pytest.raises(Exception):  # noqa: B017
            connection.cursor().execute(sql)
    transaction.roll_back(commit_error.value)
    assert transaction.is_broken


@pytest.mark.parametrize("driver", ALL_DRIVERS)
def test_abort_ends_running_statement(url, server, engine, begin_write, driver):
    database, transaction, connection = begin_write(create_database_argument(url, driver))
    timer = threading.Timer(0.2, database.abort_connection, [connection])
    timer.start()

    with pytest.raises(sa.exc.DBAPIError) as error:
        while True:  # A killed SLEEP() may return normally.
            transaction.connection.exec_driver_sql(ENDLESS_SQL[server.family]).all()
    timer.join()

    assert_rolled_back(engine)
    transaction.roll_back(error.value)
    assert transaction.is_broken


@pytest.mark.only("sqlite", reason="only SQLite calls Python from a statement")
def test_abort_during_python_function_does_not_deadlock(url, engine, begin_write):
    database, transaction, connection = begin_write(url)
    unfinished_result = transaction.connection.exec_driver_sql("SELECT 1 UNION SELECT 2")
    connection.create_function("sleep", 1, time.sleep)
    timer = threading.Timer(0.1, database.abort_connection, [connection])
    timer.start()

    with suppress(sa.exc.DBAPIError):
        transaction.connection.exec_driver_sql("SELECT sleep(0.5)")
    timer.join()

    assert_rolled_back(engine)
    unfinished_result.close()


@pytest.mark.only("postgresql", "mysql", reason="needs a server")
@pytest.mark.parametrize("driver", ["url", ALL_DRIVERS[3]])
def test_abort_returns_if_server_is_silent(url, begin_write, driver):
    with Proxy(url) as proxy:
        database, transaction, connection = begin_write(create_database_argument(proxy.url, driver))
        proxy.is_silent = True

        assert database.abort_connection(connection)

        with pytest.raises(sa.exc.DBAPIError):
            transaction.connection.exec_driver_sql("SELECT 1")
