"""The `Dialect` for SQLite."""

import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote
lazy import fcntl

import sqlalchemy as sa

from taskqueue._database.dialects.dialect import BUSY_TIMEOUT_SECONDS, Dialect
from taskqueue._database.dialects.session import Session
from taskqueue._database.dialects.sqlite import error_codes, url_settings
from taskqueue._database.dialects.sqlite.file_watch import iterate_commits
from taskqueue._database.dialects.sqlite.queries import SqliteQueries
from taskqueue._database.dialects.sqlite.session import SqliteSession
from taskqueue._database.dialects.sqlite.time_trigger import build_time_trigger
from taskqueue._database.dialects.sqlite.write_lock import (
    Connection,
    WriterThrottle,
    acquire_write_lock,
)
from taskqueue._database.dialects.types import (
    DbapiConnection,
    DriverSpec,
    ErrorCategory,
    Expression,
    TransactionMode,
)
from taskqueue._model.errors import DatabaseUnavailable, SchemaError
from taskqueue._model.times import MIN_TIME

# SQLite's clock has millisecond resolution. Rounding up ensures that a timestamp which Python has
# just taken is not in the database's future.
_TIME_FORMAT = "'%Y-%m-%d %H:%M:%f999'"


_MIN_VERSION = (3, 24)  # The first with upserts.


