"""The `Dialect` for MySQL and MariaDB."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import import_module
from math import ceil
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from taskqueue._database.dialects.dbapi import execute, fetch_rows
from taskqueue._database.dialects.dialect import Dialect
from taskqueue._database.dialects.mysql import error_codes, url_settings
from taskqueue._database.dialects.mysql.error_codes import get_error_code
from taskqueue._database.dialects.mysql.queries import MySqlQueries
from taskqueue._database.dialects.mysql.session import MySqlSession
from taskqueue._database.dialects.savepoints import SavepointSql
from taskqueue._database.dialects.session import Session
from taskqueue._database.dialects.types import (
    DbapiConnection,
    DriverSpec,
    ErrorCategory,
    Expression,
    TransactionMode,
)
from taskqueue._model.errors import DatabaseUnavailable, InvalidSetting, SchemaError
from taskqueue._model.text import MAX_LABEL_LENGTH, hash_strings
from taskqueue._model.times import MIN_TIME
lazy from taskqueue._database.dialects.mysql.committer import MariaDbCommitter

_IN_TRANSACTION = 1  # The SERVER_STATUS_IN_TRANS bit of `server_status`.
_INSTALL_LOCK_TIMEOUT_SECONDS = 600
_MIN_VERSIONS = {"MySQL": (8, 0, 24), "MariaDB": (10, 6)}
_MIN_PAGE_SIZE = 16_384  # A smaller page cannot hold the longest index key.

# A server's defaults for these would lose commits, truncate results or reject valid statements.
_SESSION_SETTINGS = "completion_type = NO_CHAIN"
_QUEUE_SESSION_SETTINGS = (
    "sql_mode = 'STRICT_TRANS_TABLES,NO_ENGINE_SUBSTITUTION', sql_safe_updates = 0, "
    "sql_select_limit = 18446744073709551615"
)


class _BinaryCollatedText(sa.types.UserDefinedType[str]):
    """VARCHAR that is sensitive to case and trailing spaces.

    MySQL and MariaDB each ignore the other's executable comment.
    """

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return (
            f"VARCHAR({MAX_LABEL_LENGTH}) CHARACTER SET utf8mb4 "
            "/*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */"
        )


class MySql(Dialect):
    name = "mysql"
    extra = "mysql"
    drivers: ClassVar = {
        "pymysql": DriverSpec("mysql+pymysql", "format"),
        "MySQLdb": DriverSpec("mysql+mysqldb", "format"),
        "mysql": DriverSpec("mysql+mysqlconnector", "format"),
    }
    has_native_driver = True
    supports_wakeups = True
    supports_time_arithmetic = True
    can_use_uncommitted_tables = True
    stores_naive_times = True
    non_routing_options = ("connect_timeout", "read_timeout", "write_timeout", "program_name")

    label_type = _BinaryCollatedText()
    text_type = mysql.LONGTEXT()
    time_type = mysql.DATETIME(fsp=6)
    table_options: ClassVar = {
        f"{server}_{option}": value
        for server in ("mysql", "mariadb")
        for option, value in (
            ("engine", "InnoDB"),
            ("charset", "utf8mb4"),
            ("row_format", "DYNAMIC"),  # COMPACT keeps 768 bytes of each long text in the row.
        )
    }
    now_sql = "UTC_TIMESTAMP(6)"
    begin_sql = "START TRANSACTION"  # With sql_mode=ORACLE, BEGIN starts a block.
    # The plain statements follow the session's completion_type.
    commit_sql = "COMMIT AND NO CHAIN NO RELEASE"
    rollback_sql = "ROLLBACK AND NO CHAIN NO RELEASE"

    def __init__(self, url: sa.URL, engine: sa.Engine | None, idle_timeout: float) -> None:
        super().__init__(url, engine, idle_timeout)
        self.queries = MySqlQueries(self.schema_map)

    def adapt_url(self, url: sa.URL) -> sa.URL:
        self._settings = url_settings.read_url_settings(url)
        return self._settings.url

    def build_database_name_sql(self, schema: str | None) -> str | None:
        return None if self.translate_schema(schema) else "SELECT DATABASE()"

    def build_engine_options(self, *, for_application: bool) -> dict[str, Any]:
        return {
            "isolation_level": "READ COMMITTED" if for_application else "AUTOCOMMIT",
            "connect_args": url_settings.build_connect_arguments(self._settings),
        }

    def connect_with_timeout(
        self, connect: Callable[..., DbapiConnection], driver: str, options: dict[str, Any]
    ) -> DbapiConnection:
        if (
            driver in ("pymysql", "mysqldb", "mysqlconnector")
            and "connection_timeout" not in options
        ):
            options = {"connect_timeout": self._connect_timeout} | options
        if driver != "pymysql" or options.get("read_timeout"):
            return connect(**options)
        # PyMySQL's connect_timeout does not cover the handshake.
        connection = connect(**options | {"read_timeout": options["connect_timeout"]})
        connection._read_timeout = None
        return connection

    def configure_connection(self, connection: DbapiConnection, for_application: bool) -> None:
        if self._settings.may_fall_back_silently:
            self._check_tls(connection)
        if for_application:  # Application SQL keeps the server's other settings.
            execute(connection, f"SET SESSION {_SESSION_SETTINGS}")
            return
        # Only MariaDB executes the comment. idle_transaction_timeout releases a frozen client's row
        # locks. in_predicate_conversion_threshold stops a long IN list from becoming a join.
        execute(
            connection,
            f"SET SESSION {_SESSION_SETTINGS}, {_QUEUE_SESSION_SETTINGS} /*M!100600 , "
            f"idle_transaction_timeout = {ceil(self.idle_timeout)}, "
            "in_predicate_conversion_threshold = 0 */",
        )
        execute(connection, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def _check_tls(self, connection: DbapiConnection) -> None:
        [(_, cipher)] = fetch_rows(connection, "SHOW STATUS LIKE 'Ssl_cipher'")
        if not cipher:
            raise DatabaseUnavailable(
                f"The URL of {self.location} requires TLS, and the server does not offer it. "
                "Enable TLS on the server."
            )

    def get_socket_descriptor(self, connection: DbapiConnection) -> int | None:
        socket: Any = getattr(connection, "_sock", connection)  # PyMySQL has no public name for it.
        if wrapper := getattr(connection, "_socket", None):  # mysql-connector, in pure Python.
            socket = wrapper.sock
        return socket.fileno() if hasattr(socket, "fileno") else None

    def create_session(self, connection: DbapiConnection) -> MySqlSession:
        return MySqlSession(connection, self.get_socket_descriptor(connection))

    def classify_error(self, error: BaseException) -> ErrorCategory | None:
        if (code := get_error_code(error)) is None:
            return super().classify_error(error)
        return error_codes.classify_code(code)

    def is_connection_limit_error(self, error: BaseException) -> bool:
        return get_error_code(error) in error_codes.CONNECTION_LIMIT_CODES

    def begin_transaction(self, connection: DbapiConnection, mode: TransactionMode) -> bool:
        if mode.is_read_only or mode.is_single_write:
            return self.external_engine is not None
        if self.external_engine:
            self.rollback(connection)
            # REPEATABLE READ takes gap locks, which block inserts.
            execute(connection, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        if self.external_engine or mode is not TransactionMode.APPLICATION:
            execute(connection, self.begin_sql)
        return True

    def create_committer(
        self, session: Session, savepoint: SavepointSql
    ) -> MariaDbCommitter | None:
        if "MariaDB" not in session.connection.get_server_info():
            return None
        assert isinstance(session, MySqlSession)
        return MariaDbCommitter(session.connection, savepoint, is_direct=session.is_direct)

    def commit(self, connection: DbapiConnection) -> None:
        if not getattr(connection, "server_status", _IN_TRANSACTION) & _IN_TRANSACTION:
            return
        if self.external_engine:  # A chained transaction would inherit this isolation level.
            execute(connection, self.commit_sql)
        else:
            connection.commit()

    def rollback(self, connection: DbapiConnection) -> None:
        execute(connection, self.rollback_sql)

    def can_wait_in_server(self, engine: sa.Engine) -> bool:
        return _is_mariadb(engine.dialect)  # MySQL has no anonymous blocks.

    def create_tuple_cursor(self, connection: DbapiConnection) -> Any:
        if hasattr(connection, "cmd_query"):  # mysql-connector.
            cursor = connection.cursor(buffered=True)
            if "Raw" in type(cursor).__name__:  # No cursor option overrides the connection's.
                raise InvalidSetting(
                    "connection= got a mysql-connector connection with raw=True, which returns "
                    "every value as bytes. Connect without raw=True."
                )
            return cursor
        package = "pymysql" if hasattr(connection, "server_status") else "MySQLdb"
        return connection.cursor(import_module(f"{package}.cursors").Cursor)

    def join_transaction(self, connection: DbapiConnection) -> bool:
        if hasattr(connection, "cmd_query"):  # mysql-connector, whose `autocommit` is a query.
            return bool(connection.in_transaction or not connection.autocommit)
        if not (
            connection.get_autocommit()
            if hasattr(connection, "get_autocommit")
            else connection.autocommit
        ):
            return True
        if hasattr(connection, "server_status"):
            return bool(connection.server_status & _IN_TRANSACTION)
        # mysqlclient does not expose the status, but a savepoint persists only in a transaction.
        execute(connection, "SAVEPOINT taskqueue_probe")
        try:
            execute(connection, "RELEASE SAVEPOINT taskqueue_probe")
        except Exception as error:
            if get_error_code(error) == error_codes.NO_SUCH_SAVEPOINT:
                return False
            raise
        return True

    def decode_time(self, value: Any) -> datetime:
        # Plain SQL may have written a zero date, which drivers return as text.
        return value.replace(tzinfo=UTC) if isinstance(value, datetime) else MIN_TIME

    def build_time_after(self, seconds: Expression) -> Expression:
        microseconds = seconds * sa.literal_column("1000000")
        return sa.func.timestampadd(sa.text("MICROSECOND"), microseconds, sa.text(self.now_sql))

    def build_epoch_seconds(self, time: Expression) -> Expression | None:
        # UNIX_TIMESTAMP would apply the session's time zone, and return a decimal.
        microseconds = sa.func.timestampdiff(sa.text("MICROSECOND"), sa.text("'1970-01-01'"), time)
        return microseconds * sa.literal_column("1e-6")

    def build_byte_length(self, text: Expression) -> Expression:
        return sa.func.octet_length(text)

    def check_server(self, connection: sa.Connection) -> None:
        product = "MariaDB" if _is_mariadb(connection.dialect) else "MySQL"
        self._check_version(product, connection.dialect.server_version_info, _MIN_VERSIONS[product])
        rows = connection.exec_driver_sql(
            "SHOW VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', 'innodb_page_size')"
        )
        variables = {name: value for name, value in rows}  # noqa: C416
        if variables.get("log_bin") == "ON" and variables.get("binlog_format") == "STATEMENT":
            raise SchemaError(
                f"{self.location} has binlog_format=STATEMENT, which rejects writes at READ "
                "COMMITTED. Set binlog_format to ROW or MIXED."
            )
        if (page_size := int(variables.get("innodb_page_size", _MIN_PAGE_SIZE))) < _MIN_PAGE_SIZE:
            raise SchemaError(
                f"{self.location} has innodb_page_size={page_size}, too small for the queue's "
                f"indexes. Use a server with the default, {_MIN_PAGE_SIZE}."
            )

    def _acquire_install_lock(self, connection: sa.Connection, name: str) -> None:
        try:
            is_acquired = connection.scalar(
                sa.select(sa.func.get_lock(name, _INSTALL_LOCK_TIMEOUT_SECONDS))
            )
        except sa.exc.DBAPIError as error:
            if get_error_code(error.orig or error) not in error_codes.FEATURE_PROHIBITED_CODES:
                raise
            raise SchemaError(
                f"{self.location} prohibits GET_LOCK, which serializes installs. On Percona XtraDB "
                "Cluster, set pxc_strict_mode=PERMISSIVE during the install. For an empty "
                "database, you can instead apply the output of `taskqueue install --sql`."
            ) from error.orig
        if not is_acquired:
            raise DatabaseUnavailable(
                f"Timed out after {_INSTALL_LOCK_TIMEOUT_SECONDS} s waiting for another install "
                f"in {self.location}. Try again later."
            )

    def build_exact_match(self, text: Expression, value: str) -> Expression:
        return sa.cast(text, sa.LargeBinary()) == value.encode()

    def upgrade_table_options(self, connection: sa.Connection, table: sa.Table) -> None:
        schema = self.translate_schema(table.schema)
        query = sa.text(
            "SELECT row_format FROM information_schema.tables "
            "WHERE table_schema = COALESCE(:schema, DATABASE()) AND table_name = :name"
        )
        row_format = connection.scalar(query, {"schema": schema, "name": table.name})
        if row_format in ("Compact", "Redundant"):  # Changing the format rebuilds the table.
            preparer = connection.dialect.identifier_preparer
            table_name = preparer.format_table(sa.table(table.name, schema=schema))
            connection.exec_driver_sql(f"ALTER TABLE {table_name} ROW_FORMAT=DYNAMIC")

    @contextmanager
    def hold_install_lock(self, connection: sa.Connection, table_name: str) -> Iterator[None]:
        name = "taskqueue_" + hash_strings(self.url.database or "", table_name)
        self._acquire_install_lock(connection, name)
        # DDL commits implicitly. A migration's later writes must still commit with its version.
        autocommit = int(connection.exec_driver_sql("SELECT @@autocommit").scalar_one())
        execute(connection.connection, "SET autocommit = 0")
        end_sql = self.rollback_sql
        try:
            yield
            end_sql = self.commit_sql  # The next installer must see the version.
        finally:
            if not connection.invalidated:  # Otherwise the lock ended with the session.
                execute(connection.connection, end_sql)
                execute(connection.connection, f"SET autocommit = {autocommit}")
                connection.execute(sa.select(sa.func.release_lock(name)))


def _is_mariadb(dialect: sa.Dialect) -> bool:
    return bool(getattr(dialect, "is_mariadb", False))
