"""Replaces the ORM's broken connections between runs, and keeps the others open."""

import os
import threading
import time
from contextlib import suppress
from functools import cache, partial
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from taskqueue._database.dialects.dbapi import is_readable
from taskqueue._model.control_exceptions import TaskSuspended
from taskqueue._worker.runner.around_hooks import HandlerCall
from taskqueue.django import _test_database


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # Reading `django.db.connections` would cost more than the rest of a short task.
        self.connections: set[BaseDatabaseWrapper] = set()


_thread_state = _ThreadState()


class ConnectionCleanup:
    """The `RunWrapper` of a Django project's queue."""

    def __init__(self) -> None:
        # Those of the one thread on which `sync_to_async` runs the ORM calls of all async tasks.
        self._async_connections: set[BaseDatabaseWrapper] | None = None

    def wrap_blocking(self, call_handler: HandlerCall) -> HandlerCall:
        if _test_database.test_connections.get():
            return partial(_test_database.run_blocking_in_test, call_handler)
        return partial(_run_blocking, call_handler)

    def wrap_async(self, call_handler: HandlerCall) -> HandlerCall:
        if _test_database.test_connections.get():
            return partial(_test_database.run_async_in_test, call_handler)
        return partial(self._run_async, call_handler)

    async def _run_async(self, call_handler: HandlerCall, payload: dict[str, Any]) -> object:
        if self._async_connections is None or self._async_connections:
            # A working connection stays open, since another task may have a cursor on it.
            self._async_connections = await sync_to_async(_close_broken_connections)()
        return await call_handler(payload)


def select_orm_thread() -> None:
    """In this context, keep `sync_to_async` off the caller's thread, which waits for the tasks."""
    AsyncToSync.executors.current = None
    SyncToAsync.thread_sensitive_context.set(_get_thread_context(os.getpid()))


@cache
def _get_thread_context(pid: int) -> ThreadSensitiveContext:
    return ThreadSensitiveContext()


def _run_blocking(call_handler: HandlerCall, payload: dict[str, Any]) -> object:
    connections = _thread_state.connections
    if connections:
        _close_broken_connections()
    # A caller of `process_pending_tasks` may have a transaction open on another database.
    in_use = [each for each in connections if each.in_atomic_block] if connections else ()
    is_interrupted = False
    try:
        return call_handler(payload)
    except BaseException as error:
        is_interrupted = not isinstance(error, Exception | TaskSuspended)  # Possibly in mid-query.
        raise
    finally:
        for connection in connections.difference(in_use) if connections else ():
            if is_interrupted or _is_obsolete(connection):
                _close_connection(connection)


def _close_broken_connections() -> set[BaseDatabaseWrapper]:
    for connection in list(_thread_state.connections):
        if not connection.in_atomic_block and _is_broken(connection):
            _close_connection(connection)
    return _thread_state.connections


def _is_broken(connection: BaseDatabaseWrapper) -> bool:
    """This costs a round trip only after an error, or if the server has sent something."""
    if connection.connection is None:
        return True
    is_suspect = True
    with suppress(Exception):  # A closed connection has no descriptor.
        get_descriptor = getattr(getattr(connection.connection, "_sock", None), "fileno", None)
        get_descriptor = get_descriptor or getattr(connection.connection, "fileno", None)
        is_suspect = get_descriptor is not None and is_readable(get_descriptor())
    if not (is_suspect or connection.errors_occurred):
        return False
    connection.errors_occurred = False
    return not connection.is_usable()


def _is_obsolete(connection: BaseDatabaseWrapper) -> bool:
    """The default `CONN_MAX_AGE` of 0 is ignored, since it would reconnect for each task."""
    settings = connection.settings_dict
    return bool(
        not connection.autocommit  # The task has left a transaction open.
        or settings["OPTIONS"].get("pool")
        or (settings["CONN_MAX_AGE"] and time.monotonic() >= (connection.close_at or 0))
        or (connection.errors_occurred and _is_broken(connection))
    )


def _close_connection(connection: BaseDatabaseWrapper) -> None:
    _thread_state.connections.discard(connection)
    connection.in_atomic_block = False  # Otherwise Django would never reconnect.
    with suppress(Error):
        connection.close()


def _record_connection(connection: BaseDatabaseWrapper, **_: object) -> None:
    _thread_state.connections.add(connection)


connection_created.connect(_record_connection)
