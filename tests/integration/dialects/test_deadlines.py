"""A call that the server never answers fails, and a call that it is executing does not."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from taskqueue import DatabaseUnavailable, TaskQueue, current_task
from taskqueue._database.dialects import TransactionMode
from tests.support.drivers import create_database_argument
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.queue_helpers import execute_sql, get_task_names, run_concurrently
from tests.support.waiting import wait_until

pytestmark = pytest.mark.only("postgresql", "mysql", reason="needs a server")

LEASE_SECONDS = 2
DISCONNECT_SECONDS = 4  # The longest that a call may last without a successful probe.
SILENCE_MESSAGE = "got no reply"
DRIVERS = {
    "postgresql": ["url", "psycopg", "psycopg2", "pg8000"],
    "mysql": ["url", "pymysql", "mysqldb", "mysqlconnector"],
}


@pytest.fixture
def proxy(url, queue):
    with Proxy(url) as proxy:
        yield proxy


@pytest.fixture
def run_on_each_driver(server, proxy):
    """Returns a function that calls a test with each driver's queue, concurrently to save time."""

    def run_on_each_driver(test, *, prepare=None, **engine_options):
        databases = [
            create_database_argument(proxy.url, driver, **engine_options)
            for driver in DRIVERS[server.family]
        ]
        queues = [TaskQueue(database, lease=LEASE_SECONDS) for database in databases]
        if prepare:
            prepare(queues)
        run_concurrently(*(lambda queue=queue: test(queue) for queue in queues))

    return run_on_each_driver


def connect_queues(queues):
    for queue in queues:
        queue.add_task("before")


def test_black_holed_connection_fails_one_call(engine, proxy, run_on_each_driver):
    def prepare(queues):
        connect_queues(queues)
        proxy.black_hole_connections()

    def test(queue):
        with pytest.raises(DatabaseUnavailable, match=SILENCE_MESSAGE):
            queue.add_task("lost")
        queue.add_task("after")

    run_on_each_driver(test, prepare=prepare)

    assert sorted(get_task_names(engine)) == ["after"] * 4 + ["before"] * 4


def test_black_holed_pre_ping_reconnects(url, server, engine, proxy):
    database = create_database_argument(proxy.url, DRIVERS[server.family][1], pool_pre_ping=True)
    queue = TaskQueue(database, lease=LEASE_SECONDS)
    queue.add_task("before")
    proxy.black_hole_connections()

    queue.add_task("after")

    assert sorted(get_task_names(engine)) == ["after", "before"]


def test_silent_server_fails_open_and_new_connections(proxy, run_on_each_driver):
    def prepare(queues):
        connect_queues(queues)
        proxy.is_silent = True

    def test(queue):
        def add_task():
            with pytest.raises(DatabaseUnavailable):
                queue.add_task("lost")

        run_concurrently(add_task, add_task)  # The pool has a connection for only one of them.

    run_on_each_driver(test, prepare=prepare)


def test_long_lock_wait_is_not_interrupted(queue, server, engine, run_on_each_driver):
    lock_sql = {"postgresql": "LOCK TABLE tasks", "mysql": "LOCK TABLES tasks WRITE"}
    with engine.connect() as connection, ThreadPoolExecutor() as pool:

        def unlock_later():
            time.sleep(DISCONNECT_SECONDS + 1.5)  # Also longer than the connect timeout.
            connection.invalidate()

        def prepare(queues):
            connect_queues(queues)
            connection.exec_driver_sql("BEGIN")
            connection.exec_driver_sql(lock_sql[server.family])
            pool.submit(unlock_later)

        run_on_each_driver(lambda queue: queue.add_task("after"), prepare=prepare)

    assert get_task_names(engine).count("after") == 4


@pytest.mark.parametrize(
    ("request_pattern", "expected_run_count"),
    [(rb"SAVEPOINT taskqueue_run", 1), (rb"UPDATE (public\.)?tasks", 2)],
    ids=["begin", "completion"],
)
def test_black_holed_task_transaction_is_rolled_back_and_retried(
    engine, proxy, request_pattern, expected_run_count
):
    execute_sql(engine, "CREATE TABLE entries (id INTEGER PRIMARY KEY)")
    # MySQL enables TLS by default, which would hide the requests from the proxy.
    url_options = "?ssl_mode=DISABLED" if proxy.url.startswith("mysql") else ""
    queue = TaskQueue(proxy.url + url_options, lease=3, backoff=0)
    run_count, drop_events = 0, []

    @queue.handler
    def write_entry(payload):
        nonlocal run_count
        run_count += 1
        if run_count == 1:
            drop_events.append(proxy.drop_reply(request_pattern, disconnect=False))
        # The retry would block on this key if the first session were still open.
        current_task().connection.execute(sa.text("INSERT INTO entries VALUES (1)"))
        return "result"  # Without a result, the UPDATE would be sent together with COMMIT.

    task_id = queue.add_task(write_entry)

    def is_completed():
        queue.process_pending_tasks()
        return queue.get_task(task_id).status == "completed"

    wait_until(is_completed, "the retry")
    assert (run_count, drop_events[0].is_set()) == (expected_run_count, True)


def test_worker_logs_black_hole_and_reconnects(tmp_path, url, server, proxy):
    with Project(tmp_path, proxy.url) as project:
        project.write_module(lease=LEASE_SECONDS)
        worker = project.start_worker()
        project.wait_for_status("completed", project.add_job())
        project.queue.close()
        project.engine.dispose()

        proxy.black_hole_connections()

        project.wait_for_status("completed", project.add_job())
        project.wait_until(lambda: SILENCE_MESSAGE in worker.output, "the warning")
        worker.stop()


@pytest.mark.only("postgresql", reason="only PostgreSQL has LISTEN")
def test_black_holed_listener_fails(proxy):
    store = TaskQueue(proxy.url, lease=LEASE_SECONDS)._runtime.store
    pooled = store.database.acquire_connection(TransactionMode.BACKGROUND)
    watch = store.database.get_watch(pooled)
    notifications = store.dialect.listen_for_changes(watch.session, store.channel, watch)
    if notifications is None:
        pytest.skip("A pooler has no LISTEN.")
    proxy.black_hole_connections()

    with pytest.raises(DatabaseUnavailable, match=SILENCE_MESSAGE):
        list(notifications)
    pooled.invalidate()


def test_statement_timeout_is_an_outage(queue, url, server, engine):
    database = create_database_argument(url, DRIVERS[server.family][-1])
    timeout_sql = {
        "postgresql": "SET statement_timeout = 100; SELECT pg_sleep(60)",
        "mysql": "/*M! SET STATEMENT max_statement_time = 0.1 FOR */ "
        "SELECT /*+ MAX_EXECUTION_TIME(100) */ SLEEP(60) FROM tasks_schema",
    }
    store = TaskQueue(database)._runtime.store

    with pytest.raises(DatabaseUnavailable, match=r"(?i)time"):
        store.write(lambda executor: executor.fetch_all(sa.text(timeout_sql[server.family])))


def test_read_only_session_is_an_outage(queue, url, server):
    read_only_sql = {
        "postgresql": "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
        "mysql": "SET SESSION TRANSACTION READ ONLY",
    }
    for driver in DRIVERS[server.family][1:]:
        database = create_database_argument(url, driver)
        with database.begin() as connection:
            connection.exec_driver_sql(read_only_sql[server.family])

        with pytest.raises(DatabaseUnavailable, match=r"(?i)read.only"):
            TaskQueue(database).add_task("rejected")
