"""Sending BEGIN with a transaction's first statement, and COMMIT with its last, on psycopg."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, Self

import psycopg
from psycopg import errors, pq
from psycopg.sql import quote

from taskqueue._database.dialects.committer import Committer
from taskqueue._database.dialects.dbapi import fetch_rows
from taskqueue._database.dialects.savepoints import SavepointSql
from taskqueue._database.dialects.types import DbapiConnection
from taskqueue._model.text import hash_strings

_BEGIN_SQL = "BEGIN ISOLATION LEVEL READ COMMITTED"
# psycopg's pipeline mode costs more than a shorter round trip, such as one to the same host.
_MIN_PIPELINED_ROUND_TRIP_SECONDS = 0.0002
# The first begins are timed, and so are some later ones, since a busy machine inflates the times.
_INITIAL_SAMPLE_COUNT, _SAMPLE_INTERVAL = 5, 32
_UPDATE_SAVEPOINT = "taskqueue_update"
# Only an error skips the rest of a command, and plain SQL has no statement that raises one.
_GUARD_SQL = (
    "WITH updated AS ({} RETURNING 1) SELECT CAST(CASE WHEN count(*) = 0 THEN "
    "'taskqueue: the task changed while it ran, which is harmless' END AS integer) FROM updated"
)
# A plan that was cached while the table was small would scan all of it later. The setting is reset
# for deferred triggers.
_INDEX_SCAN_SQL = "SET LOCAL enable_seqscan = off; {}; SET LOCAL enable_seqscan TO DEFAULT"


class PostgresCommitter(Committer):
    def __init__(
        self,
        connection: DbapiConnection,
        savepoint: SavepointSql,
        execute_command: Callable[[DbapiConnection, str], None],
    ) -> None:
        super().__init__(connection, savepoint)
        self._execute_command = execute_command
        self._commit_sql = f"{savepoint.release}; COMMIT"
        self._prepared_names: set[str] = set()
        self._begin_count = 0
        self._min_round_trip_seconds = float("inf")
        self._deferred_begin: Callable[[], None] | None = None

    @property
    def _is_direct(self) -> bool:
        return self._connection.write_prepare_threshold is not None

    def begin_transaction(self, send_begin: Callable[[], None]) -> None:
        connection = self._connection
        self._begin_count += 1
        if (
            self._take_recent_commit()
            and self._begin_count > _INITIAL_SAMPLE_COUNT
            and self._begin_count % _SAMPLE_INTERVAL
            and self._min_round_trip_seconds > _MIN_PIPELINED_ROUND_TRIP_SECONDS
            and self._is_direct  # A wait for a pooler must not count toward the task's timeout.
            and connection.cursor_factory is psycopg.Cursor
            and psycopg.capabilities.has_pipeline()
        ):
            self._deferred_begin = send_begin
            connection.cursor_factory = partial(_BeginningCursor, self)
        else:
            started_at = time.monotonic()
            send_begin()
            elapsed_seconds = time.monotonic() - started_at
            self._min_round_trip_seconds = min(self._min_round_trip_seconds, elapsed_seconds)

    def flush_begin(self) -> None:
        if send_begin := self._deferred_begin:
            self.discard_begin()
            # After an error, the missing savepoint makes the commit fail.
            if self._connection.pgconn.transaction_status != pq.TransactionStatus.INERROR:
                send_begin()

    def discard_begin(self) -> None:
        if self._deferred_begin:
            self._deferred_begin = None
            self._connection.cursor_factory = psycopg.Cursor

    @contextmanager
    def begin_with_statement(self, *, can_pipeline: bool) -> Iterator[None]:
        pgconn = self._connection.pgconn
        is_idle = pgconn.transaction_status == pq.TransactionStatus.IDLE
        if not (self._deferred_begin and can_pipeline and is_idle):
            self.flush_begin()
            yield
            return
        self.discard_begin()
        with self._connection.pipeline() as pipeline:
            # Through a cursor, psycopg would first send its own BEGIN and wait for the reply.
            for sql in (_BEGIN_SQL, self._savepoint.create):
                pgconn.send_query_params(sql.encode(), None)
                pipeline.result_queue.append(None)
            yield

    def can_commit(self) -> bool:
        return bool(self._connection.pgconn.transaction_status == pq.TransactionStatus.INTRANS)

    def commit(self) -> None:
        self._execute_command(self._connection, self._commit_sql)

    def commit_if_matched(self, update_sql: str, values: Any) -> bool:
        connection = self._connection
        literals = {name: _format_literal(value) for name, value in values.items()}
        if self._is_direct:  # Planning the update takes longer than executing it.
            guarded_sql = _INDEX_SCAN_SQL.format(self._build_execute_sql(update_sql, literals))
        else:
            guarded_sql = _GUARD_SQL.format(update_sql % literals)
        try:
            self._execute_command(
                connection, f"SAVEPOINT {_UPDATE_SAVEPOINT}; {guarded_sql}; {self._commit_sql}"
            )
        except errors.InvalidTextRepresentation, errors.InvalidSqlStatementName:
            if connection.pgconn.transaction_status != pq.TransactionStatus.INERROR:
                raise  # From a deferred trigger, during COMMIT.
            self._prepared_names.clear()  # psycopg sends DEALLOCATE ALL after a DROP or ROLLBACK.
            self._execute_command(connection, f"ROLLBACK TO SAVEPOINT {_UPDATE_SAVEPOINT}")
            return False
        return True

    def _build_execute_sql(self, update_sql: str, literals: dict[str, str]) -> str:
        name, prepare_sql = _build_prepare_sql(update_sql, (*literals,))
        execute_sql = f"EXECUTE {name}({', '.join(literals.values())})"
        if name in self._prepared_names:
            return execute_sql
        self._prepared_names.add(name)
        lookup_sql = f"SELECT 1 FROM pg_prepared_statements WHERE name = '{name}'"
        is_prepared = fetch_rows(self._connection, lookup_sql)
        return execute_sql if is_prepared else f"{prepare_sql}; {execute_sql}"


class _BeginningCursor(psycopg.Cursor[Any]):
    """Before any other kind of call, psycopg begins by itself, and the savepoint follows later."""

    def __init__(self, committer: PostgresCommitter, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._committer = committer

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        # Without parameters, `query` may hold several statements, which a pipeline rejects.
        with self._committer.begin_with_statement(can_pipeline=bool(params)):
            return super().execute(query, params, **options)


@lru_cache
def _build_prepare_sql(update_sql: str, parameter_names: tuple[str, ...]) -> tuple[str, str]:
    """Return a name for the guarded update, and the statement that prepares it."""
    placeholders = {name: f"${number}" for number, name in enumerate(parameter_names, 1)}
    guarded_sql = _GUARD_SQL.format(update_sql % placeholders)
    name = f"taskqueue_{hash_strings(guarded_sql)}"
    return name, f"PREPARE {name} AS {guarded_sql}"


def _format_literal(value: object) -> str:
    if value is None:
        return "NULL"
    return f"({value})" if type(value) is int else quote(value)  # `quote` is ten times as slow.
