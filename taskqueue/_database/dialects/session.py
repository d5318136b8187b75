"""Control of a connection's database session, from a thread that does not own the connection."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from taskqueue._database.dialects.sockets import SocketReference
from taskqueue._database.dialects.types import DbapiConnection

ABORT_TIMEOUT_SECONDS = 1.0

# Opens a separate, short-lived connection to the same database.
ProbeFactory = Callable[[], AbstractContextManager[DbapiConnection]]


class Session:
    """The generic implementation. The connection's owner creates it, while no call is active."""

    def __init__(self, connection: DbapiConnection, descriptor: int | None = None) -> None:
        self.connection = connection
        self.socket: SocketReference | None = None
        if descriptor is not None:
            with suppress(OSError):  # The connection is already broken.
                self.socket = SocketReference(descriptor)

    def read_session_id(self) -> None:
        """Look up the session on the server. The owner calls this once for each connection."""

    def is_obsolete(self) -> bool:
        """Whether the connection reaches a database that has been deleted or replaced."""
        return False

    def enable_abort(self) -> None:
        """Prepare for `abort_transaction`. The owner calls this before each transaction."""

    def disable_abort(self) -> None:
        """Undo `enable_abort`. The owner calls this before the pool takes or closes it."""

    def abort_transaction(self, open_probe: ProbeFactory) -> bool:
        """See `Database.abort_connection`."""
        is_cancelled = threading.Event()

        def cancel_and_report() -> None:
            if self.cancel_statement(open_probe):
                is_cancelled.set()

        # Cancel first, because a pooler ignores the cancellation of a client that has left.
        start_thread("abort", cancel_and_report).join(ABORT_TIMEOUT_SECONDS)
        if self.socket:
            self.socket.shut_down()
        return self.socket is not None or is_cancelled.is_set()

    def cancel_statement(self, open_probe: ProbeFactory) -> bool:
        """End the running statement, during which a server does not notice a closed socket."""
        return False

    def is_executing(self, probe: DbapiConnection) -> bool:
        """Whether the server may be executing a statement of this session, or waiting in one."""
        return True

    def terminate_session(self, probe: DbapiConnection) -> None:
        """Release the locks of a session whose client has disconnected unnoticed."""


def start_thread(name: str, function: Callable[[], object]) -> threading.Thread:
    """Call `function` in a daemon thread, which cannot delay exit. Its errors are discarded."""

    def call_function() -> None:
        with suppress(Exception):
            function()

    thread = threading.Thread(target=call_function, name=f"taskqueue-{name}", daemon=True)
    thread.start()
    return thread
