"""Processes, directories and ports for servers, which run unprivileged and are cleaned up."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from tests.support.waiting import wait_until

HOST = "127.0.0.1"
SERVER_TIMEOUT_SECONDS = 90  # Several servers may start at once on a small, loaded machine.
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
NOBODY_ID = 65534  # PostgreSQL and PgBouncer refuse to run as root.

Command = Sequence[str | Path]

_allocated_ports: set[int] = set()


def find_free_port() -> int:
    # Below the ephemeral range, or a client could be assigned the port while its server is down.
    for port in random.SystemRandom().sample(range(12_000, 32_000), 200):
        if port not in _allocated_ports:
            with socket.socket() as probe, suppress(OSError):
                probe.bind((HOST, port))
                _allocated_ports.add(port)
                return port
    raise RuntimeError(f"Found no free port on {HOST}.")


def create_directory(path: Path) -> Path:
    """Create a directory that the server's user can write to."""
    path.mkdir(exist_ok=True)
    if IS_ROOT:
        os.chown(path, NOBODY_ID, NOBODY_ID)
    return path


@contextmanager
def create_temporary_directory(name: str) -> Iterator[Path]:
    directory = create_directory(Path(tempfile.mkdtemp(prefix=f"tq-{name}-")))
    try:
        with run_script_if_killed('sleep 1; rm -rf "$1"', directory):
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def run_command(
    command: Command, directory: Path, *, stdin: str = "", env: Mapping[str, str] = {}
) -> str:
    """Run a setup command as the server's user, and return its stdout and stderr."""
    result = subprocess.run(
        command,
        input=stdin,
        text=True,
        capture_output=True,
        **_build_subprocess_options(directory, env),
    )
    output = result.stdout + result.stderr
    if result.returncode:
        raise RuntimeError(f"{command[0]} exited with code {result.returncode}:\n{output}")
    return output


def wait_for_server(condition: Callable[[], object], description: str) -> None:
    wait_until(condition, description, timeout=SERVER_TIMEOUT_SECONDS, interval=0.05)


class Process:
    """A server running in the background, with its output in `server.log`."""

    def __init__(self, command: Command, directory: Path, env: Mapping[str, str] = {}) -> None:
        self.log_path = directory / "server.log"
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Isolate the server from Ctrl-C: teardown needs it to drop the databases.
                start_new_session=True,
                **_build_subprocess_options(directory, env),
            )
        self._exit_guard = ExitStack()
        self._exit_guard.enter_context(
            run_script_if_killed('kill -s KILL -- "-$1"', self._child.pid)
        )

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def stop(self, signal: int) -> None:
        self._child.send_signal(signal)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(SERVER_TIMEOUT_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self.is_running:
            # Each PostgreSQL backend leads its own process group, so walk the tree.
            parent = psutil.Process(self._child.pid)
            parent.suspend()  # It must not fork after the walk.
            process_tree = [*parent.children(recursive=True), parent]
            for process in process_tree:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._child.wait()
            wait_for_server(lambda: all(map(_is_dead, process_tree)), "the killed server to exit")
        self._exit_guard.close()


def _is_dead(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _build_subprocess_options(directory: Path, env: Mapping[str, str]) -> dict[str, Any]:
    # A minimal environment, so that an inherited PGDATA or MYSQL_HOME cannot select a real server.
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    options = {
        "cwd": directory,
        "env": {"PATH": path, "HOME": str(directory), "LC_ALL": "C", **env},
    }
    if IS_ROOT:
        options |= {"user": NOBODY_ID, "group": NOBODY_ID, "extra_groups": []}
    return options


@contextmanager
def run_script_if_killed(script: str, argument: object) -> Iterator[None]:
    """Run the shell `script` if this process is killed inside the block."""
    if os.name != "posix":
        yield
        return
    # The pipe closes when this process exits, which ends the `read`.
    command = ["/bin/sh", "-c", f"read -r _; {script}", "sh", str(argument)]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, **streams
    ) as shell:
        try:
            yield
        finally:
            shell.kill()
