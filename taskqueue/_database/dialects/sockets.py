"""Access to a driver's socket from a thread that does not own the connection."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
lazy import socket

# The position of `tcpi_bytes_acked` and `tcpi_bytes_received` in Linux's `struct tcp_info`.
_BYTE_COUNTERS = slice(120, 136)


class SocketReference:
    """Refers to a socket without owning it. It never affects a later user of the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        with _duplicate_socket(descriptor) as duplicate:
            self._identity = _get_identity(duplicate)
            self.family = duplicate.family
            self.peer_address = duplicate.getpeername()

    def shut_down(self) -> None:
        """Make each blocked or later call on the socket fail."""
        with suppress(OSError), self._open_socket() as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    def read_byte_counters(self) -> bytes | None:
        """Return a value that changes while data is transferred, if the platform has one."""
        if sys.platform == "linux":
            with suppress(OSError), self._open_socket() as duplicate:
                tcp_info = duplicate.getsockopt(
                    socket.IPPROTO_TCP, socket.TCP_INFO, _BYTE_COUNTERS.stop
                )
                return tcp_info[_BYTE_COUNTERS]
        return None

    @contextmanager
    def _open_socket(self) -> Iterator[socket.socket]:
        with _duplicate_socket(self._descriptor) as duplicate:
            if _get_identity(duplicate) != self._identity:
                raise OSError(f"The driver has closed descriptor {self._descriptor}.")
            yield duplicate


@contextmanager
def _duplicate_socket(descriptor: int) -> Iterator[socket.socket]:
    duplicate_descriptor = socket.dup(descriptor)
    try:
        # Otherwise `socket.setdefaulttimeout` would switch the driver's socket to non-blocking.
        socket_type = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
        duplicate = socket.SocketType(type=socket_type, fileno=duplicate_descriptor)
    except OSError:
        socket.close(duplicate_descriptor)
        raise
    try:
        yield duplicate  # type: ignore[misc]
    finally:
        duplicate.close()


def _get_identity(duplicate: socket.socket) -> object:
    inode = os.fstat(duplicate.fileno()).st_ino if os.name == "posix" else None
    return inode, duplicate.getsockname()
