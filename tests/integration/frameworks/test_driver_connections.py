"""`connection=` with a driver's own connection, or Django's."""

import os
import sqlite3
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from importlib import import_module

import mysql.connector
import psycopg
import pytest
import sqlalchemy as sa
from django.conf import UserSettingsHolder, global_settings, settings
from django.db.utils import ConnectionHandler
from psycopg.rows import dict_row, namedtuple_row

from taskqueue import (
    DatabaseError,
    InvalidSetting,
    InvalidTask,
    NewTask,
    SchemaError,
    TaskQueue,
    current_task,
)
from taskqueue._database.dialects.dbapi import execute
from tests.support.queue_helpers import get_task_names

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the database during app init")

PAYLOAD = {"text": "100% 'quoted' \\ ? :name %s %(x)s \0 🐍", "big": 2**64 + 1}


def import_driver(module):
    """A missing driver fails in CI, and skips the test elsewhere."""
    return import_module(module) if os.environ.get("CI") == "true" else pytest.importorskip(module)


def connect_sqlite3(url, autocommit, dict_rows):
    connection = sqlite3.connect(url.database, isolation_level=None if autocommit else "")
    if dict_rows:
        connection.row_factory = lambda cursor, row: dict(sqlite3.Row(cursor, row))
    return connection


def connect_psycopg(url, autocommit, dict_rows):
    address = url.render_as_string(hide_password=False)
    return psycopg.connect(
        address, autocommit=autocommit, row_factory=dict_row if dict_rows else None
    )


def build_mysql_connector(module):
    def connect(url, autocommit, dict_rows):
        driver = import_driver(module)
        cursors = import_module(f"{module}.cursors")
        return driver.connect(
            **url.translate_connect_args(username="user"),
            autocommit=autocommit,
            cursorclass=cursors.DictCursor if dict_rows else cursors.Cursor,
        )

    return connect


def connect_mysql_connector(url, autocommit, dict_rows):
    """`dict_rows` has no effect: this driver selects dict rows only for a cursor."""
    arguments = url.translate_connect_args(username="user")
    return mysql.connector.connect(**arguments, autocommit=autocommit)


def connect_django(url, autocommit, dict_rows):
    backend = url.get_backend_name()
    if backend == "mysql":
        import_driver("MySQLdb")
    parts = url.translate_connect_args(username="user", database="name")
    database = {name.upper(): value for name, value in parts.items()}
    database["ENGINE"] = f"django.db.backends.{backend.replace('sqlite', 'sqlite3')}"
    database["OPTIONS"] = dict(url.query)
    return ConnectionHandler({"default": database | {"AUTOCOMMIT": autocommit}})["default"]


def build_driver_param(name, connect, *families):
    only = pytest.mark.only(*families, reason="the driver's own database")
    return pytest.param(connect, id=name, marks=only)


@pytest.fixture(
    params=[
        build_driver_param("sqlite3", connect_sqlite3, "sqlite"),
        build_driver_param("psycopg", connect_psycopg, "postgresql"),
        build_driver_param("pymysql", build_mysql_connector("pymysql"), "mysql"),
        build_driver_param("mysqlclient", build_mysql_connector("MySQLdb"), "mysql"),
        build_driver_param("mysql-connector", connect_mysql_connector, "mysql"),
        build_driver_param("django", connect_django, "sqlite", "postgresql", "mysql"),
    ]
)
def connect(request, url, monkeypatch):
    monkeypatch.setitem(vars(settings), "_wrapped", UserSettingsHolder(global_settings))
    with ExitStack() as connections:

        def connect(autocommit=False, dict_rows=False):
            connection = request.param(sa.make_url(url), autocommit, dict_rows)
            connections.callback(connection.close)
            return connection

        yield connect
    settings._wrapped = settings._wrapped  # Clears Django's cached settings.


def test_mark_completed_commits_and_rolls_back_with_the_caller(queue, engine, connect):
    connection = connect(dict_rows=True)
    transaction_ends = [connection.rollback, connection.commit]

    def complete_task(name, payload):
        current_task().add_task("follow-up", unique_key="k")
        current_task().mark_completed(connection, PAYLOAD)
        transaction_ends.pop(0)()

    task_id = queue.add_task("job", type="job", backoff=0, lock_key="l")
    summary = queue.process_pending_tasks(complete_task, only_type="job")
    assert (summary.retried, summary.completed) == (1, 1)
    assert (queue.get_task(task_id).result, get_task_names(engine)) == (
        PAYLOAD,
        ["job", "follow-up"],
    )


def test_tasks_commit_and_roll_back_with_the_caller(queue, engine, connect):
    connection = connect()
    for end_transaction, expected in [
        (connection.rollback, []),
        (connection.commit, ["one", "a", "b"]),
    ]:
        task_id = queue.add_task("one", PAYLOAD, connection=connection)
        bulk = [NewTask("a", PAYLOAD), NewTask("b", PAYLOAD)]
        assert queue.add_tasks(bulk, connection=connection) == 2
        assert get_task_names(engine) == []
        end_transaction()
        assert get_task_names(engine) == expected

    assert queue.get_task(task_id).name == "one"
    payloads = []
    queue.process_pending_tasks(lambda name, payload: payloads.append(payload))
    assert payloads == [PAYLOAD] * 3


