"""The transaction behind `current_task().connection`."""

import contextlib
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from taskqueue._database.committing_executor import CommittingExecutor
from taskqueue._database.dialects import ErrorCategory, TransactionMode
from taskqueue._database.dialects.committer import Committer
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import Outcome
from taskqueue._model.errors import TaskContextError
from taskqueue._store.outcomes import record_completion_in_transaction
from taskqueue._store.store import Store
lazy from taskqueue._store.task_sessions import SessionTracker

_SAVEPOINT = "taskqueue_run"
_COMMITTER_KEY = "taskqueue_committer"


class _TaskConnection(sa.Connection):
    """A connection whose transaction only the task's outcome ends."""

    is_task_connection = True
    is_completing = has_committed = has_savepoints = False
    committer: Committer | None = None
    session_tracker: SessionTracker

    @property
    def connection(self) -> sa.PoolProxiedConnection:
        if self.committer:
            self.committer.flush_begin()
        return super().connection

    def begin_nested(self) -> Any:
        """A savepoint that the handler begins must also roll back the objects of `session`."""
        self.has_savepoints = True
        if sys._getframe(1).f_globals.get("__name__", "").startswith("sqlalchemy.orm"):
            return super().begin_nested()  # A session tracks its own savepoints.
        return self.session_tracker.begin_savepoint()

    def commit(self) -> None:
        raise TaskContextError(
            "A task's or batch's connection commits when the handler returns. "
            "Remove the commit(), or use a connection of your own."
        )

    def _commit_impl(self) -> None:
        """Reached by the `commit` of the transaction object, as a Session may call it."""
        if not self.is_completing:
            self.commit()
        if not self.has_committed:
            super()._commit_impl()

    def close(self) -> None:
        """Do nothing, so that `with current_task().connection` is harmless."""

    def detach_connection(self) -> None:
        """Close after a commit, but leave the pooled connection open for the next task."""
        self._dbapi_connection = self.committer = None
        super().close()


