"""URLs, user-supplied Engines, and connections that the server closes."""

import pytest
import sqlalchemy as sa

from taskqueue import InvalidSetting, NewTask, TaskQueue, current_task
from tests.support.queue_helpers import (
    drain,
    get_ledger_entries,
    ledger,
    server_only,
    terminate_other_sessions,
)
from tests.support.servers import create_raw_engine

SCHEMES = {
    "sqlite": "sqlite sqlite+pysqlite sqlite+aiosqlite",
    "postgresql": "postgres postgresql postgresql+psycopg postgresql+psycopg2 postgresql+asyncpg",
    "mysql": "mysql mariadb mysql+pymysql mariadb+pymysql mysql+aiomysql mysql+asyncmy",
}
SETTINGS_QUERIES = {
    "sqlite": ["PRAGMA busy_timeout", "PRAGMA journal_mode", "PRAGMA synchronous"],
    "postgresql": ["SELECT name, setting FROM pg_settings"],
    "mysql": [
        "SHOW SESSION VARIABLES WHERE variable_name "
        "REGEXP 'isolation|autocommit|timeout|time_zone|sql_mode|character_set|threshold'"
    ],
}


@pytest.mark.only(*SCHEMES)
def test_url_accepts_scheme_aliases_and_surrounding_whitespace(queue, url, server):
    schemes = SCHEMES[server.family].split()
    for scheme in schemes:
        with TaskQueue(f" {scheme}://{url.partition('://')[2]}\n") as scheme_queue:
            scheme_queue.add_task(scheme)
    assert drain(queue) == schemes


def test_bind_sets_database_and_queue_is_usable_after_close(url):
    queue = TaskQueue()
    queue.handler("a")(lambda payload: None)
    with pytest.raises(InvalidSetting, match="bind"):
        queue.add_task("a")
    queue.bind(url)
    queue.install()
    queue.add_task("a")
    queue.close()
    assert queue.process_pending_tasks().completed == 1
    queue.close()


def exercise_queue(engine):
    with TaskQueue(engine, backoff=0) as queue:
        queue.install()
        ledger.create(engine)
        queue.add_task("a", unique_key="k")
        queue.add_tasks([NewTask("b")])
        with engine.begin() as connection:
            queue.add_task("c", connection=connection)
        assert queue.mark_completed(queue.add_task("marked"))

        def run_task(name, payload):
            task = current_task()
            task.connection.execute(ledger.insert().values(n=10 * ord(name) + task.attempts))
            assert task.attempts == 2

        assert queue.process_pending_tasks(run_task, None).completed == 3
    assert get_ledger_entries(engine) == [972, 982, 992]


def get_connection_settings(engine, family):
    with engine.connect() as connection:
        driver = connection.connection.dbapi_connection
        names = ("autocommit", "autocommit_mode", "isolation_level", "prepare_threshold")
        values = [getattr(driver, name, None) for name in names]
        return (
            [value for value in values if not callable(value)],
            connection.get_isolation_level(),
            [connection.exec_driver_sql(query).all() for query in SETTINGS_QUERIES.get(family, [])],
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"isolation_level": "AUTOCOMMIT"},
        {"isolation_level": "SERIALIZABLE"},
        {"pool_size": 1, "max_overflow": 0, "pool_timeout": 5},
        {"poolclass": sa.NullPool},
    ],
    ids=["default", "autocommit", "serializable", "pool of one", "no pool"],
)
def test_a_users_engine_works_and_keeps_its_settings(url, server, options):
    engine = create_raw_engine(url, **options)
    initial_settings, pool = get_connection_settings(engine, server.family), engine.pool
    exercise_queue(engine)
    assert get_connection_settings(engine, server.family) == initial_settings
    assert engine.pool is pool
    engine.dispose()


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN IMMEDIATE"])
def test_engine_with_sqlalchemy_sqlite_transaction_recipe_works(engine, begin):
    sa.event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    exercise_queue(engine)


@pytest.mark.parametrize("options", [{}, {"pool_size": 1, "max_overflow": 0, "pool_timeout": 2}])
def test_a_handler_reads_its_task_with_its_connection_open(url, options):
    engine = create_raw_engine(url, **options)
    with TaskQueue(engine) as queue:
        queue.install()
        task_id = queue.add_task("a", priority=3)
        queue.process_pending_tasks(
            lambda *_: current_task().connection and current_task().priority
        )
        task = queue.get_task(task_id)
        assert (task.error, task.result) == (None, 3)
    engine.dispose()


@server_only
@pytest.mark.parametrize("use_user_engine", [False, True])
def test_a_pooled_connection_that_the_server_closed_is_replaced(
    url, engine, server, use_user_engine
):
    user_engine = create_raw_engine(url)
    with TaskQueue(user_engine if use_user_engine else url) as queue:
        queue.install()
        for _ in range(2):
            queue.add_task("a")
            terminate_other_sessions(engine, server.family)
            assert queue.process_pending_tasks(lambda *_: bool(current_task().connection)).completed
            terminate_other_sessions(engine, server.family)
    user_engine.dispose()
