"""One app's tasks in one set of tables: the object that every store operation takes."""

import copy
import itertools
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any, Concatenate, Protocol

import sqlalchemy as sa

from taskqueue._database.database import Database
from taskqueue._database.dialects import Dialect, Expression, Select, TransactionMode
from taskqueue._database.external import run_in_external_transaction
from taskqueue._database.sql_executor import Parameters, Query, Row, SqlExecutor, Statement
from taskqueue._model.text import hash_strings
from taskqueue._store import schema
from taskqueue._store.tables import Tables

_MAX_CACHED_STATEMENTS = 2000
_SCHEMA_CHECK_INTERVAL_SECONDS = 10.0
# A worker's own writes must not wait for a pool that its handlers have drained.
_MODES_WITHOUT_RECHECK = (TransactionMode.RENEWAL, TransactionMode.BACKGROUND)


class TransactionSource(Protocol):
    def get_open_connection(self, store: Store) -> sa.Connection | None: ...

    def check_not_stopped(self) -> None: ...


# The attempt whose handler runs in this context. `Store.run` joins its transaction.
current_attempt: ContextVar[TransactionSource | None] = ContextVar("taskqueue", default=None)


class Store:
    program_name = "taskqueue"  # A framework integration has its own command.

    def __init__(self, dialect: Dialect, table: str, schema: str | None, app: str) -> None:
        self.dialect = dialect
        self.queries = dialect.queries
        self.database = Database(dialect)
        self.tables = Tables(dialect, table, schema)
        self.tasks = self.tables.tasks
        self.app = app
        self.app_filter: Expression = self.tasks.c.app == app
        self.channel = "taskqueue_" + hash_strings(schema or "", table, app)
        self.statements: dict[Hashable, Statement] = {}
        # When a claim last saw a fairness key. Any thread may write it: it only saves a query.
        self.fairness_key_seen_at = float("-inf")
        # Whether a handler or hook has read metadata, which later claims then read in bulk.
        self.claims_read_metadata = False
        # The database's time in seconds since 1970, minus the monotonic clock, at the last claim.
        self.epoch_offset = 0.0
        self.clock_offset = timedelta()  # The sum of the calls of `testing.advance_time`.
        self.last_prefetch_count = 0  # That of the runner that ended last in this process.
        self._schema_checked_at: float | None = None
        self._acquired_at: dict[str, float] = {}

    def format_command(self, arguments: str) -> str:
        """Return a command that operates this queue, quoted for a message."""
        return f"`{self.program_name} {arguments}`"

    def copy_for_app(self, app: str) -> Store:
        """Return a store for reading another app's rows, which shares this one's connections."""
        other = copy.copy(self)
        other.app, other.app_filter, other.statements = app, self.tasks.c.app == app, {}
        return other

    def read[T](self, work: Callable[[SqlExecutor], T]) -> T:
        """Run statements that only read, each on its own snapshot."""
        return self.run(work, TransactionMode.READ)

    def search[T](self, work: Callable[[SqlExecutor], T]) -> T:
        """Read through indexes, even where stale statistics make a scan look cheap."""
        return self.run(work, TransactionMode.SEARCH)

    def write[T](self, work: Callable[[SqlExecutor], T]) -> T:
        """Run `work` in one transaction. It is run again after a deadlock."""
        return self.run(work, TransactionMode.WRITE)

    def run[T](
        self, work: Callable[[SqlExecutor], T], mode: TransactionMode, connection: object = None
    ) -> T:
        """Run `work` on `connection`, else in the running task's transaction, else in our own."""
        if (attempt := current_attempt.get()) is not None:
            if not mode.is_read_only:
                attempt.check_not_stopped()
            if connection is None:
                connection = attempt.get_open_connection(self)
        if connection is not None:
            return run_in_external_transaction(
                self.database,
                connection,
                work,
                TransactionMode.STATEMENT if mode.is_read_only else mode,
                self.tables.metadata.schema,
                None if self.is_schema_check_fresh() else self.check_schema,
            )
        if not self.is_schema_check_fresh() and (
            self._schema_checked_at is None or mode not in _MODES_WITHOUT_RECHECK
        ):
            self.check_schema()
        return self.database.run_transaction(work, mode)

    def is_schema_check_fresh(self) -> bool:
        """A newer release may migrate the tables while this process runs."""
        checked_at = self._schema_checked_at
        return bool(checked_at and time.monotonic() - checked_at < _SCHEMA_CHECK_INTERVAL_SECONDS)

    def check_schema(self, executor: SqlExecutor | None = None) -> None:
        schema.check_version(self.database, self.tables, executor)
        self._schema_checked_at = time.monotonic()

    def get_now(self, executor: SqlExecutor) -> datetime:
        """Return the database's time, which alone decides what is due."""
        now: datetime = executor.fetch_scalar(_build_now_query(self))
        return now

    def try_acquire_throttle(self, interval: float, key: str) -> bool:
        """Return true at most once in `interval` seconds for each `key`, in this process."""
        now = time.monotonic()
        if key in self._acquired_at and now - self._acquired_at[key] < interval:
            return False
        self._acquired_at[key] = now
        return True

    def split_into_batches[T](self, items: Iterable[T]) -> Iterator[Sequence[T]]:
        """Yield batches that are small enough for one statement."""
        return itertools.batched(items, self.queries.max_batch_size, strict=False)

    def bind_in_values(self, values: Sequence[int | str]) -> dict[str, object]:
        """The parameter for a statement that was built with `queries.build_in_clause`."""
        return {"ids": self.queries.pack_values(values)}

    def fetch_in_batches(
        self,
        executor: SqlExecutor,
        query: Query,
        values: Iterable[int | str],
        parameters: Parameters = frozendict(),
    ) -> list[Row]:
        """Return the rows of `query`, whose `build_in_clause` gets each batch of `values`."""
        rows: list[Row] = []
        for batch in self.split_into_batches(values):
            rows += executor.fetch_all(query, {**self.bind_in_values(batch), **parameters})
        return rows

    def execute_in_batches(
        self,
        executor: SqlExecutor,
        statement: Query,
        values: Iterable[int | str],
        parameters: Parameters = frozendict(),
    ) -> None:
        """`fetch_in_batches` for a statement that returns no rows."""
        for batch in self.split_into_batches(values):
            executor.execute(statement, {**self.bind_in_values(batch), **parameters})


def cache_statement[**P](
    build: Callable[Concatenate[Store, P], Any],
) -> Callable[Concatenate[Store, P], Statement]:
    """Cache the statement that a function builds, for each store and positional arguments."""

    def get_statement(store: Store, /, *args: P.args, **kwargs: P.kwargs) -> Statement:
        statement = store.statements.get((build, args))
        if statement is None:
            if len(store.statements) > _MAX_CACHED_STATEMENTS:
                store.statements.clear()
            statement = store.statements[build, args] = Statement(build(store, *args, **kwargs))
        return statement

    return get_statement


def generate_token() -> int:
    """Return a random 62-bit id for a runner or a claim. Incrementing it cannot overflow."""
    return (int.from_bytes(os.urandom(8)) >> 2) + 1


@cache_statement
def _build_now_query(store: Store) -> Select:
    return sa.select(store.tables.now)
