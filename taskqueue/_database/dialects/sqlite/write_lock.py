"""Sharing SQLite's single write lock between writers."""

import sqlite3
import time

from taskqueue._database.dialects.sqlite.error_codes import classify_error
from taskqueue._database.dialects.types import (
    DbapiConnection,
    ErrorCategory,
)
from taskqueue._model.backoff import ExponentialBackoff

# A background writer leaves the write lock free for this fraction of the time that it held it.
_WRITE_LOCK_YIELD_RATIO = 0.1
_MIN_YIELD_SECONDS = 0.002
_MAX_YIELD_SECONDS = 0.12  # SQLite's busy handler retries every 0.1 s.

# The delays between attempts to acquire the write lock.
_INITIAL_LOCK_DELAY_SECONDS = 0.0005
_MAX_FOREGROUND_LOCK_DELAY_SECONDS = 0.001
_MAX_BACKGROUND_LOCK_DELAY_SECONDS = 0.05


class Connection(sqlite3.Connection):
    """A connection of an internal Engine."""

    has_busy_handler = True


class WriterThrottle:
    """Delays background writers, so that those of other processes can take the write lock."""

    def __init__(self) -> None:
        self._locked_at: dict[int, float] = {}  # By `id(connection)`.
        self._yield_until = 0.0

    def yield_to_other_writers(self) -> None:
        if (delay := self._yield_until - time.monotonic()) >= _MIN_YIELD_SECONDS:
            time.sleep(delay)

    def record_acquisition(self, connection: DbapiConnection) -> None:
        self._locked_at[id(connection)] = time.monotonic()

    def record_release(self, connection: DbapiConnection) -> None:
        if (locked_at := self._locked_at.pop(id(connection), None)) is not None:
            now = time.monotonic()
            yield_seconds = (
                max(self._yield_until - locked_at, 0) + (now - locked_at) * _WRITE_LOCK_YIELD_RATIO
            )
            self._yield_until = now + min(yield_seconds, _MAX_YIELD_SECONDS)


def acquire_write_lock(
    connection: Connection, timeout_seconds: float, *, is_background: bool
) -> None:
    """Poll for the lock. SQLite's busy handler backs off so far that a writer can starve."""
    deadline = time.monotonic() + timeout_seconds
    backoff = None  # Created only on contention.
    if connection.has_busy_handler:
        connection.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                connection.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                is_busy = classify_error(error) is ErrorCategory.CONFLICT
                if not is_busy or time.monotonic() > deadline:
                    raise
            backoff = backoff or _create_lock_backoff(is_background=is_background)
            time.sleep(backoff.get_next_delay())
    finally:
        if connection.has_busy_handler:
            connection.execute(f"PRAGMA busy_timeout = {timeout_seconds * 1000:.0f}")


def _create_lock_backoff(*, is_background: bool) -> ExponentialBackoff:
    max_seconds = (
        _MAX_BACKGROUND_LOCK_DELAY_SECONDS if is_background else _MAX_FOREGROUND_LOCK_DELAY_SECONDS
    )
    return ExponentialBackoff(_INITIAL_LOCK_DELAY_SECONDS, max_seconds, factor=3, jitter=0.5)
