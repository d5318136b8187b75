"""The migration from schema version 1."""

import itertools
import json

import pytest
import sqlalchemy as sa

from taskqueue import SchemaError, TaskQueue
from taskqueue._store import store
from tests.compatibility.make_dumps import read_public_state
from tests.compatibility.test_dumps import drop_new_fields
from tests.compatibility.test_migrations import install_with_interruption, simulate_newer_code
from tests.support.raw_sql import fetch_rows

pytestmark = pytest.mark.only("sqlite", "postgresql", "mariadb", reason="the dumped engines")


@pytest.fixture
def version_1_state(restore_dump):
    return json.loads(restore_dump("v1").with_suffix(".json").read_bytes())


commits_ddl = pytest.mark.only("mysql", "other", reason="the others roll back every interruption")


@pytest.mark.parametrize(
    "write_count", [1, *(pytest.param(count, marks=commits_ddl) for count in (3, 6, 7))]
)
def test_an_interrupted_migration_resumes(
    version_1_state, url, server, make_queue, inspect_schema, write_count
):
    assert install_with_interruption(url, "tasks", after_write_count=write_count)
    with TaskQueue(url) as queue, pytest.raises(SchemaError, match="install"):
        queue.add_task("too soon")
    step = 1 if server.family == "mysql" else 20  # The others repeat all writes in each attempt.
    for later_write_count in itertools.count(1, step):
        if not install_with_interruption(url, "tasks", after_write_count=later_write_count):
            break
    assert drop_new_fields(version_1_state, read_public_state(url)) == version_1_state
    make_queue(table="fresh")
    assert inspect_schema("tasks") == inspect_schema("fresh")
    queue = make_queue()
    [waiting_task] = [task for task in queue.admin.find() if task.unique_key]
    assert queue.add_task("ready", unique_key="once") == waiting_task.id
    assert queue.add_task("other name", unique_key="once") != waiting_task.id


@pytest.mark.only("mariadb", reason="has row formats")
def test_a_table_in_the_compact_row_format_is_converted(version_1_state, make_queue, engine):
    with engine.begin() as connection:
        connection.exec_driver_sql("SET innodb_strict_mode = 0")
        for table in ("tasks", "tasks_locks"):
            connection.exec_driver_sql(f"ALTER TABLE {table} ROW_FORMAT=COMPACT")
    make_queue()
    query = "SELECT row_format FROM information_schema.tables WHERE table_schema = DATABASE()"
    assert set(fetch_rows(engine, query)) == {("Dynamic",)}


def test_an_interrupted_install_of_version_1_is_finished(
    version_1_state, make_queue, engine, inspect_schema
):
    with engine.begin() as connection:
        for statement in ("DELETE FROM tasks_schema", "DELETE FROM tasks", "DROP TABLE tasks_logs"):
            connection.exec_driver_sql(statement)
    make_queue()
    make_queue(table="fresh")
    assert inspect_schema("tasks") == inspect_schema("fresh")


def test_version_1_code_can_neither_start_nor_continue(version_1_state, make_queue, engine):
    make_queue()
    assert fetch_rows(engine, "SELECT version, oldest_code FROM tasks_schema") == [(2, 2)]
    for statement in (
        "INSERT INTO tasks (name, lane) VALUES ('add', 1)",
        "SELECT id FROM tasks WHERE lane = 1",
    ):
        with pytest.raises(sa.exc.DBAPIError, match="lane"), engine.begin() as connection:
            connection.exec_driver_sql(statement)


@pytest.mark.parametrize("uses_own_connection", [False, True])
def test_a_running_process_rechecks_the_version(
    queue, make_queue, engine, monkeypatch, uses_own_connection
):
    queue.add_task("before")
    with simulate_newer_code(oldest_code=3):
        make_queue()
    monkeypatch.setattr(store, "_SCHEMA_CHECK_INTERVAL_SECONDS", 0)
    with engine.begin() as connection, pytest.raises(SchemaError, match="too new"):
        queue.add_task("after", connection=connection if uses_own_connection else None)
    assert fetch_rows(engine, "SELECT name FROM tasks") == [("before",)]
