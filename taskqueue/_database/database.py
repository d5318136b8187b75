"""Connection pools, transactions, and retries after conflicts."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import NoReturn

import sqlalchemy as sa
from sqlalchemy.pool import Pool, PoolProxiedConnection

from taskqueue._database.dialects.dialect import BUSY_TIMEOUT_SECONDS, Dialect
from taskqueue._database.dialects.types import (
    DbapiConnection,
    ErrorCategory,
    SchemaMap,
    TransactionMode,
)
from taskqueue._database.sql_executor import DbapiExecutor, SqlExecutor
from taskqueue._model.backoff import ExponentialBackoff
from taskqueue._model.errors import (
    DatabaseError,
    DatabaseUnavailable,
    InvalidSetting,
    SchemaError,
    TaskQueueError,
)
lazy from taskqueue._database import pool_hooks
lazy from taskqueue._database.watchdog import Watch, Watchdog, watches

ConnectionCache = dict[bool, list[PoolProxiedConnection]]  # Keyed by `for_application`.

# With full jitter, the first delay is up to 2 ms and the longest is up to 100 ms.
_INITIAL_RETRY_DELAY_SECONDS = 0.001
_MAX_RETRY_DELAY_SECONDS = 0.05
_MAX_CHECKOUT_ATTEMPTS = 100
_MAX_MESSAGE_LENGTH = 500

_databases: weakref.WeakSet[Database] = weakref.WeakSet()
# In a forked child, the parent's connections. The references prevent their finalization.
_inherited_connections: list[object] = []


class Database:
    """Runs operations in transactions, and translates driver errors into `TaskQueueError`."""

    # The last sentences of error messages. A framework integration names its own equivalents.
    install_hint = "Call queue.install(), or run `taskqueue install`."
    settings_description = "the URL"

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        # For the queue's statements on a task's connection. See `resolve_task_schema`.
        self.task_schema_map = dialect.schema_map
        self._engines: dict[bool, sa.Engine] = {}
        self._background_pool: Pool | None = None
        # Each Engine's most recently used connection. A pool checkout and return would be a fifth
        # of the cost of an idle poll.
        self._cached_connections: ConnectionCache = {False: [], True: []}
        self._creation_lock = threading.Lock()
        self._watchdog = Watchdog(dialect)
        self._bypasses_sqlalchemy = dialect.has_native_driver and not dialect.external_engine
        # The `SqlExecutor.origin` of each connection that is known to reach this database.
        self.verified_origins: weakref.WeakSet[object] = weakref.WeakSet()
        if dialect.external_engine:
            self.verified_origins.add(dialect.external_engine.dialect)
            _install_hooks(dialect.external_engine)
        _databases.add(self)
        weakref.finalize(self, _close_internal_connections, self._cached_connections, self._engines)

    def get_engine(self, *, for_application: bool = False) -> sa.Engine:
        """Return the Engine, creating it on first use.

        Application code gets a separate internal Engine, so that its session settings never affect
        the library's statements.
        """
        engine = self.dialect.external_engine or self._engines.get(for_application)
        if engine is None:
            with self._creation_lock:
                if for_application not in self._engines:
                    self._engines[for_application] = self.dialect.create_engine(
                        for_application=for_application
                    )
                    self.verified_origins.add(self._engines[for_application].dialect)
                    _install_hooks(self._engines[for_application])
                engine = self._engines[for_application]
        return engine

    def run_transaction[T](
        self,
        operation: Callable[[SqlExecutor], T],
        mode: TransactionMode,
        *,
        needs_sqlalchemy: bool = False,
    ) -> T:
        """Run `operation` in a transaction and commit, retrying after a conflict.

        With `needs_sqlalchemy`, the executor has a SQLAlchemy connection, which DDL requires.
        """
        return self.retry_on_conflict(lambda: self._run_once(operation, mode, needs_sqlalchemy))

    def retry_on_conflict[T](self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it raises no conflict, or until the busy timeout expires."""
        deadline = backoff = None  # Created only after a failure.
        while True:
            started_at = time.monotonic()
            try:
                return attempt()
            except Exception as error:
                deadline = deadline or started_at + (
                    self.dialect.busy_timeout or BUSY_TIMEOUT_SECONDS
                )
                if (
                    self.classify_error(error) is not ErrorCategory.CONFLICT
                    or time.monotonic() > deadline
                ):
                    self.raise_translated_error(error)
                    raise
            backoff = backoff or ExponentialBackoff(
                _INITIAL_RETRY_DELAY_SECONDS, _MAX_RETRY_DELAY_SECONDS, jitter=1.0
            )
            time.sleep(backoff.get_next_delay())

    def acquire_connection(self, mode: TransactionMode) -> PoolProxiedConnection:
        """Return a pooled connection that the server has not closed."""
        for_application = mode is TransactionMode.APPLICATION
        pooled = self._take_cached_connection(for_application=for_application) or self._check_out(
            mode
        )
        if for_application:
            self.get_watch(pooled).session.enable_abort()
        return pooled

    def _check_out(self, mode: TransactionMode) -> PoolProxiedConnection:
        engine = self.get_engine(for_application=mode is TransactionMode.APPLICATION)
        pool = engine.pool
        if self.dialect.external_engine:
            if self.dialect.is_file_missing() and mode is not TransactionMode.INSTALL:
                raise self.build_not_installed_error()  # Connecting would create the file.
            if mode in (TransactionMode.BACKGROUND, TransactionMode.RENEWAL):
                pool = self.get_background_pool()
        for _ in range(_MAX_CHECKOUT_ATTEMPTS):
            try:
                connection = self._watchdog.check_out(engine, pool)
            except TaskQueueError:
                raise
            except (TimeoutError, ConnectionError) as error:  # pg8000 does not wrap all of them.
                raise self._build_unavailable_error(self._format_error_text(str(error))) from error
            except (TypeError, ValueError, OSError, RuntimeError) as error:
                # A codec's message quotes a character of the text, which may be the password.
                reason = (
                    "it can't encode the password or another part"
                    if isinstance(error, UnicodeError)
                    else self._format_error_text(str(error))
                )
                _raise_without_context(
                    InvalidSetting(
                        f"The driver can't use the URL of {self.dialect.location}: {reason}. "
                        "Check its options."
                    )
                )
            self._attach_watch(connection, engine)
            if self._is_usable(connection):
                break
            connection.invalidate()
        return connection

    def abort_connection(self, dbapi_connection: DbapiConnection) -> bool:
        """Roll back a connection that was acquired for `APPLICATION`, from any thread.

        Ends its running statement, releases its locks, and makes the owner's current and later
        calls fail. Returns within about a second: false if the transaction may still be open.
        `acquire_connection` has recorded all that this needs. The caller must ensure that the
        owner has not released the connection. The owner then calls `rollback_or_invalidate`.
        """
        watch = watches.get(id(dbapi_connection))
        return watch.abort_transaction() if watch else True  # Without a watch, it has been closed.

    def get_watch(self, pooled: PoolProxiedConnection) -> Watch:
        """Return the context manager that gives a deadline to the calls on a connection."""
        watch: Watch = pooled.info["taskqueue_watch"]
        return watch

    def _attach_watch(self, pooled: PoolProxiedConnection, engine: sa.Engine) -> None:
        if "taskqueue_watch" in pooled.info:
            return
        watch = self._watchdog.get_watch(pooled.dbapi_connection, engine)
        pooled.info["taskqueue_watch"] = watch
        with watch:
            watch.session.read_session_id()

    def _is_usable(self, pooled: PoolProxiedConnection) -> bool:
        watch = self.get_watch(pooled)
        return watch.is_reusable and not (
            watch.session.is_obsolete() or self.dialect.is_closed_by_server(pooled.dbapi_connection)
        )

    def release_connection(
        self, pooled: PoolProxiedConnection, *, for_application: bool = False
    ) -> None:
        """Return a connection to the cache or the pool. It must not be in a transaction."""
        cache = self._cached_connections[for_application]
        # The application's pool has no size limit either, and would roll back on each return.
        if self._bypasses_sqlalchemy and (for_application or not cache):
            cache.append(pooled)
        else:
            with self.get_watch(pooled):  # The pool may roll back.
                pooled.close()

    def resolve_task_schema(self, connection: sa.Connection, table: sa.Table) -> None:
        """Look up the schema of `table` once, before a handler can change its search path."""
        if self.task_schema_map or table.schema:
            return
        if (query := self.dialect.build_table_schema_query(table.name)) is not None:
            with self.get_watch(connection.connection):
                if schema := connection.scalar(query):
                    self.task_schema_map = {None: schema}

    def create_executor(
        self, connection: sa.Connection, schema_map: SchemaMap | None = None
    ) -> SqlExecutor:
        """Return the fastest executor for a connection from this database's pools."""
        if self._bypasses_sqlalchemy:
            executor = _get_dbapi_executor(connection.connection, connection.dialect, schema_map)
        else:
            # Even `None` is passed, to override a map that a handler set on `connection`.
            options = {"schema_translate_map": schema_map or self.dialect.schema_map}
            executor = SqlExecutor(connection, options)
        executor.watch = self.get_watch(connection.connection)
        return executor

    def get_background_pool(self) -> Pool:
        """Return a copy of the external Engine's pool, which application code cannot exhaust.

        Background work, such as lease renewal, therefore never waits for a connection.
        """
        with self._creation_lock:
            if self._background_pool is None:
                assert self.dialect.external_engine
                self._background_pool = self.dialect.external_engine.pool.recreate()
            return self._background_pool

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.raise_translated_error(error)
            raise

    def classify_error(self, error: BaseException) -> ErrorCategory | None:
        if isinstance(error, sa.exc.TimeoutError | DatabaseUnavailable) or getattr(
            error, "connection_invalidated", False
        ):
            return ErrorCategory.UNAVAILABLE
        cause = _get_driver_error(error)
        return None if cause is None else self.dialect.classify_error(cause)

    def raise_translated_error(self, error: Exception) -> None:
        """Raise the `TaskQueueError` for a database error. Return for any other error."""
        if isinstance(error, TaskQueueError):
            return
        category = self.classify_error(error)
        cause = _get_driver_error(error) or (error if category else None)
        if cause is None:
            return
        if category is ErrorCategory.NO_SCHEMA or self.dialect.is_file_missing():
            raise self.build_not_installed_error() from cause
        message = self._format_error_text(str(cause))
        if category is None:
            translated = DatabaseError(
                f"The database at {self.dialect.location} rejected a statement: {message}."
            )
        else:
            translated = self._build_unavailable_error(message)
        if self.dialect.redact_secrets(str(cause)) != str(cause):
            _raise_without_context(translated)
        raise translated from cause

    def _build_unavailable_error(self, reason: str) -> DatabaseUnavailable:
        return DatabaseUnavailable(
            f"Can't use the database at {self.dialect.location}: {reason}. "
            f"Check {self.settings_description}, and that the database is up and can be written to."
        )

    def build_not_installed_error(self) -> SchemaError:
        return SchemaError(
            f"The queue's tables are not installed in {self.dialect.location}. {self.install_hint}"
        )

    def close(self) -> None:
        """Close the idle internal connections. Later calls open new ones."""
        _close_internal_connections(self._cached_connections, self._engines)
        if self._background_pool:
            self._background_pool.dispose()
        self._watchdog.stop_if_idle()

    def _format_error_text(self, text: str) -> str:
        return " ".join(self.dialect.redact_secrets(text).split())[:_MAX_MESSAGE_LENGTH].rstrip(".")

    def _run_once[T](
        self, operation: Callable[[SqlExecutor], T], mode: TransactionMode, needs_sqlalchemy: bool
    ) -> T:
        dialect = self.dialect
        pooled = self.acquire_connection(mode)
        dbapi_connection, watch = pooled.dbapi_connection, self.get_watch(pooled)
        connection = None
        try:
            if self._bypasses_sqlalchemy and not needs_sqlalchemy:
                executor = _get_dbapi_executor(pooled, self._engines[False].dialect)
            else:
                connection = sa.Connection(self.get_engine(), pooled)
                with watch:
                    connection.begin()
                executor = SqlExecutor(connection)
            executor.watch = watch
            with watch:
                needs_commit = dialect.begin_transaction(dbapi_connection, mode)
            if needs_sqlalchemy:  # The operation may execute statements without its executor.
                sa.event.listen(connection, "before_cursor_execute", watch.record_progress)
                with watch:
                    result = operation(executor)
            else:
                result = operation(executor)
            if connection:
                with watch:
                    connection.commit()  # Calls the Engine's `commit` listeners.
                    if needs_commit:
                        dialect.finish_commit(dbapi_connection)
            elif needs_commit:
                with watch:
                    dialect.commit(dbapi_connection)
        except BaseException as error:
            with watch, contextlib.closing(connection or pooled) as failed:
                self.rollback_or_invalidate(pooled, connection, error)
                # The server may have become a standby, or have left its cluster.
                if pooled.is_valid and self.classify_error(error) is ErrorCategory.UNAVAILABLE:
                    failed.invalidate()
            raise
        if connection:
            with watch:
                connection.close()
        else:
            self.release_connection(pooled)
        return result

    def _take_cached_connection(self, *, for_application: bool) -> PoolProxiedConnection | None:
        try:
            pooled = self._cached_connections[for_application].pop()
        except IndexError:
            return None
        if self._is_usable(pooled):
            return pooled
        pooled.invalidate()
        return None

    def rollback_or_invalidate(
        self, pooled: PoolProxiedConnection, connection: sa.Connection | None, error: BaseException
    ) -> None:
        """Roll back, or invalidate a connection that may be broken or in mid-message."""
        if not pooled.is_valid:
            return
        watch = self.get_watch(pooled)
        if isinstance(error, Exception) and not watch.is_aborted:
            with contextlib.suppress(Exception), watch:
                self.dialect.rollback(pooled.dbapi_connection)
                return
        (connection or pooled).invalidate(error)

    def _get_engines(self) -> list[sa.Engine]:
        external_engine = self.dialect.external_engine
        return [external_engine] if external_engine else list(self._engines.values())

    def _prepare_for_fork(self) -> None:
        self._watchdog.stop_if_idle()  # `os.fork` warns about any other thread.
        if self.dialect.must_close_before_fork:
            _close_internal_connections(self._cached_connections, self._engines)
            for pool in filter(
                None, [*(engine.pool for engine in self._get_engines()), self._background_pool]
            ):
                _close_idle_connections(pool)

    def _reset_after_fork(self) -> None:
        """Detach the parent's connections. Closing one would also close it for the parent."""
        self._creation_lock = threading.Lock()
        self._watchdog = Watchdog(self.dialect)
        for connections in self._cached_connections.values():
            _inherited_connections.extend(connections)
            connections.clear()
        for engine in self._get_engines():
            _inherited_connections.append(engine.pool)
            engine.dispose(close=False)
        if self._background_pool:
            _inherited_connections.append(self._background_pool)
            self._background_pool = None


