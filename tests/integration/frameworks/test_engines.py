"""Options, events and transactions of an application's Engine."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from taskqueue import InvalidSetting, NewTask, TaskQueue, current_task
from tests.integration.dialects.workload import run_workload
from tests.support.queue_helpers import drain, execute_sql, get_task_names, server_only
from tests.support.raw_sql import fetch_rows
from tests.support.servers import create_raw_engine


def add_in_handler(source, destination, *, fail=False):
    """Add a task to `destination` while a handler of `source` has its connection open."""

    def handle_task(name, payload):
        assert current_task().connection
        destination.add_task("follow_up")
        assert not fail

    with source, destination:
        source.install()
        destination.install()
        source.add_task("first", max_retries=0)
        summary = source.process_pending_tasks(handle_task, 1)
        assert (summary.completed, summary.failed) == (not fail, fail)
        return drain(source), drain(destination)


@pytest.fixture
def schema(engine, server):
    """The name of a second, empty schema that `engine` can use."""
    if server.family == "mysql":
        with server.create_temporary_database() as other_url:
            yield sa.make_url(other_url).database
    else:
        execute_sql(engine, "CREATE SCHEMA tenant")
        yield "tenant"


@server_only
@pytest.mark.parametrize("difference", ["url", "connect_args", "schema_translate_map"])
def test_a_follow_up_reaches_its_own_queue(url, engine, server, schema, difference):
    options = {
        "postgresql": {"options": f"-csearch_path={schema}"},
        "mysql": {"init_command": f"USE {schema}"},
    }[server.family]
    other_engine = create_raw_engine(url, connect_args=options)
    source, destination = {
        "url": (url, sa.make_url(url).update_query_dict(options)),
        "connect_args": (engine, other_engine),
        "schema_translate_map": (
            engine,
            engine.execution_options(schema_translate_map={None: schema}),
        ),
    }[difference]
    assert add_in_handler(TaskQueue(source), TaskQueue(destination)) == ([], ["follow_up"])
    other_engine.dispose()


@pytest.mark.only("postgresql", reason="only PostgreSQL has a search path")
@pytest.mark.parametrize("uses_engine", [False, True])
def test_handler_changes_its_search_path(url, engine, schema, uses_engine):
    execute_sql(engine, f"CREATE TABLE {schema}.tasks (name TEXT)")
    with TaskQueue(engine if uses_engine else url, max_retries=0) as queue:

        def insert_row(name):
            connection = current_task().connection
            connection.exec_driver_sql(f"SET LOCAL search_path = {schema}")
            connection.execute(sa.text("INSERT INTO tasks VALUES (:name)"), {"name": name})

        def handle_task(name, payload):
            if name == "step":
                current_task().run_step("insert", insert_row, name)
                return
            insert_row(name)
            if name == "adds":
                queue.add_task("joined")
                current_task().add_task("follow_up")

        queue.install()
        queue.add_tasks(map(NewTask, ["plain", "step", "adds"]))
        summary = queue.process_pending_tasks(handle_task)
    assert (summary.completed, summary.failed) == (5, 0)
    names = sorted(name for (name,) in fetch_rows(engine, f"SELECT name FROM {schema}.tasks"))
    assert names == ["adds", "follow_up", "joined", "plain", "step"]


def test_handler_schema_translate_map_does_not_apply_to_the_completion(engine):
    def set_schema_map(name, payload):
        current_task().connection.execution_options(schema_translate_map={None: "missing"})

    with TaskQueue(engine, max_retries=0) as queue:
        queue.install()
        task_id = queue.add_task("job")
        queue.process_pending_tasks(set_schema_map)
        task = queue.get_task(task_id)
    assert (task.status, task.error) == ("completed", None)


def test_step_is_stored_through_an_engine(engine):
    with TaskQueue(engine, max_retries=0) as queue:
        queue.install()
        task_id = queue.add_task("job")
        queue.process_pending_tasks(lambda name, payload: current_task().run_step("add", sum, [1]))
        task = queue.get_task(task_id)
    assert (task.status, task.error) == ("completed", None)


def test_a_follow_up_reaches_the_file_of_an_engines_creator(tmp_path):
    def connect():
        return sqlite3.connect(tmp_path / "other.db", check_same_thread=False)

    url = f"sqlite:///{tmp_path}/tasks.db"
    engine = sa.create_engine(url, creator=connect, poolclass=sa.NullPool)
    assert add_in_handler(TaskQueue(url), TaskQueue(engine)) == ([], ["follow_up"])


@pytest.mark.parametrize("shared", ["url", "engine"])
def test_queues_on_one_database_share_the_tasks_transaction(url, engine, server, shared):
    option = {"connect_timeout": "9"} if server.family in ("postgresql", "mysql") else {}
    source, destination = {
        "url": (url, sa.make_url(url).update_query_dict(option)),
        "engine": (engine, engine.execution_options(logging_token="other")),
    }[shared]
    queues = TaskQueue(source), TaskQueue(destination, table="other")
    assert add_in_handler(*queues, fail=True) == ([], [])


def test_sqlite_queues_share_the_tasks_transaction_by_file(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    engine = sa.create_engine(f"sqlite:///{tmp_path}/link/tasks.db", poolclass=sa.NullPool)
    queues = TaskQueue(f"sqlite:///{tmp_path}/tasks.db"), TaskQueue(engine, table="other")
    assert add_in_handler(*queues) == ([], ["follow_up"])


@server_only
@pytest.mark.parametrize("logical_schema", [None, "logical"])
def test_an_engines_schema_translate_map_is_applied(engine, schema, logical_schema):
    mapped_engine = engine.execution_options(schema_translate_map={logical_schema: schema})
    with TaskQueue(mapped_engine, schema=logical_schema) as queue:
        run_workload(queue, engine)
        with closing(engine.raw_connection()) as driver_connection:
            queue.add_task("from_driver", connection=driver_connection)
            driver_connection.commit()
    assert get_task_names(engine, f"{schema}.tasks") == ["expired", "from_driver"]
    assert sa.inspect(engine).get_table_names() == []


@pytest.mark.only("sqlite")
def test_a_schema_translate_map_can_name_an_attached_file(engine, tmp_path):
    attach = f"ATTACH '{tmp_path}/tenant.db' AS tenant"
    sa.event.listen(engine, "connect", lambda driver, _: driver.execute(attach))
    with TaskQueue(engine.execution_options(schema_translate_map={None: "tenant"})) as queue:
        run_workload(queue, engine)
    assert get_task_names(engine, "tenant.tasks") == ["expired"]
    assert sa.inspect(engine).get_table_names() == []


@server_only
def test_a_callers_schema_translate_map_does_not_redirect_the_task(make_queue, engine, schema):
    queue, tenant_queue = make_queue(), make_queue(schema=schema)
    with engine.execution_options(schema_translate_map={None: schema}).begin() as connection:
        queue.add_task("single", connection=connection)
        queue.add_tasks([NewTask("bulk")], connection=connection)
        with pytest.raises(InvalidSetting, match="schema_translate_map"):
            queue.install(connection=connection)
    assert (drain(queue), drain(tenant_queue)) == (["single", "bulk"], [])


def test_transaction_listeners_see_each_commit(engine):
    events = []
    with TaskQueue(engine) as queue:
        queue.install()
        queue.add_task("first")
        for name in ("begin", "commit", "rollback"):
            sa.event.listen(engine, name, lambda _, name=name: events.append(name))
        queue.add_task("single")
        queue.add_tasks([NewTask("bulk")])
    assert events == ["begin", "commit"] * 2


def test_a_commit_listener_can_abort_the_transaction(queue, engine):
    def reject_commit(connection):
        raise PermissionError("rejected")

    with TaskQueue(engine) as guarded_queue:
        guarded_queue.add_task("first")
        sa.event.listen(engine, "commit", reject_commit)
        with pytest.raises(PermissionError):
            guarded_queue.add_task("second")
        sa.event.remove(engine, "commit", reject_commit)
        guarded_queue.add_task("third")
    assert drain(queue) == ["first", "third"]


@pytest.mark.only("postgresql", "mariadb", "mysql84", "mysql9")
def test_tasks_commit_in_a_two_phase_transaction(queue, url, engine, server):
    def add_tasks(connection):
        # A new queue has not yet throttled its notifications.
        with TaskQueue(url) as single, TaskQueue(url) as bulk:
            single.add_task("single", connection=connection)
            bulk.add_tasks([NewTask("bulk")], connection=connection)

    with Session(engine, twophase=True) as session:
        add_tasks(session)
        session.prepare()
        assert drain(queue) == []
        session.commit()
    assert drain(queue) == ["single", "bulk"]
    if server.family == "postgresql":
        with closing(psycopg.connect(url)) as connection:
            connection.tpc_begin("transaction-1")
            add_tasks(connection)
            connection.tpc_prepare()
            connection.tpc_commit()
        assert drain(queue) == ["single", "bulk"]


@pytest.mark.only("mysql")
@pytest.mark.parametrize("isolation_level", ["REPEATABLE READ", "AUTOCOMMIT"])
def test_a_mysql_connector_engine_works(url, isolation_level):
    engine = create_raw_engine(
        url.replace("://", "+mysqlconnector://"), isolation_level=isolation_level
    )
    with TaskQueue(engine) as queue:
        run_workload(queue, engine)
    engine.dispose()


@pytest.mark.only("sqlite", "postgresql", "mysql")
@pytest.mark.parametrize("as_driver", [False, True], ids=["sqlalchemy", "driver"])
def test_a_connection_to_another_queues_database_is_rejected(queue, engine, server, as_driver):
    with engine.begin() as connection:
        queue.add_task("own", connection=connection)
    with server.create_temporary_database() as other_url, TaskQueue(other_url) as other_queue:
        other_queue.install()
        with create_raw_engine(other_url, poolclass=sa.NullPool).connect() as connection:
            source = connection.connection if as_driver else connection
            for _ in range(2):
                with pytest.raises(InvalidSetting, match=r"connection=.*queue's own database"):
                    queue.add_task("misdirected", connection=source)
            source.commit()
        assert (drain(queue), drain(other_queue)) == (["own"], [])
