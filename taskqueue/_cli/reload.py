"""`work --reload`: a process that watches the source files, and restarts the worker.

It imports none of the user's code, so an error in that code ends only the worker. It stops the
worker through a pipe, which also closes if this process is killed.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from importlib.util import cache_from_source, find_spec
from pathlib import Path

lazy import watchfiles

from taskqueue._cli.locator import QueueLocator
from taskqueue._cli.modules import find_source_directory
from taskqueue._logging import logger
from taskqueue._model.errors import MissingExtra
from taskqueue._worker.supervisor.processes import describe_exit, install_stop_handler

_WORKER_VARIABLE = "_TASKQUEUE_RELOADED_WORKER"
_POLL_MILLISECONDS = 200
_FINAL_EXIT_CODES = (0, 2)  # The worker has finished, or its options are invalid.


def connect_to_reloader() -> bool:
    """If a reloader started this process, follow its stop requests and return true."""
    if not os.environ.pop(_WORKER_VARIABLE, None):
        return False
    threading.Thread(target=_read_stop_requests, name="taskqueue-reloader", daemon=True).start()
    return True


def run_reloader(locator: QueueLocator) -> int:
    """Run this command line again after each change, until stopped. Return the exit code."""
    if find_spec("watchfiles") is None:
        raise MissingExtra.from_extra("reload", "--reload")
    worker: subprocess.Popen[bytes] | None = None
    is_stopping = False

    def stop_reloader() -> None:
        nonlocal is_stopping
        is_stopping = True
        _request_stop(worker)

    install_stop_handler(stop_reloader)
    changed_paths: set[Path] = set()
    needs_start = True  # Only after the watch has begun, so that no change is missed.
    for paths in _watch_source_files(_find_directories(locator)):
        changed_paths |= paths
        if paths and not (needs_start or is_stopping):
            logger.warning("%r has changed. Restarting the worker.", str(min(paths)))
            needs_start = True
            _request_stop(worker)
        if worker and (exit_code := worker.poll()) is not None:
            _close_pipe(worker)
            worker = None
            if is_stopping or (not needs_start and exit_code in _FINAL_EXIT_CODES):
                return exit_code
            if not needs_start:
                logger.warning("The worker %s. Waiting for a change.", describe_exit(exit_code))
        if worker is None and is_stopping:
            break
        if worker is None and needs_start:
            _remove_bytecode(changed_paths)
            changed_paths.clear()
            worker, needs_start = _start_worker(locator), False
            if is_stopping:  # The signal arrived during the start.
                _request_stop(worker)
    return 0


def _find_directories(locator: QueueLocator) -> set[Path]:
    """Return the working directory, and those of the module and of a script like `manage.py`."""
    directories = {Path(locator.working_directory)}
    if locator.source_directory:
        directories.add(Path(locator.source_directory))
    elif locator.module and (directory := find_source_directory(locator.module)):
        directories.add(directory)
    if (script := Path(sys.argv[0])).suffix == ".py" and script.stem != "__main__":
        directories.add(script.parent)
    return {directory.resolve() for directory in directories}


def _watch_source_files(directories: set[Path]) -> Iterator[set[Path]]:
    """Yield the changed Python files several times a second, even if there are none."""
    logging.getLogger("watchfiles").setLevel(logging.WARNING)  # It logs every database write.
    is_source_file = watchfiles.PythonFilter()
    # With a `watch_filter`, nothing would be yielded while other files keep changing.
    for changes in watchfiles.watch(
        *directories,
        watch_filter=None,
        debounce=_POLL_MILLISECONDS,
        rust_timeout=_POLL_MILLISECONDS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        yield {Path(path) for change, path in changes if is_source_file(change, path)}


def _remove_bytecode(source_paths: set[Path]) -> None:
    """Python reuses the bytecode of a file that kept its size and changed within one second."""
    for path in source_paths:
        with contextlib.suppress(OSError):
            os.remove(cache_from_source(path))


def _start_worker(locator: QueueLocator) -> subprocess.Popen[bytes]:
    # In its own process group, or it would count one Ctrl-C twice and skip the grace period.
    return subprocess.Popen(
        [sys.executable, *sys.orig_argv[1:]],
        cwd=locator.working_directory,
        env=os.environ | {_WORKER_VARIABLE: "1"},
        stdin=subprocess.PIPE,
        bufsize=0,
        process_group=None if sys.platform == "win32" else 0,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _request_stop(worker: subprocess.Popen[bytes] | None) -> None:
    if worker and worker.stdin:
        with contextlib.suppress(OSError, ValueError):  # It has exited.
            worker.stdin.write(b"\n")


def _close_pipe(worker: subprocess.Popen[bytes]) -> None:
    assert worker.stdin
    worker.stdin.close()


def _read_stop_requests() -> None:
    """Turn each byte of the pipe, and its end, into one SIGTERM."""
    is_open = True
    while is_open:
        is_open = bool(os.read(0, 1))
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGTERM)
        else:  # The main thread may be in a blocking call.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
