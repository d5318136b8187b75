"""An interrupt can be raised between any two lines of the runner, or of a handler."""

import itertools
import sqlite3
import sys
import threading
from contextlib import closing
from functools import partial

import pytest
import sqlalchemy as sa

from taskqueue import NewTask, TaskInterrupted, TaskQueue
from tests.support.queue_helpers import succeed
from tests.support.waiting import TIMEOUT_SECONDS


def raise_interrupt_at_line(line_count):
    """Raise `KeyboardInterrupt` in this thread once it has executed `line_count` runner lines."""
    line_counter = itertools.count(1)

    def trace_line(frame, event, _):
        if not frame.f_code.co_filename.endswith(("execution_pool.py", "claim_loop.py")):
            return None
        if event == "line" and next(line_counter) == line_count:
            raise KeyboardInterrupt
        return trace_line

    sys.settrace(trace_line)


def raise_after_statement(statement_count, error_type=KeyboardInterrupt):
    """Raise in this thread between a SQLite statement's execution and the fetch of its rows."""
    statement_counter = itertools.count(1)

    def profile_call(_, event, function):
        is_statement = event == "c_return" and function.__name__ == "execute"
        if is_statement and next(statement_counter) == statement_count:
            raise error_type

    sys.setprofile(profile_call)


def raise_at_driver_call(call_count):
    """Raise `KeyboardInterrupt` in this thread before a SQLite cursor executes or fetches."""
    call_counter = itertools.count(1)

    def profile_call(_, event, function):
        is_driver_call = event == "c_call" and function.__name__ in ("execute", "fetchall")
        if is_driver_call and next(call_counter) == call_count:
            raise KeyboardInterrupt

    sys.setprofile(profile_call)


def raise_on_context_exit(error_type):
    def profile_call(frame, event, _):
        if event == "call" and frame.f_code.co_qualname == "_GeneratorContextManager.__exit__":
            raise error_type

    sys.setprofile(profile_call)


def assert_unlocked(path):
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")


def is_interrupted(queue, install_interrupt, concurrency=1):
    """Process in a new thread: raising from a trace function can leave an exception set on it."""
    results = []

    def process_tasks():
        install_interrupt()
        try:
            queue.process_pending_tasks(succeed, None, concurrency=concurrency)
            results.append(False)
        except KeyboardInterrupt:
            results.append(True)

    thread = threading.Thread(target=process_tasks, name="test-interrupted", daemon=True)
    thread.start()
    thread.join(TIMEOUT_SECONDS)
    assert results, f"process_pending_tasks did not return after {install_interrupt}."
    return results[0]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_interrupt_at_any_line_returns_and_leaves_no_task_claimed(tmp_path, concurrency):
    with TaskQueue(f"sqlite:///{tmp_path}/tasks.db") as queue:
        queue.install()
        for line_count in itertools.count(1):
            queue.add_tasks(NewTask("a") for _ in range(3 - queue.admin.counts()["pending"]))
            if not is_interrupted(queue, partial(raise_interrupt_at_line, line_count), concurrency):
                break
            assert queue.admin.counts()["running"] == 0, line_count
    assert line_count > 100


@pytest.mark.parametrize("open_database", [str, sa.create_engine], ids=["url", "engine"])
def test_interrupt_after_any_sqlite_statement_leaves_no_lock(tmp_path, open_database):
    with TaskQueue(open_database(f"sqlite:///{tmp_path}/tasks.db")) as queue:
        queue.install()
        for statement_count in itertools.count(1):
            queue.add_task("a")
            if not is_interrupted(queue, partial(raise_after_statement, statement_count)):
                break
            queue.process_pending_tasks(succeed, None)
    assert statement_count > 10


@pytest.mark.parametrize(
    "install_interrupt",
    [
        partial(raise_after_statement, 1, TaskInterrupted),
        partial(raise_on_context_exit, TaskInterrupted),
    ],
    ids=["before_fetch", "before_commit"],
)
def test_interrupted_handlers_own_transaction_leaves_no_lock(tmp_path, install_interrupt):
    path = tmp_path / "tasks.db"
    engine = sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool)

    def write_and_read(name, payload):
        with engine.begin() as connection:
            connection.exec_driver_sql("INSERT INTO numbers VALUES (1), (2)")
            install_interrupt()
            connection.exec_driver_sql("SELECT * FROM numbers").all()

    with TaskQueue(f"sqlite:///{path}") as queue:
        queue.install()
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE numbers (value)")
        # With max_retries=0, the outcome is written while the interrupt's traceback is alive.
        queue.add_task("a", max_retries=0)
        assert queue.process_pending_tasks(write_and_read).failed == 1
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM numbers").all() == []


def test_keyboard_interrupt_before_a_handlers_commit_leaves_no_lock(tmp_path):
    path = tmp_path / "tasks.db"
    engine = sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool)

    def lock_database(name, payload):
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            raise_on_context_exit(KeyboardInterrupt)

    with TaskQueue(f"sqlite:///{path}") as queue:
        queue.install()
        queue.add_task("a")
        with pytest.raises(KeyboardInterrupt) as raised:
            queue.process_pending_tasks(lock_database)
        assert_unlocked(path)
        assert queue.admin.counts()["pending"] == 1
        assert "lock_database" in [entry.name for entry in raised.traceback]


@pytest.mark.parametrize("is_autocommit", [True, False], ids=["autocommit", "sqlalchemy"])
def test_interrupted_add_on_a_callers_connection_leaves_no_lock(tmp_path, is_autocommit):
    path = tmp_path / "tasks.db"
    engine = sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool)
    with TaskQueue(f"sqlite:///{path}") as queue:
        queue.install()
    connection = sqlite3.connect(path, isolation_level=None) if is_autocommit else engine.connect()
    with closing(sqlite3.connect(path)) as setup_connection:  # Here a reader also blocks a writer.
        setup_connection.execute("PRAGMA journal_mode = DELETE")
    with closing(connection), TaskQueue(engine) as queue:
        tasks = [NewTask("a"), NewTask("a", unique_key="key")]
        queue.add_tasks(tasks, connection=connection)
        connection.commit()
        interrupts = []  # Keeps each traceback alive, as an interactive interpreter does.
        for call_count in itertools.count(1):
            raise_at_driver_call(call_count)
            try:
                queue.add_tasks(tasks, connection=connection)
                break
            except KeyboardInterrupt as interrupt:
                interrupts.append(interrupt)
            finally:
                sys.setprofile(None)
            if not is_autocommit:
                connection.rollback()
            assert_unlocked(path)
    assert len(interrupts) > 5
