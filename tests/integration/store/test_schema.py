"""Installing, checking and upgrading the tables."""

import pytest
import sqlalchemy as sa

from taskqueue import NewTask, SchemaError, TaskQueue
from taskqueue._store import schema
from tests.support.queue_helpers import (
    drain,
    execute_sql,
    get_task_names,
    run_concurrently,
    server_only,
    succeed,
)


def get_table_names(engine):
    return set(sa.inspect(engine).get_table_names())


def test_concurrent_installs_all_succeed(url, engine, make_queue):
    run_concurrently(*[make_queue] * 10)
    assert get_table_names(engine) == TaskQueue(url).table_names
    assert execute_sql(engine, "SELECT version FROM tasks_schema") == [schema.VERSION]


def test_install_of_current_schema_waits_for_no_lock(queue, engine, make_queue):
    queue.add_task("kept")
    with engine.begin() as connection:
        queue.add_task("uncommitted", connection=connection)
        for table in queue.table_names:
            connection.exec_driver_sql(f"SELECT * FROM {table}").all()
        make_queue()
    assert drain(queue) == ["kept", "uncommitted"]


def test_every_call_raises_schema_error_before_install(url, engine):
    with TaskQueue(url) as queue, engine.connect() as connection:
        for call in (
            lambda: queue.add_task("a"),
            lambda: queue.add_tasks([NewTask("a")]),
            lambda: queue.get_task(1),
            lambda: queue.mark_failed(1),
            lambda: queue.process_pending_tasks(succeed),
            queue.get_pending_tasks,
            lambda: queue.add_task("a", connection=connection),
        ):
            with pytest.raises(SchemaError, match=r"not installed.*install\(\)"):
                call()
        connection.rollback()
        queue.install()
        assert queue.add_task("a")


def test_conflicting_table_is_rejected_and_unchanged(url, engine, make_queue):
    execute_sql(engine, "CREATE TABLE tasks (id INTEGER, name VARCHAR(20))")
    execute_sql(engine, "INSERT INTO tasks VALUES (1, 'theirs')")
    with TaskQueue(url) as queue:
        for call in (queue.install, lambda: queue.add_task("a"), lambda: drain(queue)):
            with pytest.raises(SchemaError, match="table="):
                call()
    assert (get_table_names(engine), get_task_names(engine)) == ({"tasks"}, ["theirs"])
    assert make_queue(table="jobs").add_task("a")


def test_old_code_accepts_newer_schema_until_oldest_code_rises(queue, engine, url, make_queue):
    execute_sql(engine, "UPDATE tasks_schema SET version = 99")
    assert make_queue().add_task("a")
    assert execute_sql(engine, "SELECT version FROM tasks_schema") == [99]

    execute_sql(engine, "UPDATE tasks_schema SET oldest_code = 99")
    with TaskQueue(url) as old_queue:
        for call in (old_queue.install, lambda: old_queue.add_task("b")):
            with pytest.raises(SchemaError, match="Upgrade"):
                call()
        with engine.begin() as connection, pytest.raises(SchemaError, match="Upgrade"):
            old_queue.add_task("b", connection=connection)
    assert get_task_names(engine) == ["a"]


def test_concurrent_upgrades_migrate_once_and_keep_tasks(queue, url, make_queue, monkeypatch):
    queue.add_task("kept")
    migration_calls, next_version = [], schema.VERSION + 1
    monkeypatch.setattr(schema, "VERSION", next_version)
    monkeypatch.setitem(schema.MIGRATIONS, next_version, lambda *_: migration_calls.append(1))
    with TaskQueue(url) as new_queue, pytest.raises(SchemaError, match="install"):
        new_queue.add_task("too soon")

    upgraded_queue, *_ = run_concurrently(*[make_queue] * 3)

    assert (migration_calls, drain(upgraded_queue)) == ([1], ["kept"])


def test_install_completes_interrupted_install(queue, engine, make_queue):
    queue.close()
    execute_sql(engine, "DELETE FROM tasks_schema")
    execute_sql(engine, "DROP TABLE tasks_leases")
    reinstalled_queue = make_queue()
    reinstalled_queue.add_task("a")
    assert drain(reinstalled_queue) == ["a"]


@pytest.mark.only("sqlite", "postgresql", reason="DDL commits elsewhere")
def test_install_joins_callers_transaction(url, engine):
    with TaskQueue(url) as queue, engine.connect() as connection:
        queue.install(connection=connection)
        connection.rollback()
        assert get_table_names(engine) == set()
        queue.install(connection=connection)
        connection.commit()
        assert queue.add_task("a")


@server_only
def test_concurrent_installs_of_different_tables_succeed(make_queue, engine):
    first_queue, second_queue = run_concurrently(make_queue, lambda: make_queue(table="jobs"))
    assert get_table_names(engine) == first_queue.table_names | second_queue.table_names
