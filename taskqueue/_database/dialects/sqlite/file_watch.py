"""Detects the commits of other connections by watching the WAL file."""

import os
import sys
import time
from collections.abc import Iterator
lazy import ctypes

from taskqueue._database.dialects.dbapi import is_readable
from taskqueue._database.dialects.session import Session
from taskqueue._model.backoff import ExponentialBackoff

# The interval between checks while the file is written continuously, or without inotify.
_POLL_INTERVAL_SECONDS = 0.015
_MIN_DELAY_SECONDS = 0.0005
_MAX_DELAY_SECONDS = 1.0
_IN_MODIFY = 2


def iterate_commits(session: Session, wal_path: str) -> Iterator[None]:
    """Yield immediately, and after other connections commit, until `session` is obsolete."""

    def read_data_version() -> object:
        return session.connection.execute("PRAGMA data_version").fetchall()

    read_data_version()  # A read creates the WAL file, which persists until this connection closes.
    last_version = None
    for _ in _watch_file(wal_path):
        if session.is_obsolete():
            return
        if (version := read_data_version()) != last_version:
            last_version = version
            yield


def _watch_file(path: str) -> Iterator[None]:
    """Yield immediately, and then shortly after each write to `path`."""
    descriptor = _open_inotify(path)
    try:
        # A commit becomes visible only after its fsync, which raises no inotify event. So each
        # write is followed by further checks at growing intervals.
        backoff = ExponentialBackoff(_MIN_DELAY_SECONDS, _MAX_DELAY_SECONDS)
        last_event_at = 0.0
        while True:
            yield
            if descriptor is None:
                time.sleep(_POLL_INTERVAL_SECONDS)
            elif is_readable(descriptor, backoff.get_next_delay()):
                delay = last_event_at + _POLL_INTERVAL_SECONDS - time.monotonic()
                time.sleep(max(delay, _MIN_DELAY_SECONDS))
                os.read(descriptor, 4096)
                backoff.reset_delay()
                last_event_at = time.monotonic()
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _open_inotify(path: str) -> int | None:
    """Return an inotify descriptor. It never opens `path`, so it cannot release SQLite's locks."""
    if sys.platform != "linux":
        return None
    libc = ctypes.CDLL(None)
    descriptor: int = libc.inotify_init1(os.O_CLOEXEC)
    if descriptor < 0:
        return None
    if libc.inotify_add_watch(descriptor, os.fsencode(path), _IN_MODIFY) < 0:
        os.close(descriptor)
        return None
    return descriptor
