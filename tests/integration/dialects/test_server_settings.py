"""Servers whose settings or versions differ from the defaults."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from taskqueue import NewTask, SchemaError, TaskQueue
from tests.integration.dialects.workload import run_workload
from tests.support.queue_helpers import drain, execute_sql, get_task_names
from tests.support.servers import create_raw_engine

on_mysql = pytest.mark.only("mariadb", "mysql84", "mysql9")


def run_workload_by_url_and_engine(url, **engine_options):
    engine = create_raw_engine(url, **engine_options)
    for table, database in (("by_url", url), ("by_engine", engine)):
        with TaskQueue(database, table=table) as queue:
            run_workload(queue, engine)
    engine.dispose()


def assert_install_is_rejected(url, expected):
    engine = create_raw_engine(url, poolclass=sa.NullPool)
    for database in (url, engine):
        with TaskQueue(database) as queue, pytest.raises(SchemaError, match=expected):
            queue.install()
    with engine.begin() as connection, pytest.raises(SchemaError, match=expected):
        TaskQueue(url).install(connection=connection)
    assert not [name for name in sa.inspect(engine).get_table_names() if "tasks" in name]


@on_mysql
def test_mysql_global_settings_do_not_change_results(own_server, subtests):
    settings = [
        ("completion_type", "'CHAIN'"),
        ("innodb_default_row_format", "'compact'"),
        ("sql_mode", "'ANSI,NO_BACKSLASH_ESCAPES,ONLY_FULL_GROUP_BY'"),
    ]
    if own_server.name == "mariadb":
        settings.append(("sql_mode", "'ORACLE'"))
    for name, value in settings:
        with subtests.test(f"{name}={value}"), own_server.create_temporary_database() as url:
            own_server.execute_sql(f"SET GLOBAL {name} = {value}")
            try:
                run_workload_by_url_and_engine(url)
            finally:
                own_server.execute_sql(f"SET GLOBAL {name} = DEFAULT")


@on_mysql
@pytest.mark.parametrize(
    "setting",
    ["completion_type=CHAIN", "completion_type=2", "sql_select_limit=1", "sql_safe_updates=1"],
)
def test_mysql_session_settings_are_reset_on_internal_connections(url, engine, setting):
    with TaskQueue(sa.make_url(url).set(query={"init_command": f"SET {setting}"})) as queue:
        run_workload(queue, engine)
        queue.add_task("committed")
        assert get_task_names(engine)[-1] == "committed"


@on_mysql
def test_an_autocommit_connection_is_left_outside_a_transaction(queue, url, engine):
    chaining_engine = create_raw_engine(url, isolation_level="AUTOCOMMIT")
    with chaining_engine.connect() as connection:
        connection.exec_driver_sql("SET completion_type = CHAIN")
        queue.add_tasks([NewTask("first")], connection=connection)
        queue.add_task("second", connection=connection)
        assert get_task_names(engine) == ["first", "second"]
    chaining_engine.dispose()


@pytest.mark.only("postgresql")
@pytest.mark.parametrize("isolation_level", ["READ COMMITTED", "AUTOCOMMIT"])
def test_postgresql_date_style_does_not_change_results(url, engine, isolation_level):
    execute_sql(engine, f"ALTER DATABASE {engine.url.database} SET DateStyle = 'German, DMY'")
    run_workload_by_url_and_engine(url, isolation_level=isolation_level)


@pytest.mark.only("postgresql")
def test_the_callers_date_style_is_restored(queue, engine):
    with engine.begin() as connection:
        connection.exec_driver_sql("SET LOCAL DateStyle = 'SQL, DMY'")
        queue.add_tasks([NewTask("a", unique_key="key")], connection=connection)
        assert connection.exec_driver_sql("SHOW DateStyle").scalar() == "SQL, DMY"
    assert drain(queue) == ["a"]


@pytest.mark.only("mariadb", reason="it can report any version")
def test_install_rejects_an_unsupported_mysql_server(own_server, subtests):
    with own_server.create_temporary_database() as url:
        for options, expected in [
            (["--version=10.5.27-MariaDB"], r"MariaDB 10\.5\.27.*10\.6"),
            (["--version=5.7.19"], r"MySQL 5\.7\.19.*8\.0\.24"),
            (["--log-bin", "--binlog-format=STATEMENT"], "binlog_format=STATEMENT.*ROW"),
        ]:
            with subtests.test(options[-1]):
                own_server.restart_with(*options)
                assert_install_is_rejected(url, expected)


@on_mysql
def test_install_explains_a_prohibited_get_lock(engine):
    @sa.event.listens_for(engine, "before_cursor_execute", retval=True)
    def prohibit_get_lock(connection, cursor, statement, parameters, context, executemany):
        if "get_lock" not in statement.lower():
            return statement, parameters
        return "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1105, MESSAGE_TEXT = 'prohibited'", ()

    with TaskQueue(engine) as queue, pytest.raises(SchemaError, match=r"GET_LOCK.*pxc_strict_mode"):
        queue.install()
    assert sa.inspect(engine).get_table_names() == []


def test_install_rejects_a_utf16_sqlite_file_and_leaves_it_unchanged(tmp_path):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA encoding = 'UTF-16le'; CREATE TABLE orders (id)")
    content = path.read_bytes()
    assert_install_is_rejected(f"sqlite:///{path}", "UTF-16le.*UTF-8")
    assert path.read_bytes() == content
