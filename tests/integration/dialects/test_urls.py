"""Every part of a database URL is applied or rejected."""

import socket
import sqlite3
import time
from contextlib import closing

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from taskqueue import DatabaseUnavailable, InvalidSetting, TaskQueue, TaskQueueError, current_task
from taskqueue._runtime import get_runtime
from tests.support.queue_helpers import drain, format_exception_chain

SECRET = "hunter" + "2-secret"  # Split, because tracebacks quote the source.
POSTGRESQL = f"postgresql://me:{SECRET}@127.0.0.1/shop"
MYSQL = f"mysql://me:{SECRET}@127.0.0.1/shop"


def add_options(url, options):
    return f"{url}{'&' if '?' in url else '?'}{options}"


@pytest.mark.parametrize(
    ("database", "expected"),
    [
        (f"sqlite+pysqlcipher://:{SECRET}@/q.db", "pysqlcipher.*Engine"),
        (f"sqlite://:{SECRET}@/q.db", "password"),
        ("sqlite://me@/q.db", "user"),
        ("sqlite://:5/q.db", "port"),
        ("sqlite:///q.db?mode=ro", "mode='ro'"),
        ("sqlite:///file:q.db?uri=true&vfs=unix-dotfile", "vfs"),
        ("sqlite:///q.db?vfs=", "vfs"),
        ("sqlite:///q.db?immutable", "immutable"),
        ("sqlite:///file:q?mode=memory&cache=shared&uri=true", "cache='shared'"),
        ("sqlite:///file:q.db%3Fmode=ro", "file:"),
        ("sqlite:///file:q.db#part", "file:"),
        ("sqlite:///file://elsewhere/q.db", "file:"),
        ("sqlite:///q.db?check_same_thread=true", "check_same_thread"),
        ("sqlite:///q.db?timeout=soon", "timeout='soon'"),
        ("sqlite:///q.db?timeout=nan", "timeout='nan'"),
        (f"sqlite:///q.db?key={SECRET}", "key"),
        ("sqlite:///q.db?wakeups=never", "wakeups='never'"),
        (POSTGRESQL.replace("://", "+unknown://"), "unknown.*Engine"),
        (f"{POSTGRESQL}?sslmode=", "sslmode"),
        (f"{POSTGRESQL}?sslmode=require&sslmode=disable", "sslmode.*more than once"),
        (f"{POSTGRESQL}?ssl=false&sslmode=require", "ssl.*sslmode"),
        (f"{POSTGRESQL}?sslmode=require\n&dbname=other", "can't be read"),
        (f"{POSTGRESQL}?dbname=other", "dbname"),
        (f"{POSTGRESQL}?client_encoding=latin1", "client_encoding='latin1'"),
        (f"{POSTGRESQL}?password=x{SECRET}", "password"),
        (f"{POSTGRESQL}?autocommit=true", "autocommit"),
        (f"{POSTGRESQL}?prepare_threshold=0", "prepare_threshold"),
        (f"{POSTGRESQL}?schema=other", "schema="),
        (f"{POSTGRESQL}?pgbouncer=maybe", "pgbouncer='maybe'"),
        (f"{POSTGRESQL}?statement_cache_size=-1", "statement_cache_size='-1'"),
        ("postgresql://[::1]junk/shop", "can't be read"),
        (f"postgresql://127.0.0.1:1/shop?password=a@{SECRET}", "%40"),
        (f"postgresql://me:a@{SECRET}?b@127.0.0.1/shop", "%40"),
        (f"postgresql://me:a@{SECRET}?b=c@127.0.0.1/shop", "%40"),
        (f"postgresql://127.0.0.1/shop?password=a&{SECRET}", "%26"),
        (f"postgresql://127.0.0.1/shop?password=a&{SECRET}=b", "%26"),
        (MYSQL.replace("://", "+pyodbc://"), "pyodbc.*Engine"),
        (MYSQL.replace("127.0.0.1", "127.0.0.1:1,127.0.0.1:2"), "one host"),
        (f"{MYSQL}?charset=latin1", "charset='latin1'"),
        (f"{MYSQL}?autocommit=true", "autocommit"),
        (f"{MYSQL}?use_unicode=0", "use_unicode"),
        (f"{MYSQL}?db=other", "db"),
        (f"{MYSQL}?ssl=maybe", "ssl='maybe'"),
        (f"{MYSQL}?ssl-mode=SOMETIMES", "ssl_mode='SOMETIMES'"),
        (f"{MYSQL}?ssl=false&ssl-mode=REQUIRED", "conflict"),
        (f"{MYSQL}?ssl-mode=DISABLED&ssl-ca=ca.pem", "conflict"),
        (f"{MYSQL}?ssl-mode=VERIFY_IDENTITY&ssl_check_hostname=false", "conflict"),
        (f"{MYSQL}?ssl-ca=a.pem&ssl_ca=b.pem", "ssl_ca"),
        (f"{MYSQL}?ssl-ca=absent.pem&ssl-mode=VERIFY_CA", "absent.pem"),
    ],
    ids=lambda value: value.replace(SECRET, "password"),
)
def test_an_unsupported_url_part_is_rejected_before_connecting(
    database, expected, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidSetting, match=expected) as raised:
        # Creating an Engine opens no connection.
        get_runtime(TaskQueue(database)).store.database.get_engine()
    assert SECRET[:7] not in format_exception_chain(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_an_escaped_at_sign_is_accepted_after_the_host():
    for suffix in ("/a%40b", "?application_name=a%40b", "/shop?application_name=a@b"):
        url = get_runtime(TaskQueue(f"postgresql://me:p%40ss@127.0.0.1{suffix}")).store.dialect.url
        assert url.password == "p@ss"
        assert "a@b" in (url.database, url.query.get("application_name"))


def test_an_async_engine_is_rejected():
    url = POSTGRESQL.replace("://", "+asyncpg://")
    with pytest.raises(InvalidSetting, match=r"AsyncEngine.*URL") as raised:
        TaskQueue(create_async_engine(url, connect_args={"ssl": "require"}))
    assert SECRET not in format_exception_chain(raised.value)


def test_sqlite_applies_the_timeout_option(tmp_path):
    path = tmp_path / "q.db"
    with TaskQueue(f"sqlite:///{path}?timeout=0.2&check_same_thread=false") as queue:
        queue.install()
        with closing(sqlite3.connect(path)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            started_at = time.monotonic()
            with pytest.raises(DatabaseUnavailable, match="locked"):
                queue.add_task("a")
    assert 0.2 <= time.monotonic() - started_at < 10


def test_sqlite_mode_rw_never_creates_the_file(tmp_path):
    url = f"sqlite:///file:{tmp_path}/q.db?uri=true&mode="
    with pytest.raises(TaskQueueError, match="mode=rw"):
        TaskQueue(f"{url}rw").install()
    assert list(tmp_path.iterdir()) == []
    with TaskQueue(f"{url}rwc") as creator, TaskQueue(f"{url}rw") as queue:
        creator.install()
        queue.add_task("a")
        assert drain(creator) == ["a"]


@pytest.mark.parametrize("value", ["off", "false", "0"])
def test_any_false_value_disables_wakeups(value):
    assert not get_runtime(
        TaskQueue(f"sqlite:///q.db?wakeups={value}")
    ).store.dialect.wakeups_enabled


@pytest.mark.only("postgresql")
def test_postgresql_options_of_other_clients_connect(queue, url):
    options = ["supa=base-pooler.x", "pgbouncer=false", "ssl=false", "ssl=prefer", "timeout=3"]
    for option in options:
        with TaskQueue(add_options(url, option)) as producer:
            producer.add_task(option)
    assert drain(queue) == options


@pytest.mark.only("postgresql")
@pytest.mark.parametrize(
    "option", ["prepared_statement_cache_size=0", "statement_cache_size=0", "pgbouncer=true"]
)
def test_pooler_options_disable_prepared_statements(queue, url, option):
    def count_prepared_statements(name, payload):
        query = sa.text("SELECT count(*) FROM pg_prepared_statements")
        return max(current_task().connection.scalar(query) for _ in range(10))

    with TaskQueue(add_options(url, option)) as pooled_queue:
        task_id = pooled_queue.add_task("a")
        pooled_queue.process_pending_tasks(count_prepared_statements)
    assert queue.get_task(task_id).result == 0


@pytest.mark.only("postgresql")
def test_postgresql_tries_each_host_of_a_list(queue, url):
    parsed = sa.make_url(url)
    if not parsed.port:
        pytest.skip("The server's URL already lists several hosts.")
    address = f"{parsed.host}:{parsed.port}"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        hosts = f"127.0.0.1:{unused.getsockname()[1]},{address}"
        with TaskQueue(url.replace(address, hosts)) as producer:
            producer.add_task("a")
            assert hosts in repr(producer)
    assert drain(queue) == ["a"]
