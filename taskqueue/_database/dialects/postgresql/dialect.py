"""The `Dialect` for PostgreSQL."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any, ClassVar

import sqlalchemy as sa
lazy import psycopg
lazy from psycopg import errors

from taskqueue._database.dialects.dbapi import execute
from taskqueue._database.dialects.dialect import Dialect
from taskqueue._database.dialects.postgresql import error_codes, url_settings
from taskqueue._database.dialects.postgresql.queries import PostgresQueries
from taskqueue._database.dialects.postgresql.session import PostgresSession, is_direct
from taskqueue._database.dialects.savepoints import SavepointSql
from taskqueue._database.dialects.session import Session
from taskqueue._database.dialects.types import (
    DbapiConnection,
    DriverSpec,
    ErrorCategory,
    Expression,
    Select,
    TransactionMode,
)
from taskqueue._model.errors import SchemaError
from taskqueue._model.text import MAX_LABEL_LENGTH, hash_strings
lazy from taskqueue._database.dialects.postgresql.committer import PostgresCommitter

# The statistics of a high-churn table are nearly always stale, and the planner then sorts the whole
# table. These settings leave only index scans. They are local to the transaction, so they are safe
# behind a pooler.
_INDEX_SCANS_ONLY_SQL = "; SET LOCAL jit = off" + "".join(
    f"; SET LOCAL enable_{plan} = off"
    for plan in ("seqscan", "bitmapscan", "sort", "hashjoin", "mergejoin")
)

_MIN_VERSION = (12,)  # The first with `vacuum_index_cleanup`.
# psycopg parses times with a zone only in this style. The order of day and month is unchanged.
_SET_ISO_DATES = "SET LOCAL DateStyle = ISO"
_notifications_suppressed = ContextVar("notifications_suppressed", default=False)

_PREPARE_THRESHOLD = 2
_COMMAND_OK = 1  # libpq's PGRES_COMMAND_OK.


class Postgres(Dialect):
    queries = PostgresQueries()
    name = "postgresql"
    extra = "postgres"
    drivers: ClassVar = {
        "psycopg": DriverSpec("postgresql+psycopg", "pyformat"),
        "psycopg2": DriverSpec("postgresql+psycopg2", "pyformat"),
    }
    has_native_driver = True
    supports_time_arithmetic = True
    supports_wakeups = True
    can_use_uncommitted_tables = True
    insert_needs_returning = True
    non_routing_options = ("application_name", "connect_timeout", "sslmode")

    # The C collation is exact, fast, and unaffected by upgrades of the system's locales.
    label_type = sa.String(MAX_LABEL_LENGTH, collation="C")
    high_churn_table_options: ClassVar = {
        # By default, autovacuum waits until a fifth of the rows are dead, which takes longer as the
        # table grows.
        "postgresql_with": {
            "autovacuum_vacuum_scale_factor": 0,
            "autovacuum_vacuum_threshold": 10_000,
            "autovacuum_vacuum_cost_delay": 0,
            "vacuum_index_cleanup": "on",
        }
    }
    now_sql = "statement_timestamp()"  # now() is the start of the transaction, which may be old.

    _is_pooled = False
    _statement_cache_size: int | None = None

    def adapt_url(self, url: sa.URL) -> sa.URL:
        url, self._is_pooled, self._statement_cache_size = url_settings.read_url_settings(url)
        return url

    def build_table_schema_query(self, table_name: str) -> Select | None:
        return (
            sa.select(sa.column("nspname"))
            .select_from(sa.text("pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"))
            .where(sa.literal_column("pg_class.oid") == sa.func.to_regclass(f'"{table_name}"'))
        )

    def build_database_name_sql(self, schema: str | None) -> str | None:
        return "SELECT current_database()"

    def build_engine_options(self, *, for_application: bool) -> dict[str, Any]:
        return {
            "isolation_level": "READ COMMITTED" if for_application else "AUTOCOMMIT",
            "use_native_hstore": False,
            "connect_args": {
                "prepare_threshold": None,
                **url_settings.build_connect_arguments(self.url),
            },
        }

    def connect_with_timeout(
        self, connect: Callable[..., DbapiConnection], driver: str, options: dict[str, Any]
    ) -> DbapiConnection:
        if driver.startswith("psycopg") and "PGCONNECT_TIMEOUT" not in os.environ:
            return connect(**{"connect_timeout": self._connect_timeout} | options)
        if driver != "pg8000" or "timeout" in options:
            return connect(**options)
        connection = connect(**options, timeout=self._connect_timeout)
        connection._usock.settimeout(None)  # The timeout would also apply to each statement.
        return connection

    def configure_connection(self, connection: DbapiConnection, for_application: bool) -> None:
        may_prepare = self._statement_cache_size != 0 and self._is_direct(connection)
        connection.write_prepare_threshold = _PREPARE_THRESHOLD if may_prepare else None
        connection.prepare_threshold = connection.write_prepare_threshold
        if self._statement_cache_size:
            connection.prepared_max = self._statement_cache_size
        connection.rollback()
        if _get_non_iso_date_style(connection):  # PgBouncer tracks this setting for each client.
            self.execute_command(connection, "SET DateStyle = ISO")

    def _is_direct(self, connection: DbapiConnection) -> bool:
        return not self._is_pooled and is_direct(connection)

    def get_socket_descriptor(self, connection: DbapiConnection) -> int | None:
        socket: Any = getattr(connection, "_usock", connection)  # pg8000 has no public name for it.
        return socket.fileno() if hasattr(socket, "fileno") else None

    def create_session(self, connection: DbapiConnection) -> PostgresSession:
        return PostgresSession(connection, self.get_socket_descriptor(connection))

    def classify_error(self, error: BaseException) -> ErrorCategory | None:
        if sqlstate := error_codes.get_sqlstate(error):
            return error_codes.classify_sqlstate(sqlstate)
        return super().classify_error(error)

    def is_connection_limit_error(self, error: BaseException) -> bool:
        return bool(error_codes.CONNECTION_LIMIT_MESSAGE.search(str(error)))

    def begin_transaction(self, connection: DbapiConnection, mode: TransactionMode) -> bool:
        if not self.external_engine:
            # A plan that was cached while the table was empty would scan all of it later.
            connection.prepare_threshold = (
                None if mode.is_read_only else connection.write_prepare_threshold
            )
        if mode.is_single_write or (
            mode is TransactionMode.READ and not self._needs_iso_dates(connection)
        ):
            return not connection.autocommit
        sql = self._build_begin_sql(connection)
        if mode in (TransactionMode.SEARCH, TransactionMode.WRITE, TransactionMode.BACKGROUND):
            timeout_ms = round(self.idle_timeout * 1000)
            sql += f"; SET LOCAL idle_in_transaction_session_timeout = {timeout_ms}"
            sql += _INDEX_SCANS_ONLY_SQL
        if mode is TransactionMode.BACKGROUND:  # A longer wait is a conflict, and is retried.
            sql += "; SET LOCAL lock_timeout = 1000"
        self.execute_command(connection, sql)
        return True

    def begin_application_transaction(
        self, connection: DbapiConnection, savepoint_sql: str
    ) -> None:
        self.execute_command(connection, f"{self._build_begin_sql(connection)}; {savepoint_sql}")

    def _build_begin_sql(self, connection: DbapiConnection) -> str:
        has_begun = _is_in_transaction(connection) or not (
            connection.autocommit or hasattr(connection, "pgconn")
        )
        sql = f"{'SET TRANSACTION' if has_begun else 'BEGIN'} ISOLATION LEVEL READ COMMITTED"
        return f"{sql}; {_SET_ISO_DATES}" if self._needs_iso_dates(connection) else sql

    def _needs_iso_dates(self, connection: DbapiConnection) -> bool:
        """On an internal Engine, `configure_connection` has set the session's DateStyle."""
        return self.external_engine is not None and _get_non_iso_date_style(connection) is not None

    def execute_command(self, connection: DbapiConnection, sql: str) -> None:
        if not hasattr(connection, "pgconn"):
            return execute(connection, sql)
        # Call libpq directly, because a psycopg cursor would send its own BEGIN first.
        encoding = "ascii" if sql.isascii() else connection.info.encoding
        result = connection.pgconn.exec_(sql.encode(encoding))
        if result.status != _COMMAND_OK:
            error = errors.error_from_result(result)
            raise error if error.sqlstate else errors.OperationalError(str(error))
        return None

    @contextmanager
    def bypass_plan_cache(self, connection: DbapiConnection) -> Iterator[None]:
        connection = getattr(connection, "driver_connection", connection)  # An async adapter's.
        if (threshold := getattr(connection, "prepare_threshold", None)) is None:
            yield
            return
        connection.prepare_threshold = None
        try:
            yield
        finally:
            connection.prepare_threshold = threshold

    def create_committer(self, session: Session, savepoint: SavepointSql) -> PostgresCommitter:
        return PostgresCommitter(session.connection, savepoint, self.execute_command)

    def commit(self, connection: DbapiConnection) -> None:
        connection.commit()
        if _is_in_transaction(connection):  # psycopg2 ignores commit() while it autocommits.
            execute(connection, "COMMIT")

    def rollback(self, connection: DbapiConnection) -> None:
        connection.rollback()
        if _is_in_transaction(connection):
            execute(connection, "ROLLBACK")

    def create_tuple_cursor(self, connection: DbapiConnection) -> Any:
        if not hasattr(connection, "pgconn"):
            return connection.cursor(cursor_factory=import_module("psycopg2.extensions").cursor)
        # Preserve a ClientCursor, which the caller may need for a pooler.
        is_raw = issubclass(connection.cursor_factory, psycopg.RawCursor)
        cursor_class = psycopg.Cursor if is_raw else connection.cursor_factory
        return cursor_class(connection, row_factory=psycopg.rows.tuple_row)

    def join_transaction(self, connection: DbapiConnection) -> bool:
        return not connection.autocommit or _is_in_transaction(connection)

    def override_settings(self, connection: DbapiConnection) -> str | None:
        if (style := _get_non_iso_date_style(connection)) is None:
            return None
        execute(connection, _SET_ISO_DATES)
        return f"SET LOCAL DateStyle = '{style}'"

    def build_time_after(self, seconds: Expression) -> Expression:
        second = sa.literal_column("interval '1 second'", sa.Float())
        return sa.literal_column(self.now_sql, sa.Float()) + sa.cast(seconds, sa.Double()) * second

    def build_epoch_seconds(self, time: Expression) -> Expression | None:
        return sa.func.date_part(sa.literal_column("'epoch'"), time)

    def build_byte_length(self, text: Expression) -> Expression:
        return sa.func.octet_length(text)

    def add_time_constraints(
        self,
        table: sa.Table,
        column_names: Sequence[str],
        marker_name: str,
    ) -> None:
        # Python has no date for 'infinity'.
        range_sql = "BETWEEN '1000-01-01 00:00+00' AND '9999-12-31 00:00+00'"
        check = " AND ".join(f"{name} {range_sql}" for name in column_names)
        table.append_constraint(sa.CheckConstraint(check, name=f"{table.name}_times_in_range"))

    def check_server(self, connection: sa.Connection) -> None:
        self._check_version("PostgreSQL", connection.dialect.server_version_info, _MIN_VERSION)
        encoding = connection.scalar(sa.select(sa.func.current_setting("server_encoding")))
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise SchemaError(
                f"{self.location} is encoded in {encoding}, which can't hold every payload. "
                "Use a database that was created with ENCODING 'UTF8'."
            )

    @contextmanager
    def hold_install_lock(self, connection: sa.Connection, table_name: str) -> Iterator[None]:
        key = sa.literal(int(hash_strings("taskqueue", table_name)[:15], 16), sa.BigInteger())
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))
        yield

    @property
    def sends_notifications(self) -> bool:
        return self.wakeups_enabled and not _notifications_suppressed.get()

    def forbids_notifications(self, connection: sa.Connection | DbapiConnection) -> bool:
        """PREPARE TRANSACTION fails after a NOTIFY."""
        if isinstance(connection, sa.Connection):
            return isinstance(connection.get_transaction(), sa.TwoPhaseTransaction)
        return bool(getattr(connection, "_tpc", None))  # psycopg has no public name for it.

    @contextmanager
    def suppress_notifications(self) -> Iterator[None]:
        with _notifications_suppressed.set(True):
            yield

    def build_notification(self, channel: str) -> Expression:
        return sa.literal_column(f"pg_notify('{channel}', '')::text")

    def consume_notifications(self, connection: DbapiConnection) -> bool:
        return bool([*connection.notifies(timeout=0)])

    def stop_listening(self, connection: DbapiConnection) -> None:
        connection.execute("UNLISTEN *")
        self.consume_notifications(connection)

    def listen_for_changes(
        self, session: Session, channel: str, watch: AbstractContextManager[None]
    ) -> Iterator[None] | None:
        connection = session.connection
        if not hasattr(connection, "pgconn"):
            return None
        with watch:
            connection.rollback()
            connection.autocommit = True
            # Behind a pooler, LISTEN succeeds but receives nothing.
            if not self._is_direct(connection):
                return None
            connection.execute(f"LISTEN {channel}")
        return _iterate_notifications(connection, watch, self.idle_timeout / 4)


def _iterate_notifications(
    connection: DbapiConnection, watch: AbstractContextManager[None], ping_interval: float
) -> Iterator[None]:
    yield  # Covers the changes that were committed before LISTEN.
    while True:
        for _ in connection.notifies(timeout=ping_interval):
            yield
        with watch:  # Otherwise a black-holed connection looks like an idle queue.
            connection.execute("SELECT 1")


def _get_non_iso_date_style(connection: DbapiConnection) -> str | None:
    """Return a psycopg connection's DateStyle unless it is ISO. This costs no round trip."""
    pgconn = getattr(getattr(connection, "driver_connection", connection), "pgconn", None)
    style = pgconn and pgconn.parameter_status(b"DateStyle")
    return style.decode() if style and not style.startswith(b"ISO") else None


def _is_in_transaction(connection: DbapiConnection) -> bool:
    return bool(hasattr(connection, "info") and connection.info.transaction_status)
