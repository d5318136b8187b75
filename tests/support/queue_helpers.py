"""Callbacks, tables and assertion helpers that the queue tests share."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import registry

from taskqueue._store.constraints.releases import PermitRelease, release_permits
from taskqueue._store.outcomes import record_plain_completions
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

HOUR = timedelta(hours=1)

server_only = pytest.mark.only("postgresql", "mysql", reason="needs a server's sessions")

ledger = sa.Table(
    "ledger", sa.MetaData(), sa.Column("n", sa.Integer, primary_key=True, autoincrement=False)
)


@registry().mapped
class LedgerEntry:
    __table__ = ledger


def succeed(name, payload):
    pass


def fail(name, payload):
    raise RuntimeError("boom")


def drain(queue, **options):
    """Run all due tasks, and return the names in the order in which they ran."""
    names = []
    queue.process_pending_tasks(lambda name, _: names.append(name), limit=None, **options)
    return names


def complete_and_release(executor, store, claimed_tasks):
    """Do what a runner does when all the tasks of a claim have returned."""
    record_plain_completions(executor, store, claimed_tasks)
    releases = [
        PermitRelease(permit.bucket_hash, task.claim_token, 0)
        for task in claimed_tasks
        for permit in task.permits
    ]
    release_permits(executor, store, releases)


def get_status_and_attempts(queue, task_id):
    task = queue.get_task(task_id)
    return task.status, task.attempts


def execute_sql(engine, statement, **parameters):
    """Run and commit a statement, and return the first column of its rows."""
    with engine.begin() as connection:
        result = connection.execute(sa.text(statement), parameters)
        return list(result.scalars()) if result.returns_rows else None


def get_task_names(engine, table="tasks"):
    return execute_sql(engine, f"SELECT name FROM {table} ORDER BY id")


def get_ledger_entries(engine):
    return execute_sql(engine, "SELECT n FROM ledger ORDER BY n")


def run_concurrently(*functions):
    """Call the functions simultaneously, each in its own thread, and return their results."""
    barrier = Barrier(len(functions))

    def call_after_barrier(function):
        barrier.wait(TIMEOUT_SECONDS)
        return function()

    with ThreadPoolExecutor(len(functions), thread_name_prefix="test-concurrent") as executor:
        return list(executor.map(call_after_barrier, functions))


def format_exception_chain(error):
    """Return all text that an error tracker could show, including suppressed contexts."""
    texts, unvisited = traceback.format_exception(error), [error]
    while unvisited:
        exception = unvisited.pop()
        texts += [str(exception), repr(exception)]
        unvisited += {exception.__cause__, exception.__context__} - {None}
    return "\n".join(texts)


def terminate_other_sessions(engine, family):
    """Make the server close every other session of the test's database."""
    engine.dispose()
    if family == "postgresql":
        other_sessions_clause = (
            "FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        sessions = execute_sql(engine, f"SELECT pid {other_sessions_clause}")
        execute_sql(engine, f"SELECT pg_terminate_backend(pid, 30000) {other_sessions_clause}")
    else:
        session_query = (
            "SELECT id FROM information_schema.processlist "
            "WHERE db = DATABASE() AND id <> CONNECTION_ID()"
        )
        sessions = execute_sql(engine, session_query)
        for session in sessions:
            execute_sql(engine, f"KILL {session}")
        wait_until(lambda: not set(sessions) & set(execute_sql(engine, session_query)))
    assert sessions
