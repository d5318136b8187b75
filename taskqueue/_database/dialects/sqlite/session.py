"""Releasing the locks of a SQLite connection whose owner is interrupted."""

import gc
import os
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from taskqueue._database.dialects.session import (
    ABORT_TIMEOUT_SECONDS,
    ProbeFactory,
    Session,
    start_thread,
)
from taskqueue._database.dialects.types import DbapiConnection


class _AbortCursor(sqlite3.Cursor):
    """Only its `SqliteSession` may close it, since an abort in another thread relies on it."""


class SqliteSession(Session):
    """Aborts by a permanent interrupt.

    Almost every other call, such as `rollback` or `set_authorizer`, waits for the connection's
    mutex while it holds the GIL. During the owner's statement, that would freeze the process.
    """

    def __init__(self, connection: DbapiConnection, path: Path) -> None:
        super().__init__(connection)
        self._path = str(path)
        self._file_id = _get_file_id(self._path)
        self._close_lock = threading.Lock()  # Closing during another thread's call can crash.
        self._unfinished_cursor: sqlite3.Cursor | None = None
        self._is_rolled_back = False

    def is_obsolete(self) -> bool:
        return _get_file_id(self._path) != self._file_id

    def enable_abort(self) -> None:
        # An interrupt also fails each new statement, for as long as any statement is unfinished.
        if self._unfinished_cursor is None:
            self._unfinished_cursor = _AbortCursor(self.connection).execute("VALUES (1), (2)")

    def disable_abort(self) -> None:
        with self._close_lock:
            self._unfinished_cursor = None

    def abort_transaction(self, open_probe: ProbeFactory) -> bool:
        start_thread("abort", self._interrupt_and_roll_back).join(ABORT_TIMEOUT_SECONDS)
        return self._is_rolled_back

    def _interrupt_and_roll_back(self) -> None:
        with self._close_lock:
            if self._unfinished_cursor is None:
                return
            self.connection.interrupt()
            # An interrupted write rolls back its transaction. This one needs no SQL to be parsed,
            # which would fail first, and it waits for the mutex without the GIL.
            with suppress(sqlite3.OperationalError):
                self.connection.blobopen("sqlite_master", "sql", 1, readonly=False).close()
            self._is_rolled_back = not self.connection.in_transaction


@sa.event.listens_for(sa.Pool, "invalidate")
def _close_cursors(connection: DbapiConnection, _: object, error: BaseException | None) -> None:
    """A closed connection keeps its locks for as long as a cursor has unfetched rows.

    An interrupt's traceback refers to such a cursor while the worker writes its outcomes. This
    listens on every pool, because a handler's own Engine can lock the queue's file too.
    """
    if error is None or not isinstance(connection, sqlite3.Connection):
        return
    for referrer in gc.get_referrers(connection):  # The driver does not list its cursors.
        if issubclass(type(referrer), sqlite3.Cursor) and type(referrer) is not _AbortCursor:
            with suppress(sqlite3.ProgrammingError):  # The connection is already closed.
                referrer.close()


def _get_file_id(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