class TaskTransaction:
    def __init__(self, store: Store) -> None:
        self.is_broken = False  # Whether it ended because the connection was lost.
        self._store = store
        # Once its connection may be back in the pool, an abort would hit another task's.
        self._end_lock = threading.Lock()
        self._has_ended = False
        self._savepoint_sql = store.dialect.build_savepoint_sql(_SAVEPOINT)
        with store.database.translate_errors():
            self._begin_transaction()

    def _begin_transaction(self) -> None:
        database = self._store.database
        self._pooled = database.acquire_connection(TransactionMode.APPLICATION)
        self._driver = self._pooled.dbapi_connection
        self._watch = database.get_watch(self._pooled)
        self.connection = _TaskConnection(database.get_engine(for_application=True), self._pooled)
        try:
            self.connection.session_tracker = SessionTracker(self.connection)
            self._transaction = self.connection.begin()
            self.connection.committer = committer = self._take_committer()
            if committer:
                committer.begin_transaction(self._send_begin)
            else:
                self._send_begin()
            database.resolve_task_schema(self.connection, self._store.tasks)
        except BaseException as error:
            self.roll_back(error)
            raise

    def _send_begin(self) -> None:
        # A deadlock can roll back the transaction under a handler that swallows the error.
        # That also removes this savepoint, so releasing it later detects the rollback.
        with self._watch:
            self._store.dialect.begin_application_transaction(
                self._driver, self._savepoint_sql.create
            )

    def _take_committer(self) -> Committer | None:
        """A rollback invalidates what a committer knows, so only a commit puts it back."""
        dialect = self._store.dialect
        if dialect.external_engine:  # Its listeners must see each statement and commit.
            return None
        committer: Committer | None = self._pooled.info.pop(_COMMITTER_KEY, None)
        return committer or dialect.create_committer(self._watch.session, self._savepoint_sql)

    def abort_transaction(self) -> bool:
        """From another thread, end the transaction and free its locks. False if it can't."""
        with self._end_lock:
            return self._has_ended or self._store.database.abort_connection(self._driver)

    def get_connection_for(self, store: Store) -> sa.Connection | None:
        """Return the connection if it reaches the tables of `store`, which may be another queue."""
        is_same_database = store.dialect.identity == self._store.dialect.identity
        return self.connection if is_same_database else None

    def complete_task(self, outcome: Outcome) -> bool:
        """Commit the handler's writes with the task's completion, unless its claim is lost."""
        has_more_writes = outcome.follow_ups or outcome.deletes_task or outcome.task.is_linked
        return self.commit_if(
            lambda executor: record_completion_in_transaction(executor, self._store, outcome),
            # A result would be part of the statement's text, which a server may log.
            is_single_update=not has_more_writes and outcome.result is None,
        )

    def commit_if(
        self, write_fenced: Callable[[SqlExecutor], bool], *, is_single_update: bool = False
    ) -> bool:
        """Commit if `write_fenced` returns true, and otherwise roll back. Returns which.

        With `is_single_update`, its first statement is an UPDATE of one row, and is its last if it
        matches. COMMIT is then sent together with it.
        """
        store, connection, committer = self._store, self.connection, self.connection.committer
        try:
            if not (self._pooled.is_valid and self._transaction.is_active):
                raise _build_ended_error()
            connection.session_tracker.flush_all()
            executor = store.database.create_executor(connection, store.database.task_schema_map)
            with store.dialect.bypass_plan_cache(self._driver):
                if committer and committer.can_commit():
                    is_completed = self._write_and_commit(
                        write_fenced, executor, committer, is_single_update
                    )
                    connection.has_committed = is_completed
                else:
                    self._release_savepoint()
                    is_completed = write_fenced(executor)
            if is_completed:
                connection.is_completing = True
                with self._watch:
                    self._transaction.commit()
                    if not connection.has_committed:
                        store.dialect.finish_commit(self._driver)
            else:
                with self._watch:
                    store.dialect.rollback(self._driver)
        except BaseException as error:
            self.roll_back(error)
            raise
        with self._end_lock:
            self._has_ended = True
        if is_completed:
            if not connection.has_savepoints:  # One of those may have been rolled back.
                self._pooled.info[_COMMITTER_KEY] = committer
            connection.detach_connection()
            store.database.release_connection(self._pooled, for_application=True)
        else:
            with self._watch:
                sa.Connection.close(connection)
        return is_completed

    def roll_back(self, error: BaseException) -> None:
        """Roll back the handler's writes."""
        with self._end_lock:
            if self._has_ended:
                return
            self._has_ended = True
        if self.connection.committer:
            self.connection.committer.discard_begin()
        was_closed = not (self._pooled.is_valid or self.connection.invalidated)  # By the handler.
        self._store.database.rollback_or_invalidate(self._pooled, self.connection, error)
        self.is_broken = not (self._pooled.is_valid or was_closed) and isinstance(error, Exception)
        with contextlib.suppress(Exception), self._watch:
            sa.Connection.close(self.connection)

    def _write_and_commit(
        self,
        write_fenced: Callable[[SqlExecutor], bool],
        executor: SqlExecutor,
        committer: Committer,
        is_single_update: bool,
    ) -> bool:
        committing = CommittingExecutor(executor, committer) if is_single_update else None
        try:
            is_written = write_fenced(committing or executor)
            if is_written and not (committing and committing.has_committed):
                with self._watch:
                    committer.commit()
        except Exception as error:
            if re.search(rf"\b{_SAVEPOINT}\b", str(error)):
                raise _build_ended_error() from error
            raise
        if is_written:
            committer.record_commit()
        return is_written

    def _release_savepoint(self) -> None:
        if not (sql := self._savepoint_sql.release):  # `None` on SQL Server and Oracle.
            return
        try:
            with self._watch:
                self._store.dialect.execute_command(self._driver, sql)
        except Exception as error:
            if self._store.database.classify_error(error) is ErrorCategory.UNAVAILABLE:
                raise
            raise _build_ended_error() from error


def _build_ended_error() -> TaskContextError:
    return TaskContextError(
        "The task's transaction was rolled back or ended while the handler ran, so its writes "
        "can't be trusted. Let database errors propagate, or catch them around "
        "connection.begin_nested(). On MySQL and MariaDB, DDL such as CREATE TABLE also ends it."
    )