def test_autocommit_commits_immediately_outside_an_explicit_transaction(queue, engine, connect):
    connection = connect(autocommit=True)
    queue.add_task("one", connection=connection)
    queue.add_tasks([NewTask("bulk")], connection=connection)
    assert get_task_names(engine) == ["one", "bulk"]

    execute(connection, "BEGIN")
    queue.add_task("undone", unique_key="key", connection=connection)
    queue.add_tasks([NewTask("undone")], connection=connection)
    execute(connection, "ROLLBACK")
    assert get_task_names(engine) == ["one", "bulk"]


@pytest.mark.parametrize("dict_rows", [False, True], ids=["tuples", "dicts"])
def test_keys_delays_and_options_are_stored(queue, url, connect, dict_rows):
    connection = connect(dict_rows=dict_rows)
    expires_at = datetime(2100, 1, 2, 3, 4, 5, 678901, UTC)
    with TaskQueue(
        url
    ) as new_queue:  # Its first add reads the schema's version on this connection.
        keyed_id = new_queue.add_task("keyed", unique_key="k", lock_key="l", connection=connection)
        assert new_queue.add_task("keyed", unique_key="k", connection=connection) == keyed_id
        bulk = [NewTask("keyed", None, timedelta(hours=2), unique_key=key) for key in "kmm"]
        assert new_queue.add_tasks(bulk, connection=connection) == 1
        delayed_id = new_queue.add_task(
            "later",
            None,
            timedelta(hours=1),
            expires_at,
            type="t",
            priority=-3,
            connection=connection,
        )
    connection.commit()

    task = queue.get_task(delayed_id)
    assert (task.type, task.priority, task.expires_at) == ("t", -3, expires_at)
    assert timedelta(minutes=59) < task.scheduled_at - task.created_at < timedelta(minutes=61)
    assert [task.id for task in queue.get_pending_tasks()] == [keyed_id]


@pytest.mark.parametrize("autocommit", [False, True], ids=["transaction", "autocommit"])
def test_a_bulk_add_is_atomic_and_preserves_the_callers_writes(queue, engine, connect, autocommit):
    with engine.begin() as setup:  # Makes the database reject the last task.
        setup.exec_driver_sql(
            "CREATE TRIGGER reject_bad_name BEFORE INSERT ON tasks WHEN NEW.name = 'bad' "
            "BEGIN SELECT RAISE(ABORT, 'reject_bad_name'); END"
            if engine.name == "sqlite"
            else "ALTER TABLE tasks ADD CONSTRAINT reject_bad_name CHECK (name <> 'bad')"
        )
    connection = connect(autocommit=autocommit)
    valid_tasks = [NewTask("good", {"text": "x" * 2000})] * 3000  # Enough for several statements.
    queue.add_task("before", connection=connection)
    with pytest.raises(InvalidTask, match=r"3,?000"):
        queue.add_tasks([*valid_tasks, NewTask("nan", {"n": float("nan")})], connection=connection)
    with pytest.raises(DatabaseError, match="reject_bad_name"):
        queue.add_tasks([*valid_tasks, NewTask("bad")], connection=connection)
    queue.add_task("after", connection=connection)
    connection.commit()
    assert get_task_names(engine) == ["before", "after"]


def test_missing_tables_raise_schema_error_and_leave_the_transaction_usable(
    queue, url, engine, connect
):
    connection = connect()
    queue.add_task("kept", connection=connection)
    with TaskQueue(url, table="other") as other, pytest.raises(SchemaError, match="install"):
        other.add_task("lost", connection=connection)
    connection.commit()
    assert get_task_names(engine) == ["kept"]


def test_install_rejects_a_driver_connection_and_add_rejects_a_cursor(queue, connect):
    connection = connect()
    if hasattr(connection, "ensure_connection"):  # Django's is accepted.
        queue.install(connection=connection)
    else:
        with pytest.raises(InvalidSetting, match="SQLAlchemy"):
            queue.install(connection=connection)
    with pytest.raises(InvalidSetting, match="connection="):
        queue.add_task("task", connection=connection.cursor())


@pytest.mark.only("postgresql", "mysql", reason="any database but sqlite3's")
def test_a_connection_to_another_database_product_is_rejected(queue):
    with pytest.raises(InvalidSetting, match=r"sqlite3\.Connection"):
        queue.add_task("task", connection=sqlite3.connect(":memory:"))


@pytest.mark.only("postgresql", reason="psycopg's options")
@pytest.mark.parametrize(
    "options",
    [
        {"row_factory": namedtuple_row},
        {"row_factory": psycopg.rows.scalar_row},
        {"cursor_factory": psycopg.ClientCursor},
        {"cursor_factory": psycopg.RawCursor},
    ],
    ids=lambda options: next(iter(options.values())).__name__,
)
def test_psycopg_row_and_cursor_factories_are_supported(queue, url, engine, options):
    with TaskQueue(url) as new_queue, psycopg.connect(url, **options) as connection:
        task_id = new_queue.add_task("one", PAYLOAD, timedelta(hours=1), connection=connection)
        new_queue.add_tasks([NewTask("bulk", unique_key="k")], connection=connection)
    assert queue.get_task(task_id).payload == PAYLOAD
    assert get_task_names(engine) == ["one", "bulk"]


@pytest.mark.only("mysql", reason="mysql-connector's options")
def test_mysql_connectors_raw_rows_are_rejected(queue, url):
    arguments = sa.make_url(url).translate_connect_args(username="user")
    connection = mysql.connector.connect(**arguments, raw=True)
    with connection, pytest.raises(InvalidSetting, match="raw=True"):
        queue.add_task("task", connection=connection)
