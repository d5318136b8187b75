"""Runs the queue on a test's own connections, whose uncommitted rows no other one can see."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from asgiref.sync import sync_to_async
from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from sqlalchemy.pool import PoolProxiedConnection

from taskqueue._database import external
from taskqueue._database.database import Database
from taskqueue._database.dialects import Dialect, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import TaskContextError
from taskqueue._worker.runner.around_hooks import HandlerCall

# By alias, the connections of the thread that is running tasks in a test.
test_connections: ContextVar[dict[str, BaseDatabaseWrapper] | None] = ContextVar(
    "taskqueue_test_connections", default=None
)


def is_test_environment() -> bool:
    """Whether `setup_test_environment` is in effect, as under `test` and pytest-django."""
    module = sys.modules.get("django.test.utils")
    if hasattr(getattr(module, "_TestState", None), "saved_data"):
        return True
    # pytest-django imports test modules before that, and meanwhile replaces this method.
    return BaseDatabaseWrapper.ensure_connection.__module__ == "pytest_django.plugin"


def get_connection(alias: str) -> BaseDatabaseWrapper:
    return (test_connections.get() or connections)[alias]


def get_test_transaction(alias: str) -> object:
    """Return the `atomic` block that ends with the running `TestCase` method, or `None`."""
    blocks = reversed(get_connection(alias).atomic_blocks)
    return next((block for block in blocks if getattr(block, "_from_testcase", False)), None)


class BorrowedDatabase(Database):
    """Opens no connection. Each transaction is a savepoint on Django's connection."""

    def __init__(self, dialect: Dialect, alias: str) -> None:
        super().__init__(dialect)
        self._alias = alias
        self._lock = threading.RLock()  # An async handler's steps run on several threads.

    def get_connection(self) -> BaseDatabaseWrapper:
        connection = get_connection(self._alias)
        # Django rejects calls from an event loop, but an async handler may use `current_task()`.
        if not (test_connections.get() and asyncio._get_running_loop()):
            connection.cursor().close()  # Raises in a test that has no access to the database.
        self.verified_origins.add(external.wrap_connection(self, connection.connection).origin)
        return connection

    def run_transaction[T](
        self,
        operation: Callable[[SqlExecutor], T],
        mode: TransactionMode,
        *,
        needs_sqlalchemy: bool = False,
    ) -> T:
        with self._lock:
            connection = self.get_connection()
            if needs_sqlalchemy:
                with external.open_sqlalchemy_executor(self, connection, None) as executor:
                    return operation(executor)
            return external.run_in_external_transaction(
                self, connection.connection, operation, TransactionMode.WRITE, None, None
            )

    def acquire_connection(self, mode: TransactionMode) -> PoolProxiedConnection:
        raise TaskContextError(
            "A running task's or batch's .connection and .session need a second connection, which "
            "can't see a Django test's transaction. Use the ORM with @task(atomic=True), or call "
            "mark_completed(django.db.connection) inside atomic()."
        )


@contextmanager
def share_connections() -> Iterator[None]:
    """Let the tasks that run in this context use this thread's connections from any thread."""
    with ExitStack() as stack:
        for connection in connections.all():
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
        stack.enter_context(test_connections.set({each.alias: each for each in connections.all()}))
        yield


def run_blocking_in_test(call_handler: HandlerCall, payload: dict[str, object]) -> object:
    with ExitStack() as stack:
        _adopt_connections(stack)
        return call_handler(payload)


async def run_async_in_test(call_handler: HandlerCall, payload: dict[str, object]) -> object:
    stack = ExitStack()
    try:
        await sync_to_async(_adopt_connections)(stack)
        return await call_handler(payload)
    finally:
        await sync_to_async(stack.close)()


def _adopt_connections(stack: ExitStack) -> None:
    """Until `stack` closes, make this thread use the test's connections, inside savepoints."""
    for alias, connection in (test_connections.get() or {}).items():
        stack.callback(connections.__setitem__, alias, connections[alias])
        connections[alias] = connection
        if connection.in_atomic_block and (savepoint_id := connection.savepoint()):
            stack.callback(_end_savepoint, connection, savepoint_id)


def _end_savepoint(connection: BaseDatabaseWrapper, savepoint_id: str) -> None:
    """Keep a task's writes, as autocommit would, unless it has broken the test's transaction."""
    try:
        connection.savepoint_commit(savepoint_id)
    except Error:
        connection.needs_rollback = False
        connection.savepoint_rollback(savepoint_id)