def _install_hooks(engine: sa.Engine) -> None:
    pool_hooks.install_hooks(engine.dialect)
    for event_name, listener in (("checkin", _disable_abort), ("close", _close_watch)):
        if not sa.event.contains(engine.pool, event_name, listener):
            sa.event.listen(engine.pool, event_name, listener)


def _disable_abort(dbapi_connection: DbapiConnection, _: object) -> None:
    if watch := watches.get(id(dbapi_connection)):
        watch.session.disable_abort()


def _close_watch(dbapi_connection: DbapiConnection, _: object) -> None:
    if watch := watches.pop(id(dbapi_connection), None):
        watch.is_closed = True
        watch.session.disable_abort()


def _raise_without_context(error: Exception) -> NoReturn:
    """Unlike `from None`, also drop `__context__`, where an error tracker could find a secret."""
    try:
        raise error from None
    finally:
        error.__context__ = None


def _get_dbapi_executor(
    pooled: PoolProxiedConnection, dialect: sa.Dialect, schema_map: SchemaMap | None = None
) -> SqlExecutor:
    """Return the connection's cached executor. A reused cursor repeats statements faster."""
    executor: SqlExecutor | None = pooled.info.get("taskqueue_executor")
    if executor is None:
        executor = pooled.info["taskqueue_executor"] = DbapiExecutor(
            pooled.dbapi_connection, dialect, schema_map=schema_map
        )
    return executor


