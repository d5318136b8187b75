"""Standard streams that are closed, broken or unread, none of which may stop a worker."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Buffer, Callable
from queue import SimpleQueue  # Bound now, since the user's module may monkey-patch these.
from threading import Lock, Thread
from time import sleep
from typing import Any

_WRITE_TIMEOUT_SECONDS = 1.0
_MAX_BACKLOG_BYTES = 1 << 20
_RETRY_DELAY_SECONDS = 0.01


def open_closed_streams() -> None:
    """Open the null device as each closed stream, so that no other file takes its descriptor."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, os.O_RDWR)  # It takes the lowest free descriptor.
            os.set_inheritable(descriptor, True)
            mode = "w" if descriptor else "r"
            stream = open(descriptor, mode, errors="backslashreplace", closefd=False)  # noqa: SIM115
            _replace_stream(name, stream)


def guard_output_streams(may_block: Callable[[], object] = lambda: False) -> None:
    """Make writes to standard output and error wait for a reader only if `may_block()`.

    Call it before the user's module is imported, since log handlers keep their stream.
    """
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None or stream is not getattr(sys, f"__{name}__"):
            continue
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            stream.flush()
            output: Any = _GuardedOutput(stream, may_block)
            wrapper = io.TextIOWrapper(output, stream.encoding, stream.errors, write_through=True)
            setattr(wrapper, "mode", "w")  # noqa: B010  # As `open` does.
            _replace_stream(name, wrapper)


def _replace_stream(name: str, stream: object) -> None:
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)  # Keeps it open if the module replaces the other.


class _GuardedOutput(io.RawIOBase):
    """Writes through a thread, so that a caller can stop waiting for a pipe that is full.

    After one write has timed out, later ones are queued without waiting until the thread catches
    up. What exceeds `_MAX_BACKLOG_BYTES` is discarded, as is all output once the reader has gone.
    """

    def __init__(self, stream: io.TextIOWrapper, may_block: Callable[[], object]) -> None:
        self.name = stream.name
        self._stream = stream  # Its finalizer would close `_file`.
        self._file: Any = getattr(stream.buffer, "raw", stream.buffer)
        self._may_block = may_block
        self._pid = os.getpid()
        self._writes: SimpleQueue[tuple[bytes, Lock]] = SimpleQueue()
        self._backlog_bytes = 0  # Not 0 while stalled. Approximate, since no lock guards it.
        Thread(target=self._write_queued, name=f"taskqueue-output-{self.name}", daemon=True).start()

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def writable(self) -> bool:
        return True

    def write(self, buffer: Buffer, /) -> int:
        data = bytes(memoryview(buffer))
        # The thread does not exist in a forked process, and does not run during finalization.
        if self._may_block() or os.getpid() != self._pid:
            self._write_all(data)
        elif sys.is_finalizing():
            if not self._backlog_bytes:
                self._write_all(data)
        elif data and self._backlog_bytes < _MAX_BACKLOG_BYTES:
            is_written = Lock()
            is_written.acquire()
            self._writes.put((data, is_written))
            if self._backlog_bytes or not is_written.acquire(timeout=_WRITE_TIMEOUT_SECONDS):
                self._backlog_bytes += len(data)
                if not is_written.locked():  # The thread caught up before that assignment.
                    self._backlog_bytes = 0
        return len(data)

    def _write_queued(self) -> None:
        while True:
            data, is_written = self._writes.get()
            self._write_all(data)
            is_written.release()
            if self._writes.empty():
                self._backlog_bytes = 0

    def _write_all(self, data: bytes) -> None:
        remaining = memoryview(data)
        with contextlib.suppress(OSError, ValueError):
            while remaining:
                if (byte_count := self._file.write(remaining)) is None:  # It has O_NONBLOCK.
                    sleep(_RETRY_DELAY_SECONDS)
                remaining = remaining[byte_count:]
