"""Control of a PostgreSQL session from another thread, with psycopg, psycopg2 or pg8000."""

import struct
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
lazy import ctypes
lazy import socket

from taskqueue._database.dialects.dbapi import fetch_rows
from taskqueue._database.dialects.session import ABORT_TIMEOUT_SECONDS, ProbeFactory, Session
from taskqueue._database.dialects.types import DbapiConnection

_CANCEL_REQUEST_CODE = 80877102
_OWN_SESSIONS_SQL = (
    "FROM pg_stat_activity WHERE datname = current_database() AND usename = session_user "
    "AND pid <> pg_backend_pid()"
)


class PostgresSession(Session):
    def __init__(self, connection: DbapiConnection, descriptor: int | None) -> None:
        super().__init__(connection, descriptor)
        self._pid = _get_reported_pid(connection)
        self._cancel_with_libpq = _bind_libpq_cancel(connection)

    def cancel_statement(self, open_probe: ProbeFactory) -> bool:
        """Send the protocol's cancel request, which a pooler forwards to the right backend."""
        connection = self.connection
        if hasattr(connection, "cancel_safe"):
            connection.cancel_safe(timeout=ABORT_TIMEOUT_SECONDS)
        elif self._cancel_with_libpq:
            self._cancel_with_libpq()
        elif self.socket:  # pg8000 has no method for it.
            key = connection._backend_key_data
            with socket.socket(self.socket.family) as cancel_socket:
                cancel_socket.settimeout(ABORT_TIMEOUT_SECONDS)
                cancel_socket.connect(self.socket.peer_address)
                cancel_socket.sendall(struct.pack("!ii", 8 + len(key), _CANCEL_REQUEST_CODE) + key)
                cancel_socket.recv(1)  # The server disconnects when it has handled the request.
        return False  # The transaction stays open until the socket is shut down.

    def is_executing(self, probe: DbapiConnection) -> bool:
        # A pooler hides which backend serves this session, so any slow statement may be its own.
        condition = (
            f"pid = {self._pid}"
            if self._pid and is_direct(probe)
            else "query_start < clock_timestamp() - interval '0.2 s'"
        )
        sql = f"SELECT 1 {_OWN_SESSIONS_SQL} AND wait_event_type IS DISTINCT FROM 'Client'"
        return bool(fetch_rows(probe, f"{sql} AND {condition}"))

    def terminate_session(self, probe: DbapiConnection) -> None:
        if self._pid and is_direct(probe):
            # After a failover, the PID may be that of another client.
            fetch_rows(
                probe,
                f"SELECT pg_terminate_backend(pid) {_OWN_SESSIONS_SQL} AND pid = {self._pid} "
                "AND state_change < clock_timestamp() - interval '0.2 s' "
                "AND starts_with(state, 'idle in transaction')",
            )


def is_direct(connection: DbapiConnection) -> bool:
    """Whether there is no pooler, which would report a synthetic backend PID."""
    [(pid,)] = fetch_rows(connection, "SELECT pg_backend_pid()")
    return bool(pid == _get_reported_pid(connection))


def _bind_libpq_cancel(connection: DbapiConnection) -> Callable[[], object] | None:
    """psycopg2's `cancel` holds the GIL, so a silent server would freeze the whole process."""
    if not getattr(connection, "pgconn_ptr", None):
        return None
    try:
        libpq = ctypes.CDLL(sys.modules["psycopg2._psycopg"].__file__)
        libpq.PQgetCancel.restype = ctypes.c_void_p
    except AttributeError, KeyError, OSError:  # On Windows, the extension does not export libpq.
        return connection.cancel  # type: ignore[no-any-return]
    request = ctypes.c_void_p(libpq.PQgetCancel(ctypes.c_void_p(connection.pgconn_ptr)))
    error_buffer = ctypes.create_string_buffer(256)
    cancel = partial(libpq.PQcancel, request, error_buffer, len(error_buffer))
    weakref.finalize(cancel, libpq.PQfreeCancel, request)
    return cancel


def _get_reported_pid(connection: DbapiConnection) -> int | None:
    with suppress(Exception):  # The driver is unknown, or the connection is closed.
        if hasattr(connection, "info"):
            return int(connection.info.backend_pid)
        return int.from_bytes(connection._backend_key_data[:4])
    return None
