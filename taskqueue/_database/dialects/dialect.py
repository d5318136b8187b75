"""The interface to a database, with a generic implementation for any SQLAlchemy dialect."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from taskqueue._database.dialects import urls
from taskqueue._database.dialects.dbapi import execute, is_readable
from taskqueue._database.dialects.query_builder import QueryBuilder
from taskqueue._database.dialects.savepoints import SavepointSql, compile_savepoint_sql
from taskqueue._database.dialects.schema_maps import get_schema_map, translate_schema
from taskqueue._database.dialects.types import (
    DbapiConnection,
    DriverSpec,
    ErrorCategory,
    Expression,
    Select,
    TransactionMode,
)
from taskqueue._model.errors import InvalidSetting, MissingExtra, SchemaError
from taskqueue._model.text import MAX_LABEL_LENGTH
lazy from taskqueue._database.dialects.committer import Committer
lazy from taskqueue._database.dialects.session import Session

CONNECT_TIMEOUT_SECONDS = 5
BUSY_TIMEOUT_SECONDS = 30.0  # How long a call waits for a locked database.
_MAX_IDLE_TIMEOUT_SECONDS = 86_400  # Within the range of each server's timeout settings.
_MAX_CLOCK_OFFSET = timedelta(minutes=10)  # Less than any time zone's offset from UTC.
_NON_ROUTING_EXECUTION_OPTIONS = ("isolation_level", "logging_token")


class Dialect:
    """Database-specific connection setup, transaction control, column types and clock."""

    queries = QueryBuilder()
    name = "generic"
    extra: str | None = None  # The package extra that installs the default driver.
    # The drivers that `connection=` accepts, by top-level module. The first is the default.
    drivers: ClassVar[dict[str, DriverSpec]] = {}
    # If true, transactions begin with explicit SQL, and statements on an internal Engine bypass
    # SQLAlchemy's execution layer.
    has_native_driver = False
    insert_needs_returning = False  # Whether an insert needs RETURNING to report its id.
    supports_time_arithmetic = False  # Otherwise a delay costs a read of the database's clock.
    can_use_uncommitted_tables = False  # Whether a transaction can use a table that it has created.
    supports_wakeups = False
    # Seconds between the checks in `pause_listener`. 0 disables the pause.
    listener_delay = 0.0
    must_close_before_fork = False
    must_drop_statistics = False  # True if index hints cannot override stale statistics.
    stores_naive_times = False  # Whether `time_type` holds UTC without a time zone.
    busy_timeout: float | None = None  # Overrides `BUSY_TIMEOUT_SECONDS`. Set by the URL.
    # The URL options that can't change which tables a connection reaches.
    non_routing_options: tuple[str, ...] = ()
    # Applies a framework's connection settings to each internal Engine.
    configure_engine: Callable[[sa.Engine], None] | None = None

    id_type: TypeEngine[Any] = sa.BigInteger()
    label_type: TypeEngine[Any] = sa.Unicode(MAX_LABEL_LENGTH)
    text_type: TypeEngine[Any] = sa.UnicodeText()
    time_type: TypeEngine[Any] = sa.DateTime(timezone=True)
    table_options: ClassVar[dict[str, Any]] = {}
    # Added for a table with frequent updates and deletes, whose ids must never be reused.
    high_churn_table_options: ClassVar[dict[str, Any]] = {}
    now_sql = "CURRENT_TIMESTAMP"
    begin_sql = "BEGIN"
    commit_sql = "COMMIT"
    rollback_sql = "ROLLBACK"

    def __init__(self, url: sa.URL, engine: sa.Engine | None, idle_timeout: float) -> None:
        wakeups = {"wakeups": ",".join(url.normalized_query.get("wakeups", ["on"]))}
        self.wakeups_enabled = bool(urls.pop_boolean(wakeups, "wakeups")) and self.supports_wakeups
        self.url = url if engine else self.adapt_url(url.difference_update_query(["wakeups"]))
        self.external_engine = engine
        self.idle_timeout = min(idle_timeout, _MAX_IDLE_TIMEOUT_SECONDS)
        self.schema_map = get_schema_map(engine) if engine else None
        self._savepoint_sql: dict[str, SavepointSql] = {}

    # Connecting

    def is_same_product(self, other: sa.Dialect) -> bool:
        """Whether `other`, the dialect of a caller's connection, is for the same product."""
        names = {other.name, self._sqlalchemy_name}
        return len(names) == 1 or names == {"mariadb", "mysql"}

    @cached_property
    def _sqlalchemy_name(self) -> str:
        """SQLAlchemy's name for the dialect, which can differ from the URL's scheme."""
        return self.url.get_dialect().name

    def build_table_schema_query(self, table_name: str) -> Select | None:
        """Return a query for the schema of an unqualified table, if there is a search path."""
        return None

    def build_database_name_sql(self, schema: str | None) -> str | None:
        """Return a query for the name of the database in which a connection resolves `schema`.

        Returns `None` if there is no such query, or if `schema` already names the database.
        """
        return None

    def adapt_url(self, url: sa.URL) -> sa.URL:
        return url

    @property
    def location(self) -> str:
        """The URL for messages, without the password or the options that may contain one."""
        return urls.format_location(self.url)

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """Equal for two queues only if a connection of one certainly reaches the other's tables."""
        if engine := self.external_engine:
            # Its connect_args, creator and listeners can't be compared. Only the copies that
            # `execution_options()` makes share its dialect object, and with it all three.
            options = engine.get_execution_options()
            names = sorted(options.keys() - _NON_ROUTING_EXECUTION_OPTIONS)
            return engine.dialect, *((name, repr(options[name])) for name in names)
        url = self.url.difference_update_query(self.non_routing_options)
        return (url.set(drivername=url.get_backend_name()),)

    def get_url_identity(self) -> tuple[object, ...] | None:
        """Return the `identity` of a queue that is given this URL in place of an Engine."""
        if self.external_engine is None:
            return self.identity
        try:
            return type(self)(self.url, None, self.idle_timeout).identity
        except InvalidSetting:  # The URL has an option that only an Engine takes.
            return None

    def translate_schema(self, schema: str | None) -> str | None:
        """Return the schema that `schema` stands for, for SQL that SQLAlchemy doesn't translate."""
        return translate_schema(self.schema_map, schema)

    def redact_secrets(self, text: str) -> str:
        for secret in urls.get_secrets(self.url):
            text = text.replace(secret, "***")
        return text

    def create_engine(self, *, for_application: bool) -> sa.Engine:
        """Create an internal Engine for the library's statements, or for application code."""
        try:
            engine = sa.create_engine(
                self.url,
                poolclass=sa.QueuePool,
                pool_size=0 if for_application else 8,
                max_overflow=-1,
                pool_use_lifo=True,
                # The library ends its own transactions, but application code may close a connection
                # that is still in one.
                pool_reset_on_return=None
                if self.has_native_driver and not for_application
                else "rollback",
                hide_parameters=True,
                **self.build_engine_options(for_application=for_application),
            )
        except ImportError as error:
            if self.extra and self.url.drivername == next(iter(self.drivers.values())).name:
                raise MissingExtra.from_extra(self.extra, self.location) from error
            raise MissingExtra(
                f"The driver for {self.location} is missing ({error}). Install it with pip."
            ) from error
        except InvalidSetting:
            raise
        except (sa.exc.ArgumentError, ValueError, TypeError) as error:
            raise self._build_url_error(error) from None
        # Runs before SQLAlchemy's listeners, which cache the session settings that they read.
        sa.event.listen(
            engine,
            "connect",
            lambda connection, _: self.configure_connection(connection, for_application),
            insert=True,
        )
        if self.configure_engine:
            self.configure_engine(engine)
        return engine

    def create_offline_compiler(self) -> sa.Dialect:
        """Return a SQLAlchemy dialect that compiles SQL without a driver or a connection."""
        try:
            return self.url.get_dialect()(paramstyle="named")  # type: ignore[call-arg]
        except (sa.exc.ArgumentError, ValueError) as error:
            raise self._build_url_error(error) from None

    @cached_property
    def _sqlalchemy_dialect(self) -> sa.Dialect:
        return (
            self.external_engine.dialect if self.external_engine else self.create_offline_compiler()
        )

    def _build_url_error(self, error: Exception) -> InvalidSetting:
        reason = self.redact_secrets(str(error)).partition("\n")[0]
        return InvalidSetting(
            f"SQLAlchemy can't use {self.location}: {reason}. "
            "Check the URL, and install the dialect's package if it has one."
        )

    def build_engine_options(self, *, for_application: bool) -> dict[str, Any]:
        return {"pool_pre_ping": True}

    def connect_with_timeout(
        self, connect: Callable[..., DbapiConnection], driver: str, options: dict[str, Any]
    ) -> DbapiConnection:
        """Call `connect` with `options`, and a timeout for the handshake unless they have one."""
        return connect(**options)

    @property
    def _connect_timeout(self) -> int:
        return max(CONNECT_TIMEOUT_SECONDS, round(self.idle_timeout / 2))

    def configure_connection(self, connection: DbapiConnection, for_application: bool) -> None:
        """Apply session settings to a new connection of an internal Engine."""

    def get_socket_descriptor(self, connection: DbapiConnection) -> int | None:
        return None

    def create_session(self, connection: DbapiConnection) -> Session:
        return Session(connection)

    def is_closed_by_server(self, connection: DbapiConnection) -> bool:
        """Whether the server closed an idle connection. This costs no round trip."""
        socket = self.get_socket_descriptor(connection)
        return socket is not None and is_readable(socket)

    def is_file_missing(self) -> bool:
        """Whether the database is a file that doesn't exist."""
        return False

    def classify_error(self, error: BaseException) -> ErrorCategory | None:
        class_names = {error_class.__name__ for error_class in type(error).__mro__}
        text = str(error).lower()
        if "IntegrityError" in class_names or any(
            keyword in text
            for keyword in ("deadlock", "conflict", "serializ", "duplicate", "unique key")
        ):
            return ErrorCategory.CONFLICT
        # SQLSTATE class 08 identifies connection errors if a driver has only one exception class.
        is_connection_error = str(getattr(error, "sqlstate", "")).startswith("08")
        is_unavailable = is_connection_error or class_names & {"OperationalError", "InterfaceError"}
        return ErrorCategory.UNAVAILABLE if is_unavailable else None

    def is_connection_limit_error(self, error: BaseException) -> bool:
        return False

    # Transactions

    def begin_transaction(self, connection: DbapiConnection, mode: TransactionMode) -> bool:
        """Begin at READ COMMITTED. Return whether the caller must commit or roll back."""
        if not mode.is_read_only:
            self._reject_autocommit(connection)
        return True

    def _reject_autocommit(self, connection: DbapiConnection) -> None:
        """The generic path has no portable way to begin a transaction by SQL."""
        with suppress(NotImplementedError):
            if self._sqlalchemy_dialect.detect_autocommit_setting(connection):
                raise InvalidSetting(
                    f"A connection to {self.location} is in autocommit mode, and the queue needs "
                    "transactions. Remove isolation_level='AUTOCOMMIT' or autocommit=True."
                )

    def build_savepoint_sql(self, name: str) -> SavepointSql:
        """Return this database's statements for the savepoint `name`, cached."""
        if name not in self._savepoint_sql:
            self._savepoint_sql[name] = compile_savepoint_sql(self._sqlalchemy_dialect, name)
        return self._savepoint_sql[name]

    def begin_application_transaction(
        self, connection: DbapiConnection, savepoint_sql: str
    ) -> None:
        """Begin a transaction for application code, and execute `savepoint_sql` in it."""
        self.begin_transaction(connection, TransactionMode.APPLICATION)
        self.execute_command(connection, savepoint_sql)

    def execute_command(self, connection: DbapiConnection, sql: str) -> None:
        """Execute a statement that has no parameters, returns no rows and waits for no lock."""
        execute(connection, sql)

    def bypass_plan_cache(self, connection: DbapiConnection) -> AbstractContextManager[None]:
        """Have each statement in the block planned for the current size of its tables."""
        return nullcontext()

    def create_committer(self, session: Session, savepoint: SavepointSql) -> Committer | None:
        """Return a `Committer` for an internal application connection, if the database has one."""
        return None

    def commit(self, connection: DbapiConnection) -> None:
        connection.commit()

    def finish_commit(self, connection: DbapiConnection) -> None:
        """Commit a transaction begun with explicit SQL, which SQLAlchemy's commit may miss."""
        if self.has_native_driver:  # Other drivers may reject a second commit.
            self.commit(connection)

    def rollback(self, connection: DbapiConnection) -> None:
        connection.rollback()

    def create_tuple_cursor(self, connection: DbapiConnection) -> Any:
        """Return a cursor that yields tuples, regardless of the connection's row factory."""
        return connection.cursor()

    def join_transaction(self, connection: DbapiConnection) -> bool:
        """Prepare to write in a caller's transaction. Return false in autocommit mode."""
        self._reject_autocommit(connection)
        return True

    def override_settings(self, connection: DbapiConnection) -> str | None:
        """Apply the settings that the library's statements need inside a caller's transaction.

        Returns the SQL that restores the caller's settings, or `None` if none has changed.
        """
        return None

    # Columns and the clock

    def build_id_options(self) -> list[sa.Identity]:
        return [sa.Identity()]

    def encode_time(self, value: datetime) -> object:
        value = value.astimezone(UTC)
        return value.replace(tzinfo=None) if self.stores_naive_times else value

    def decode_time(self, value: Any) -> datetime:
        timestamp: datetime = value
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)

    def build_time_after(self, seconds: Expression) -> Expression:
        """Return the database's current time plus `seconds`. Needs `supports_time_arithmetic`."""
        raise NotImplementedError

    def build_epoch_seconds(self, time: Expression) -> Expression | None:
        """Return `time` as a float of seconds since 1970, or `None` if that is unsupported."""
        return None

    def build_byte_length(self, text: Expression) -> Expression:
        return sa.func.char_length(text)

    def build_exact_match(self, text: Expression, value: str) -> Expression:
        """Compare a column of `text_type`, whose collation may ignore case and accents."""
        # Standard SQL's `=` ignores trailing spaces, unless another character follows them.
        terminated_text = text.concat(sa.literal_column("'.'", text.type))
        return sa.and_(text == value, terminated_text == f"{value}.")

    def build_undecoded_text(self, text: Expression) -> Expression:
        """Select `text` so that invalid bytes in one row cannot fail the whole fetch."""
        return text

    # Installing

    def check_server(self, connection: sa.Connection) -> None:
        """Raise `SchemaError` if the server's version or settings can't support a queue."""
        query = sa.select(sa.literal_column(self.now_sql, self.time_type))
        locking_query = query.with_for_update()
        if str(locking_query.compile(connection)) == str(query.compile(connection)):
            raise SchemaError(
                f"SQLAlchemy's dialect for {self.location} omits FOR UPDATE, and the queue needs "
                "row locks. Use another database."
            )
        now = connection.execute(query).scalar_one()
        offset = self.decode_time(now) - datetime.now(UTC)
        if now.tzinfo is None and abs(offset) > _MAX_CLOCK_OFFSET:
            raise SchemaError(
                f"{self.now_sql} in {self.location} is {now}, which has no time zone and is not "
                "UTC. Set the time zone of the server or of its sessions to UTC."
            )

    def _check_version(
        self, product: str, version: Sequence[object] | None, minimum: tuple[int, ...]
    ) -> None:
        numbers = tuple(part for part in version or () if isinstance(part, int))
        if numbers and numbers < minimum:
            raise SchemaError(
                f"{self.location} is on {product} {'.'.join(map(str, numbers))}, and the queue "
                f"needs {'.'.join(map(str, minimum))} or later. Upgrade {product}."
            )

    def create_database(self) -> None:
        """Create the database file, if the database is a file."""

    def tune_database(self) -> None:
        """Configure a database whose tables an external migration created, without blocking."""

    def build_drop_statistics_sql(self, connection: DbapiConnection, table: sa.Table) -> list[str]:
        """Return the SQL that drops the planner statistics of the tables in `table.metadata`."""
        raise NotImplementedError

    def add_time_constraints(
        self,
        table: sa.Table,
        column_names: Sequence[str],
        marker_name: str,
    ) -> None:
        """Reject or normalize timestamps that plain SQL writes and `decode_time` cannot read.

        `column_names` are the timestamp columns. The column `marker_name` is NULL only in rows
        inserted by plain SQL, so a dialect may skip the other rows.
        """

    def upgrade_table_options(self, connection: sa.Connection, table: sa.Table) -> None:
        """Apply `table_options` to a table that an earlier version created without them."""

    def build_rename_sql(self, table_name: str, old_name: str, new_name: str) -> str:
        """Return the statement that renames a column. The names are already quoted."""
        verb = "ALTER" if self._sqlalchemy_name.startswith("firebird") else "RENAME"
        return f"ALTER TABLE {table_name} {verb} COLUMN {old_name} TO {new_name}"

    def get_script_preamble(self) -> list[str]:
        return []

    @contextmanager
    def hold_install_lock(self, connection: sa.Connection, table_name: str) -> Iterator[None]:
        """Serialize installs of the table `table_name`. The generic path has no such lock."""
        yield

    # Wake-ups

    @property
    def sends_notifications(self) -> bool:
        return False

    def pause_listener(self, is_busy: Callable[[], bool]) -> None:
        """Sleep while `is_busy()`, if the listener would be woken by this process's commits."""
        while self.listener_delay and is_busy():
            time.sleep(self.listener_delay)

    def forbids_notifications(self, connection: sa.Connection | DbapiConnection) -> bool:
        """Whether a notification would make a caller's transaction fail."""
        return False

    def suppress_notifications(self) -> AbstractContextManager[None]:
        """Disable notifications in this context. Needed only if `forbids_notifications`."""
        raise NotImplementedError

    def build_notification(self, channel: str) -> Expression:
        """Return an expression that notifies `channel` when its transaction commits."""
        raise NotImplementedError

    def consume_notifications(self, connection: DbapiConnection) -> bool:
        """Return whether a listening connection has received any since the last call."""
        raise NotImplementedError

    def stop_listening(self, connection: DbapiConnection) -> None:
        """Undo `listen_for_changes`. Needed only if `sends_notifications`."""
        raise NotImplementedError

    def can_wait_in_server(self, engine: sa.Engine) -> bool:
        """Whether `mariadb_watch` works. `engine` must have connected."""
        return False

    def listen_for_changes(
        self, session: Session, channel: str, watch: AbstractContextManager[None]
    ) -> Iterator[None] | None:
        """Return an iterator that yields after each possible change, or `None` if unsupported.

        It ends if the session becomes obsolete. Each round trip is made inside `watch`.
        """
        return None
