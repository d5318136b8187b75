"""Ending a process in which the user's module has left a non-daemon thread running."""

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

THREAD_TIMEOUT_SECONDS = 1.0


def get_blocking_threads() -> set[threading.Thread]:
    """Return the other threads that the interpreter would wait for at exit."""
    threads = {thread for thread in threading.enumerate() if not thread.daemon}
    return threads - {threading.main_thread(), threading.current_thread()}


def run_and_exit(
    main: Callable[[], object],
    get_thread_timeout: Callable[[], float] = lambda: THREAD_TIMEOUT_SECONDS,
) -> NoReturn:
    """Call `main` and exit as Python does, but wait only a limited time for the user's threads."""
    try:
        main()
        sys.exit()
    except BaseException as error:
        if get_blocking_threads() and not _wait_for_threads(get_thread_timeout()):
            _exit_without_threads(error)
        raise


def _wait_for_threads(timeout: float) -> bool:
    """Return whether all non-daemon threads have ended."""
    for thread in get_blocking_threads():
        if thread.name.startswith("taskqueue-"):  # Such as the dashboard's, which runs a task.
            thread.join()
    # The first step of Python's exit, which also tells each `ThreadPoolExecutor` to finish.
    waiter = threading.Thread(target=vars(threading)["_shutdown"], daemon=True)
    waiter.start()
    waiter.join(timeout)
    return not waiter.is_alive()


def _exit_without_threads(error: BaseException) -> NoReturn:
    """Do the remaining steps of Python's exit, which has no way to skip a thread."""
    exit_code = 1
    try:
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif isinstance(error.code, int | None):
            exit_code = error.code or 0
        else:
            print(error.code, file=sys.stderr)
        atexit._run_exitfuncs()
        _flush_open_files()
    finally:
        os._exit(exit_code)


def _flush_open_files() -> None:
    gc.unfreeze()  # `get_objects` omits frozen objects.
    for value in gc.get_objects():
        # Compare types, since `isinstance` would resolve a framework's lazy proxies.
        if issubclass(type(value), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with contextlib.suppress(Exception):
                value.flush()
