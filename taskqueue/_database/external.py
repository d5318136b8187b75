"""Writes inside a caller's transaction, without committing it or rolling it back."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import sqlalchemy as sa

from taskqueue._database.database import Database
from taskqueue._database.dialects.dbapi import execute
from taskqueue._database.dialects.schema_maps import get_schema_map, translate_schema
from taskqueue._database.dialects.types import (
    DriverSpec,
    TransactionMode,
)
from taskqueue._database.sql_executor import DbapiExecutor, SqlExecutor
from taskqueue._model.errors import InvalidSetting

_SAVEPOINT_NAME = "taskqueue_add"


def wrap_connection(database: Database, connection: Any) -> SqlExecutor:
    """Return an executor for a SQLAlchemy connection or session, or a Django or DB-API one."""
    if hasattr(connection, "run_sync") or hasattr(connection, "__aenter__"):
        raise InvalidSetting(
            f"connection= got an async {type(connection).__name__}. Use `await "
            "queue.add_task_async(...)`, which takes SQLAlchemy's AsyncSession or AsyncConnection."
        )
    if hasattr(connection, "get_bind"):
        try:
            connection = connection.connection()
        except sa.exc.UnboundExecutionError:
            raise InvalidSetting(
                "connection= got a Session that has no single bind. "
                'Pass session.connection(bind_arguments={"bind": engine}).'
            ) from None
    elif hasattr(connection, "ensure_connection"):
        connection.ensure_connection()
        connection = connection.connection
    elif isinstance(connection, sa.PoolProxiedConnection):
        connection = connection.dbapi_connection

    if isinstance(connection, sa.Connection):
        if database.dialect.is_same_product(connection.dialect):
            if not connection.in_transaction():
                connection.begin()  # As autobegin would on the first statement.
            is_task_connection = getattr(connection, "is_task_connection", False)
            schema_map = (
                database.task_schema_map if is_task_connection else database.dialect.schema_map
            )
            if get_schema_map(connection) == schema_map:
                return SqlExecutor(connection)
            # The caller's map or search path must not redirect the queue's tables.
            return SqlExecutor(connection, {"schema_translate_map": schema_map})
    elif hasattr(connection, "commit"):
        for connection_class in type(connection).__mro__:
            if driver := database.dialect.drivers.get(
                connection_class.__module__.partition(".")[0]
            ):
                cursor = database.dialect.create_tuple_cursor(connection)
                return DbapiExecutor(
                    connection, _get_sqlalchemy_dialect(driver), cursor, database.dialect.schema_map
                )
    raise InvalidSetting(
        f"connection= got a {type(connection).__module__}.{type(connection).__name__}, which is "
        f"not a connection to a {database.dialect.name} database. Pass a SQLAlchemy Connection "
        "or Session, or a driver's connection, to the queue's own database."
    )


@contextlib.contextmanager
def open_sqlalchemy_executor(
    database: Database, connection: object, declared_schema: str | None
) -> Iterator[SqlExecutor]:
    """Yield an executor that can run DDL in the transaction of a SQLAlchemy or Django caller."""
    executor = wrap_connection(database, connection)
    if isinstance(executor, DbapiExecutor):
        if not hasattr(connection, "ensure_connection"):
            raise InvalidSetting(
                "install(connection=) takes a SQLAlchemy Connection or Session, or a Django "
                "connection."
            )
        with _borrow_driver_connection(database, executor) as borrowed_connection:
            yield SqlExecutor(borrowed_connection)
        return
    queue_schema = database.dialect.translate_schema(declared_schema)
    caller_schema = translate_schema(get_schema_map(executor.connection), declared_schema)
    if caller_schema != queue_schema:
        raise InvalidSetting(
            f"The schema_translate_map of install's connection= selects the schema "
            f"{caller_schema!r}, but the queue uses {queue_schema!r}. Pass that schema to "
            "TaskQueue as schema=, or use a connection with the queue's own map."
        )
    yield executor


@contextlib.contextmanager
def _borrow_driver_connection(
    database: Database, executor: DbapiExecutor
) -> Iterator[sa.Connection]:
    """Unlike `create_engine`, this neither configures the connection nor ends its transaction."""
    dialect, dbapi_connection = database.dialect, executor.dbapi_connection
    dialect_class: Any = type(executor.origin)
    sqlalchemy_dialect = dialect_class(dbapi=dialect_class.import_dbapi())
    for method_name in ("do_commit", "do_rollback", "do_close", "do_terminate"):
        setattr(sqlalchemy_dialect, method_name, lambda _: None)
    sqlalchemy_dialect.use_native_hstore = False
    pool = sa.NullPool(lambda: dbapi_connection, dialect=sqlalchemy_dialect)
    is_autocommit = not dialect.join_transaction(dbapi_connection)
    with sa.Engine(pool, sqlalchemy_dialect, dialect.url).connect() as connection:
        sqlalchemy_dialect.initialize(connection)
        try:
            if is_autocommit:
                execute(dbapi_connection, dialect.begin_sql)
            yield connection
            if is_autocommit:
                execute(dbapi_connection, dialect.commit_sql)
        except BaseException:
            if is_autocommit:
                with contextlib.suppress(Exception):
                    execute(dbapi_connection, dialect.rollback_sql)
            raise


def get_async_connection(connection: Any) -> Any:
    """Return an AsyncSession or AsyncConnection, whose `run_sync` provides a blocking one."""
    if hasattr(connection, "registry") and callable(connection):  # A scoped session.
        connection = connection()
    if not hasattr(connection, "run_sync"):
        raise InvalidSetting(
            f"An async method got a {type(connection).__name__} as its connection. Pass an "
            "AsyncSession or AsyncConnection, or give a blocking connection to the blocking method."
        )
    return connection


def run_in_external_transaction[T](
    database: Database,
    connection: object,
    operation: Callable[[SqlExecutor], T],
    mode: TransactionMode,
    schema: str | None,
    verify: Callable[[SqlExecutor], None] | None,
) -> T:
    """Run `operation` atomically on `connection`. An error from `verify` rolls it back."""
    with database.translate_errors():
        executor = wrap_connection(database, connection)
        source = (
            executor.dbapi_connection
            if isinstance(executor, DbapiExecutor)
            else executor.connection
        )
        try:
            if database.dialect.forbids_notifications(source):
                with database.dialect.suppress_notifications():
                    return _write_atomically(database, executor, operation, mode, schema, verify)
            return _write_atomically(database, executor, operation, mode, schema, verify)
        except BaseException as error:
            if not isinstance(error, Exception):
                executor.discard_unfetched_rows(error)
            raise


def _write_atomically[T](
    database: Database,
    executor: SqlExecutor,
    operation: Callable[[SqlExecutor], T],
    mode: TransactionMode,
    schema: str | None,
    verify: Callable[[SqlExecutor], None] | None,
) -> T:
    is_verified = executor.origin in database.verified_origins
    if mode is TransactionMode.STATEMENT and is_verified and verify is None:
        return operation(executor)
    dialect = database.dialect
    is_autocommit = not dialect.join_transaction(executor.dbapi_connection)
    if is_autocommit:  # The caller has no transaction to preserve, and would never end this one.
        release_sql, rollback_sql = None, dialect.rollback_sql
    else:
        savepoint_sql, release_sql, rollback_sql = dialect.build_savepoint_sql(_SAVEPOINT_NAME)
        # Outside `try`: if this fails, a rollback could reach an earlier savepoint of this name.
        execute(executor.dbapi_connection, savepoint_sql)
    try:
        if is_autocommit:
            execute(executor.dbapi_connection, dialect.begin_sql)
        restore_sql = dialect.override_settings(executor.dbapi_connection)
        result = operation(executor)
        # Verify after writing: on SQLite, a transaction that reads first may fail to get the lock.
        if not is_verified:
            _verify_database(database, executor, schema)
        if verify:
            verify(executor)
        if restore_sql:
            execute(executor.dbapi_connection, restore_sql)
        if is_autocommit:
            execute(executor.dbapi_connection, dialect.commit_sql)
    except BaseException:
        with contextlib.suppress(Exception):  # A deadlock has already rolled it back.
            execute(executor.dbapi_connection, rollback_sql)
        raise
    if release_sql:
        execute(executor.dbapi_connection, release_sql)
    return result


def _verify_database(database: Database, executor: SqlExecutor, schema: str | None) -> None:
    """Reject a connection to another database that also has a queue's tables."""
    if sql := database.dialect.build_database_name_sql(schema):
        query = sa.text(sql)
        name = executor.fetch_scalar(query)
        # The URL's name can be a pooler's alias or a symbolic link, so a mismatch needs a query.
        if name != database.dialect.url.database and name != database.run_transaction(
            lambda own_executor: own_executor.fetch_scalar(query), TransactionMode.READ
        ):
            raise InvalidSetting(
                f"connection= is connected to the database {name!r}, but the queue is in "
                f"{database.dialect.location}. Pass a connection to the queue's own database."
            )
    database.verified_origins.add(executor.origin)


@cache
def _get_sqlalchemy_dialect(driver: DriverSpec) -> sa.Dialect:
    dialect_class = sa.URL.create(driver.name).get_dialect()
    return dialect_class(paramstyle=driver.paramstyle)  # type: ignore[call-arg]
