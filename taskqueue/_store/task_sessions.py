"""ORM sessions on a task's connection. Their changes commit with the task, or the attempt fails."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.orm import Session, SessionTransaction

from taskqueue._model.errors import TaskContextError

_NON_WRITING_PREFIXES = ("SELECT", "SAVE", "RELEASE", "ROLLBACK")


class _TaskSession(Session):
    """Closing a session discards its pending changes, so this one flushes first."""

    def __enter__(self) -> Self:
        self.flush()  # An exception in the block must not discard earlier changes.
        return self

    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None:
        self.close() if error is None else super().close()

    def close(self) -> None:
        if self.is_active:
            self.flush()
        super().close()


@dataclass
class _SessionState:
    """A session that the handler created. Counts are of the connection's writes."""

    handled_error: BaseException | None  # What the handler was handling when the session began.
    write_count_at_begin: int
    write_count_at_flush: int = 0


class SessionTracker:
    """The sessions that are bound to one task's connection."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._task_session: Session | None = None
        self._own_sessions: dict[Session, _SessionState] = {}
        self._write_count = 0
        self._write_count_at_savepoint: dict[SessionTransaction, int] = {}
        self._loss_reason: str | None = None

    def get_task_session(self) -> Session:
        if self._task_session is None:
            self._task_session = _TaskSession(
                self._connection, join_transaction_mode="rollback_only", expire_on_commit=False
            )
        return self._task_session

    def begin_savepoint(self) -> SessionTransaction:
        """Begin a savepoint through the task's session, so that its objects roll back with it."""
        self._flush_own_sessions()
        session = self.get_task_session()
        if not self._write_count_at_savepoint:
            sa.event.listen(session, "after_soft_rollback", self._check_rollback)
        savepoint = session.begin_nested()
        session.connection()  # The session would otherwise send SAVEPOINT only when it is used.
        self._write_count_at_savepoint[savepoint] = self._write_count
        return savepoint

    def flush_all(self) -> None:
        """Write every pending change. Raises `TaskContextError` if a session has lost some."""
        if self._loss_reason:
            raise TaskContextError(
                f"A Session on current_task().connection {self._loss_reason}. "
                "Use current_task().session."
            )
        self._flush_own_sessions()
        if self._task_session:
            self._task_session.commit()  # Runs its hooks. The connection's transaction stays open.

    def track_session(self, session: Session) -> None:
        if session is self._task_session or session in self._own_sessions:
            return
        if not self._own_sessions:
            sa.event.listen(self._connection, "before_cursor_execute", self._count_write)
        self._own_sessions[session] = _SessionState(sys.exception(), self._write_count)
        sa.event.listen(session, "after_flush", self._record_flush)
        # No event fires before these methods discard a session's changes.
        for method_name in ("close", "reset"):
            method = getattr(type(session), method_name)
            setattr(session, method_name, partial(self._check_close, session, method))

    def record_begin(self, session: Session) -> None:
        if session in self._own_sessions and not session.in_nested_transaction():
            self._own_sessions[session].write_count_at_begin = self._write_count

    def _flush_own_sessions(self) -> None:
        for session in list(self._own_sessions):
            if session.is_active:
                session.flush()

    def _count_write(self, connection: Any, cursor: Any, statement: str, *_: Any) -> None:
        self._write_count += not statement.lstrip().upper().startswith(_NON_WRITING_PREFIXES)

    def _record_flush(self, session: Session, _: Any) -> None:
        self._own_sessions[session].write_count_at_flush = self._write_count

    def _check_rollback(self, _: Session, savepoint: SessionTransaction) -> None:
        """The handler's own sessions do not learn that their changes were rolled back."""
        if (write_count := self._write_count_at_savepoint.get(savepoint)) is None:
            return
        for session, state in self._own_sessions.items():
            has_flushed = session.in_transaction() and state.write_count_at_flush > write_count
            if has_flushed or _has_pending_changes(session):
                self._loss_reason = "had changes in a savepoint of the connection that rolled back"

    def _check_close(self, session: Session, close: Callable[[Session], None]) -> None:
        state, has_changes = self._own_sessions[session], _has_pending_changes(session)
        savepoint = self._connection.get_nested_transaction()
        close(session)
        if savepoint and not savepoint.is_active:  # Closing rolled back the session's savepoint.
            has_changes |= self._write_count > state.write_count_at_begin
        # While a new exception propagates, discarding the changes is what the handler expects.
        if has_changes and sys.exception() is state.handled_error:
            self._loss_reason = "was closed without commit(), which discarded its changes"


def _has_pending_changes(session: Session) -> bool:
    return bool(session.new or session.deleted or any(map(session.is_modified, session.dirty)))


def _get_tracker(bind: object) -> SessionTracker | None:
    return getattr(bind, "session_tracker", None) if isinstance(bind, sa.Connection) else None


@sa.event.listens_for(Session, "after_transaction_create")
def _track_session(session: Session, transaction: SessionTransaction) -> None:
    """A session begins its transaction at its first change, before it uses the connection."""
    if transaction.parent is None:
        for bind in (session.bind, *session.binds.values()):
            if tracker := _get_tracker(bind):
                tracker.track_session(session)


@sa.event.listens_for(Session, "after_begin")
def _record_begin(session: Session, _: SessionTransaction, connection: sa.Connection) -> None:
    if tracker := _get_tracker(connection):
        tracker.track_session(session)
        tracker.record_begin(session)
