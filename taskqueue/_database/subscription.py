"""A connection that receives a channel's notifications, and runs transactions in between."""

import contextlib
from collections.abc import Callable

import sqlalchemy as sa

from taskqueue._database.database import Database
from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor


class Subscription:
    """For use by one thread. After any error, the only valid call is `invalidate_connection`."""

    def __init__(self, database: Database) -> None:
        self._database, self._dialect = database, database.dialect
        self._pooled = database.acquire_connection(TransactionMode.BACKGROUND)
        self._watch = database.get_watch(self._pooled)
        self._connection = sa.Connection(database.get_engine(), self._pooled)
        self._is_listening = False

    def start_listening(self, channel: str) -> bool:
        """Return false if the driver or a connection pooler cannot deliver notifications."""
        changes = self._dialect.listen_for_changes(self._watch.session, channel, self._watch)
        self._is_listening = changes is not None
        return self._is_listening

    def fileno(self) -> int:
        """Return the socket that becomes readable when a notification arrives."""
        return int(self._watch.session.connection.fileno())

    def consume_notifications(self) -> bool:
        """Return whether any notification has arrived since the last call. It does not block."""
        return self._dialect.consume_notifications(self._watch.session.connection)

    def run_transaction[T](self, operation: Callable[[SqlExecutor], T], mode: TransactionMode) -> T:
        dbapi_connection = self._pooled.dbapi_connection
        with self._watch:
            self._connection.begin()
            needs_commit = self._dialect.begin_transaction(dbapi_connection, mode)
        result = operation(self._database.create_executor(self._connection))
        with self._watch:
            self._connection.commit()
            if needs_commit:
                self._dialect.finish_commit(dbapi_connection)
        return result

    def close(self) -> None:
        """Return the connection to its pool, so that the next subscription need not connect."""
        if self._dialect.external_engine:  # Listening has changed its autocommit setting.
            self.invalidate_connection()
            return
        try:
            with self._watch:
                if self._is_listening:
                    self._dialect.stop_listening(self._watch.session.connection)
                self._connection.close()
        except Exception:
            self.invalidate_connection()

    def invalidate_connection(self) -> None:
        with contextlib.suppress(Exception):
            self._connection.invalidate()
            self._connection.close()
