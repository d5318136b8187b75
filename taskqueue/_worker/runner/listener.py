"""Waking an idle runner when the database reports new tasks."""

import math
import time

import sqlalchemy as sa
from sqlalchemy.pool import PoolProxiedConnection

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import DbapiExecutor
from taskqueue._model.errors import DatabaseError, SchemaError
from taskqueue._store.store import Store
from taskqueue._store.tables import READY_GROUP
from taskqueue._store.task_queries import select_group
from taskqueue._worker.runner.claim_loop import Runner
lazy from taskqueue._database.mariadb_watch import CHECK_INTERVAL_SECONDS, watch_values

_RECONNECT_DELAY_SECONDS = 1.0
_SLOW_CHECK_DELAY_SECONDS = 1.0
_WAITS_PER_LEASE = 12  # The watchdog would probe a call that takes much longer.


def listen_for_tasks(store: Store, runner: Runner) -> float:
    """Block for as long as the connection lasts. Returns the seconds until the next attempt."""
    try:
        with store.database.translate_errors():
            pooled = store.database.acquire_connection(TransactionMode.BACKGROUND)
            try:
                watch = store.database.get_watch(pooled)
                if store.dialect.can_wait_in_server(watch.engine):
                    _watch_tasks(store, runner, pooled)
                notifications = store.dialect.listen_for_changes(
                    watch.session, store.channel, watch
                )
                if notifications is None:
                    return math.inf
                runner.is_listening = True
                for _ in notifications:
                    was_busy = runner.expects_tasks
                    runner.wake()
                    if was_busy:  # A busy runner claims without being woken.
                        store.dialect.pause_listener(lambda: runner.expects_tasks)
            finally:
                runner.is_listening = False
                pooled.invalidate()
    except DatabaseError, SchemaError:  # The runner keeps polling, and reports any outage.
        return _RECONNECT_DELAY_SECONDS
    return 0  # The database file was replaced.


def _watch_tasks(store: Store, runner: Runner, pooled: PoolProxiedConnection) -> None:
    """Wake the runner whenever the newest task or the first ready task changes."""
    watch, task_id = store.database.get_watch(pooled), store.tasks.c.id
    connection, dialect = pooled.dbapi_connection, store.dialect
    cursor = dialect.create_tuple_cursor(connection)
    executor = DbapiExecutor(connection, watch.engine.dialect, cursor, dialect.schema_map)
    executor.watch = watch
    queries = (
        sa.select(sa.func.max(task_id)),
        select_group(store, READY_GROUP, task_id).limit(1),
    )
    max_seconds = dialect.idle_timeout / _WAITS_PER_LEASE
    for result in watch_values(executor, [each.scalar_subquery() for each in queries], max_seconds):
        runner.is_listening = result != "slow"
        if result != "unchanged":
            runner.wake()
        if result == "slow":  # It scanned an uncommitted bulk add, so leave it to throttled polls.
            time.sleep(_SLOW_CHECK_DELAY_SECONDS)
            while runner.poll_throttle.is_throttled:
                runner.wake()  # Only a poll ends the throttling.
                time.sleep(_SLOW_CHECK_DELAY_SECONDS)
        while runner.expects_tasks:  # A busy runner claims without being woken.
            time.sleep(CHECK_INTERVAL_SECONDS)
