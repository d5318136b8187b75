"""The migration mechanism, tested with simulated future schema versions."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from taskqueue import SchemaError, TaskQueue
from taskqueue._store import schema
from tests.support.raw_sql import fetch_rows

CURRENT_VERSION = schema.VERSION
WRITE_KEYWORDS = ("CREATE", "ALTER", "DROP", "INSERT", "UPDATE")


class InstallInterrupted(BaseException):
    """Drops the connection in the middle of an install, as a killed process would."""


def add_note_column(connection, dialect, tables):
    name = tables.tasks.name
    if "note" not in {column["name"] for column in sa.inspect(connection).get_columns(name)}:
        connection.exec_driver_sql(f"ALTER TABLE {name} ADD note INTEGER DEFAULT 0")


def increment_note_column(connection, dialect, tables):
    """Not idempotent, so that the tests detect a migration that runs twice."""
    connection.exec_driver_sql(f"UPDATE {tables.tasks.name} SET note = note + 1")


@contextmanager
def simulate_newer_code(oldest_code=CURRENT_VERSION):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schema, "VERSION", CURRENT_VERSION + 2)
        patch.setattr(schema, "OLDEST_CODE", oldest_code)
        patch.setattr(
            schema,
            "MIGRATIONS",
            {CURRENT_VERSION + 1: add_note_column, CURRENT_VERSION + 2: increment_note_column},
        )
        yield


def install_with_interruption(url, table, after_write_count, keywords=WRITE_KEYWORDS):
    """Interrupt an install after `after_write_count` writes. Return False if it finishes first."""
    write_counter = itertools.count(1)

    def interrupt_install(connection, cursor, statement, *_):
        if statement.lstrip().startswith(keywords) and next(write_counter) == after_write_count:
            raise InstallInterrupted

    sa.event.listen(sa.Engine, "after_cursor_execute", interrupt_install)
    try:
        with TaskQueue(url, table=table) as queue:
            queue.install()
    except InstallInterrupted:
        return True
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", interrupt_install)
    return False


def count_completed_tasks(queue):
    return queue.process_pending_tasks(lambda name, payload: None).completed


requires_alter_table = pytest.mark.only(
    "sqlite", "postgresql", "mysql", reason="ALTER TABLE's syntax"
)


@requires_alter_table
def test_newer_code_requires_install_and_concurrent_installs_migrate_once(queue, url, engine):
    queue.add_task("old")
    with simulate_newer_code(), TaskQueue(url) as new_queue:
        with pytest.raises(
            SchemaError,
            match=rf"version {CURRENT_VERSION}, .* needs {CURRENT_VERSION + 2}.*install",
        ):
            new_queue.add_task("too soon")
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(lambda _: new_queue.install(), range(6)))
        assert count_completed_tasks(new_queue) == 1
    assert fetch_rows(engine, "SELECT name, note FROM tasks") == [("old", 1)]
    assert fetch_rows(engine, "SELECT version, oldest_code FROM tasks_schema") == [
        (CURRENT_VERSION + 2, CURRENT_VERSION)
    ]


@requires_alter_table
def test_upgrade_joins_callers_transaction(queue, url, engine):
    queue.add_task("old")
    with simulate_newer_code(), TaskQueue(url) as new_queue, engine.begin() as connection:
        new_queue.install(connection=connection)
    assert fetch_rows(engine, "SELECT note, version FROM tasks, tasks_schema") == [
        (1, CURRENT_VERSION + 2)
    ]


@requires_alter_table
@pytest.mark.parametrize("write_count", [1, 2, 3, 4])
def test_interrupted_upgrade_resumes(queue, url, engine, write_count):
    queue.add_task("old")
    with simulate_newer_code():
        assert install_with_interruption(url, "tasks", after_write_count=write_count)
    with TaskQueue(url) as old_queue:
        old_queue.add_task("meanwhile")
    with simulate_newer_code(), TaskQueue(url) as new_queue:
        with pytest.raises(SchemaError, match="install"):
            new_queue.get_task(1)
        new_queue.install()
        assert count_completed_tasks(new_queue) == 2
    assert (
        fetch_rows(engine, "SELECT note, version FROM tasks, tasks_schema")
        == [(1, CURRENT_VERSION + 2)] * 2
    )


def test_first_install_resumes_after_any_write(url, make_queue, inspect_schema):
    make_queue(table="complete")
    expected_schema = inspect_schema("complete")
    for write_count in itertools.count(1):
        table = f"part{write_count}"
        if not install_with_interruption(url, table, after_write_count=write_count):
            break
        with TaskQueue(url, table=table) as queue:
            with pytest.raises(SchemaError, match="not installed"):
                queue.add_task("too soon")
            queue.install()
            queue.add_task("task")
        assert inspect_schema(table) == expected_schema
    assert write_count > len(expected_schema)


@requires_alter_table
def test_old_code_uses_newer_schema_without_downgrading(queue, make_queue, engine):
    queue.add_task("before")
    with simulate_newer_code():
        make_queue()
    queue.add_task("by a process that was running")
    restarted = make_queue()
    restarted.add_task("by one that starts, and installs")
    assert count_completed_tasks(restarted) == 3
    assert fetch_rows(engine, "SELECT version FROM tasks_schema") == [(CURRENT_VERSION + 2,)]


@requires_alter_table
def test_code_below_oldest_code_is_rejected_without_writes(queue, make_queue, url, engine):
    queue.add_task("task")
    with simulate_newer_code(oldest_code=CURRENT_VERSION + 1):
        make_queue()
    with TaskQueue(url) as old_queue, engine.begin() as connection:
        for call in (
            old_queue.install,
            lambda: count_completed_tasks(old_queue),
            lambda: old_queue.add_task("refused"),
            lambda: old_queue.add_task("refused", connection=connection),
        ):
            with pytest.raises(SchemaError, match=r"too new.*Upgrade sql-taskqueue"):
                call()
    assert fetch_rows(engine, "SELECT name, status FROM tasks") == [("task", "pending")]