def _get_driver_error(error: BaseException) -> BaseException | None:
    """Return the driver's exception, which unlike SQLAlchemy's does not quote the parameters."""
    if isinstance(error, sa.exc.DBAPIError):
        return error.orig
    if isinstance(error, TaskQueueError):
        return None
    is_dbapi = any(
        error_class.__name__ in ("DatabaseError", "InterfaceError")
        # mysql-connector's timeouts derive directly from its `Error`.
        or error_class.__module__ == "mysql.connector.errors"
        for error_class in type(error).__mro__
    )
    return error if is_dbapi else None


def _close_idle_connections(pool: Pool) -> None:
    if isinstance(pool, sa.QueuePool):
        pool.dispose()


def _close_internal_connections(cache: ConnectionCache, engines: dict[bool, sa.Engine]) -> None:
    for connections in cache.values():
        with contextlib.suppress(IndexError):
            while True:
                connections.pop().invalidate()  # Unlike close(), this waits for no rollback.
    for engine in list(engines.values()):
        _close_idle_connections(engine.pool)


def _bind_to_all_databases(method: Callable[[Database], None]) -> Callable[[], None]:
    def call_on_each_database() -> None:
        for database in list(_databases):
            method(database)

    return call_on_each_database


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_bind_to_all_databases(Database._prepare_for_fork),
        after_in_child=_bind_to_all_databases(Database._reset_after_fork),
    )
