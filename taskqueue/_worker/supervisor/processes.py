"""Processes and shared memory: all that differs between operating systems."""

import contextlib
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence

from taskqueue._worker.process_tree import kill_process_tree

STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGTERM", "SIGINT", "SIGQUIT", "SIGBREAK")
    if hasattr(signal, name)
]

# Kills its process group a second after its standard input closes, which happens when the
# supervisor dies. The child normally kills its own tree first, unless a C call holds the GIL.
_SHELL_WATCHDOG = "trap '' TERM INT QUIT HUP; read -r _; sleep 1; kill -s KILL 0"
# The same for a system without a shell. It needs several times the memory.
_PYTHON_WATCHDOG = (
    "import os, signal as s, time; "
    "s.pthread_sigmask(s.SIG_BLOCK, [s.SIGTERM, s.SIGINT, s.SIGQUIT, s.SIGHUP]); "
    "os.read(0, 1); time.sleep(1); os.kill(0, s.SIGKILL)"
)


class _StopHandler:
    def __init__(self, action: Callable[[], object]) -> None:
        self.was_called = False
        self._action = action

    def __call__(self, *_: object) -> None:
        self.was_called = True
        self._action()


def install_stop_handler(action: Callable[[], object]) -> Callable[[], None]:
    """Call `action` on a stop signal, even an ignored or blocked one.

    Returns a function that restores the previous handlers.
    """
    stop_handler = _StopHandler(action)
    previous_handlers = {number: signal.signal(number, stop_handler) for number in STOP_SIGNALS}
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    # An earlier action may have raised in a finalizer or a bare `except`, which discarded it.
    if any(
        isinstance(each, _StopHandler) and each.was_called for each in previous_handlers.values()
    ):
        stop_handler()

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    return restore_handlers


def create_shared_memory(size: int) -> tuple[mmap.mmap, int | str]:
    """Zeroed memory, and the handle by which a `ChildProcess` can open it."""
    if sys.platform == "win32":
        handle: int | str = f"taskqueue-{os.urandom(16).hex()}"
        return mmap.mmap(-1, size, tagname=handle), handle
    if hasattr(os, "memfd_create"):  # Needs no writable directory, which a container may lack.
        descriptor = os.memfd_create("taskqueue")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return mmap.mmap(descriptor, size), descriptor


def open_shared_memory(handle: int | str, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=handle)
    with open(handle, "r+b") as file:
        return mmap.mmap(file.fileno(), size)


def close_memory_handle(handle: int | str) -> None:
    if isinstance(handle, int):
        os.close(handle)


class ChildProcess:
    """A fresh interpreter in a process group of its own, which doesn't outlive this one."""

    def __init__(
        self, command: Sequence[str], memory: int | str, on_exit: Callable[[], None]
    ) -> None:
        self._watchdog: subprocess.Popen[bytes] | None = None
        pipe = subprocess.PIPE
        if sys.platform == "win32":
            group = subprocess.CREATE_NEW_PROCESS_GROUP
            self._process = subprocess.Popen(command, stdin=pipe, bufsize=0, creationflags=group)
        else:
            self._watchdog = _start_watchdog()
            self._process = subprocess.Popen(
                command,
                stdin=pipe,
                bufsize=0,
                process_group=self._watchdog.pid,
                pass_fds=[int(memory)],
            )
        self.pid = self._process.pid
        self.own_pids = {process.pid for process in (self._process, self._watchdog) if process}
        threading.Thread(
            target=self._wait_for_exit,
            args=(on_exit,),
            name=f"taskqueue-wait-{self.pid}",
            daemon=True,
        ).start()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def send_line(self, line: bytes = b"") -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # It has ended, or isn't reading.
            self._process.stdin.write(line + b"\n")

    def make_pipe_nonblocking(self) -> None:
        """From now on, discard a line if the pipe is full."""
        assert self._process.stdin
        with contextlib.suppress(OSError, AttributeError):
            os.set_blocking(self._process.stdin.fileno(), False)

    def kill_with_descendants(self) -> None:
        """Kill the child and every process that it started."""
        if self.exit_code is None:
            kill_process_tree(self._process.pid)
        if self._watchdog and sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)

    def close(self) -> None:
        """Clean up after the child has exited. Processes that its handlers started stay alive."""
        if self._watchdog:
            self._watchdog.kill()
            self._watchdog.wait()
        for process in (self._watchdog, self._process):
            if process and process.stdin:
                process.stdin.close()

    def _wait_for_exit(self, on_exit: Callable[[], None]) -> None:
        self._process.wait()
        on_exit()


def _start_watchdog() -> subprocess.Popen[bytes]:
    def start_process(*command: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)

    try:
        return start_process("/bin/sh", "-c", _SHELL_WATCHDOG)
    except OSError:
        return start_process(sys.executable, "-I", "-S", "-c", _PYTHON_WATCHDOG)


def reap_orphans(own_pids: set[int]) -> None:
    """As PID 1 of a container, we inherit every process whose parent has died."""
    if os.getpid() != 1 or not hasattr(os, "waitid"):
        return
    with contextlib.suppress(ChildProcessError):
        while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if exited.si_pid in own_pids:
                return
            os.waitpid(exited.si_pid, 0)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"