class Sqlite(Dialect):
    queries = SqliteQueries()
    name = "sqlite"
    drivers: ClassVar = {"sqlite3": DriverSpec("sqlite+pysqlite", "qmark")}
    has_native_driver = True
    supports_time_arithmetic = True
    supports_wakeups = True
    listener_delay = 0.15  # The listener sees every commit, including this process's.
    can_use_uncommitted_tables = True
    # A forked child would assume that it holds its parent's file locks, and lose writes.
    must_close_before_fork = True
    must_drop_statistics = True

    id_type = sa.Integer()
    time_type = sa.Text()
    high_churn_table_options: ClassVar = {"sqlite_autoincrement": True}
    begin_sql = "BEGIN IMMEDIATE"
    now_sql = f"strftime({_TIME_FORMAT}, 'now')"

    def __init__(self, url: sa.URL, engine: sa.Engine | None, idle_timeout: float) -> None:
        self._throttle = WriterThrottle()
        if engine:
            self._apply_settings(url_settings.read_engine_settings(url))
        super().__init__(url, engine, idle_timeout)

    def _apply_settings(self, settings: url_settings.SqliteSettings) -> None:
        self.path = settings.path or self._create_temporary_path()
        self.busy_timeout = settings.busy_timeout
        self._may_create_file = settings.may_create_file

    def _create_temporary_path(self) -> Path:
        """Each connection to :memory: is a separate database, so a temporary file replaces it."""
        directory = tempfile.mkdtemp(prefix="taskqueue-")
        weakref.finalize(self, _remove_directory_if_owner, directory, os.getpid())
        return Path(directory, "memory.db")

    @property
    def _timeout_seconds(self) -> float:
        return self.busy_timeout or BUSY_TIMEOUT_SECONDS

    def adapt_url(self, url: sa.URL) -> sa.URL:
        self._apply_settings(url_settings.read_url_settings(url))
        return sa.URL.create("sqlite+pysqlite", database=str(self.path))

    @property
    def location(self) -> str:
        return str(self.path)

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """Compare by file, since a second connection would wait for the first's write lock."""
        if self.external_engine is None or self.is_file_missing():
            # Connecting would create the file.
            files = [("main", str(self.path))]
        else:
            # The Engine's creator or listeners may open other files than its URL names. A new
            # pool is used because the caller may hold the Engine's last connection.
            pool = self.external_engine.pool.recreate()
            with closing(pool.connect()) as pooled:
                cursor = self.create_tuple_cursor(pooled.dbapi_connection)
                rows = cursor.execute("PRAGMA database_list")
                files = [(name, path) for _, name, path in rows]
            pool.dispose()
        # An attached in-memory database has no path, and is private to its connection.
        paths = [(name, os.path.realpath(path)) for name, path in files if path]
        return *paths, *(self.schema_map or {}).items()

    def build_database_name_sql(self, schema: str | None) -> str | None:
        if self.translate_schema(schema):
            return None
        return "SELECT file FROM pragma_database_list WHERE name = 'main'"

    def build_engine_options(self, *, for_application: bool) -> dict[str, Any]:
        def open_connection() -> sqlite3.Connection:
            return sqlite3.connect(
                # Only install creates the file. `Path.as_uri` would import an HTTP client.
                f"file:{quote(bytes(self.path), safe='')}?mode=rw",
                uri=True,
                timeout=self._timeout_seconds,
                isolation_level="IMMEDIATE" if for_application else None,
                check_same_thread=False,
                factory=Connection,
            )

        return {"creator": open_connection}

    def configure_connection(self, connection: DbapiConnection, for_application: bool) -> None:
        # Otherwise SQLite replans a statement for each parameter value that might affect its plan.
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_QPSG)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the drive's cache.
        if connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            # In WAL mode only the write lock blocks, and `acquire_write_lock` waits for it.
            connection.execute("PRAGMA busy_timeout = 0")
            connection.has_busy_handler = False
        if not for_application:
            connection.text_factory = partial(str, encoding="utf-8", errors="replace")
            # A claim of many fairness keys changes more index pages than the default 2 MiB holds.
            connection.execute("PRAGMA cache_size = -16384")

    def create_session(self, connection: DbapiConnection) -> SqliteSession:
        return SqliteSession(connection, self.path)

    def is_file_missing(self) -> bool:
        return not os.path.exists(self.path)

    def classify_error(self, error: BaseException) -> ErrorCategory | None:
        return error_codes.classify_error(error)

    def begin_transaction(self, connection: DbapiConnection, mode: TransactionMode) -> bool:
        if mode.is_read_only:
            return self.external_engine is not None
        is_background = mode in (TransactionMode.BACKGROUND, TransactionMode.APPLICATION)
        if is_background:
            self._throttle.yield_to_other_writers()
        if self.external_engine:
            if connection.in_transaction:  # An Engine listener began it, possibly without the lock.
                connection.execute("ROLLBACK")
            connection.execute(self.begin_sql)
        else:
            acquire_write_lock(connection, self._timeout_seconds, is_background=is_background)
        if is_background:
            self._throttle.record_acquisition(connection)
        return True

    def commit(self, connection: DbapiConnection) -> None:
        self._end_transaction(connection, "COMMIT", connection.commit)

    def rollback(self, connection: DbapiConnection) -> None:
        self._end_transaction(connection, "ROLLBACK", connection.rollback)

    def _end_transaction(
        self, connection: DbapiConnection, sql: str, method: Callable[[], None]
    ) -> None:
        method()
        if connection.in_transaction and getattr(connection, "autocommit", None) is True:
            connection.execute(sql)  # With autocommit=True, commit() and rollback() are no-ops.
        self._throttle.record_release(connection)

    def create_tuple_cursor(self, connection: DbapiConnection) -> Any:
        cursor = connection.cursor()
        cursor.row_factory = None
        return cursor

    def join_transaction(self, connection: DbapiConnection) -> bool:
        # SQLAlchemy wraps an aiosqlite connection in an adapter.
        unwrapped: DbapiConnection = getattr(connection, "driver_connection", connection)
        if unwrapped.in_transaction:
            return True
        if connection.isolation_level is None or getattr(connection, "autocommit", None) is True:
            return False
        # The driver would begin at the first INSERT, too late for a savepoint around it.
        self.execute_command(connection, self.begin_sql)
        return True

    def encode_time(self, value: datetime) -> object:
        return value.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")

    def decode_time(self, value: Any) -> datetime:
        try:
            return super().decode_time(datetime.fromisoformat(value))
        except TypeError, ValueError:  # One manually edited row must not fail the whole query.
            return MIN_TIME

    def build_time_after(self, seconds: Expression) -> Expression:
        modifier = sa.func.printf(sa.literal_column("'%f seconds'"), seconds)
        return sa.func.strftime(
            sa.literal_column(_TIME_FORMAT), sa.literal_column("'now'"), modifier
        )

    def build_epoch_seconds(self, time: Expression) -> Expression | None:
        days = sa.func.julianday(time) - sa.literal_column("2440587.5")
        return days * sa.literal_column("86400")

    def build_byte_length(self, text: Expression) -> Expression:
        return sa.func.length(self.build_undecoded_text(text))

    def build_undecoded_text(self, text: Expression) -> Expression:
        return sa.type_coerce(sa.cast(text, sa.BLOB()), sa.types.NullType())

    def check_server(self, connection: sa.Connection) -> None:
        self._check_version("SQLite", connection.dialect.server_version_info, _MIN_VERSION)
        encoding = connection.exec_driver_sql("PRAGMA encoding").scalar_one()
        if encoding != "UTF-8":
            raise SchemaError(
                f"{self.path} is encoded in {encoding}, and the queue reads payloads as UTF-8. "
                "Use a file that was created with the default encoding."
            )

    def create_database(self) -> None:
        if self.external_engine:
            return
        if self.is_file_missing() and not self._may_create_file:
            raise DatabaseUnavailable(
                f"{self.path} doesn't exist, and the URL's mode=rw forbids creating it. "
                "Check the path, or remove the option."
            )
        if not self.path.parent.is_dir():
            raise DatabaseUnavailable(
                f"The directory of {self.path} doesn't exist. Create it, or change the URL."
            )
        if os.name == "posix" and self.is_file_missing():
            self._remove_orphaned_wal()
        self._enable_wal(self._timeout_seconds)

    def _remove_orphaned_wal(self) -> None:
        """A new file must not share the WAL of a deleted one, which processes may have open."""
        path = os.path.realpath(self.path)
        with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as wal_file:
            fcntl.flock(wal_file, fcntl.LOCK_EX)  # Serializes concurrent installs.
            if self.is_file_missing():
                for suffix in ("-shm", "-wal"):
                    Path(path + suffix).unlink(missing_ok=True)
                sqlite3.connect(path).close()

    def tune_database(self) -> None:
        if not self.external_engine:
            with suppress(sqlite3.OperationalError):
                self._enable_wal(0)

    def _enable_wal(self, timeout: float) -> None:
        with closing(sqlite3.connect(self.path, timeout=timeout)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")

    def build_drop_statistics_sql(self, connection: DbapiConnection, table: sa.Table) -> list[str]:
        """A table that was small at its last ANALYZE is scanned, however large it has grown."""
        schema = f'"{self.translate_schema(table.schema) or "main"}"'
        names = ", ".join(f"'{member.name}'" for member in table.metadata.tables.values())
        stat_tables_sql = (
            f"SELECT name FROM {schema}.sqlite_master WHERE name GLOB 'sqlite_stat[14]'"
        )
        sources = [
            f"{schema}.{name} WHERE tbl IN ({names})"
            for (name,) in connection.execute(stat_tables_sql).fetchall()
        ]
        if not any(
            connection.execute(f"SELECT 1 FROM {source} LIMIT 1").fetchall() for source in sources
        ):
            return []
        view = f'{schema}."{table.name}_replan"'
        return [
            *(f"DELETE FROM {source}" for source in sources),
            # Statistics are loaded with the schema. Other connections reload it after a change.
            f"CREATE VIEW {view} AS SELECT 1",
            f"DROP VIEW {view}",
            "PRAGMA writable_schema = RESET",  # Reloads it on this connection.
        ]

    def get_script_preamble(self) -> list[str]:
        return ["PRAGMA journal_mode = WAL"]

    def add_time_constraints(
        self,
        table: sa.Table,
        column_names: Sequence[str],
        marker_name: str,
    ) -> None:
        schema = self.translate_schema(table.schema)
        table.info["statements"] = [build_time_trigger(table, schema, column_names, marker_name)]

    def listen_for_changes(
        self, session: Session, channel: str, watch: AbstractContextManager[None]
    ) -> Iterator[None] | None:
        return iterate_commits(session, f"{os.path.realpath(self.path)}-wal")


def _remove_directory_if_owner(directory: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(directory, ignore_errors=True)
