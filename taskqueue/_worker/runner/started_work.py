"""The processes, threads and executor jobs that an attempt starts, which must stop with it.

Python does not record who started these, so their constructors are wrapped. The wrappers change
no behavior, and outside a handler they do nothing.
"""

import contextlib
import functools
import os
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

lazy import psutil

from taskqueue._attempt import Attempt
from taskqueue._store.store import current_attempt

# `psutil` gives a process's creation time only to within about a second.
_CREATION_TIME_TOLERANCE_SECONDS = 2.0

_attributed_pids: deque[int] = deque(maxlen=1000)  # The latest processes that a wrapper has seen.


class StartedWork:
    def __init__(self) -> None:
        self.start_times: dict[int, float] = {}  # By pid.
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self.futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()


@functools.cache
def install_wrappers() -> None:
    _wrap_method(subprocess.Popen, "__init__", _record_process)
    _wrap_method(BaseProcess, "start", _record_process)
    _wrap_method(threading.Thread, "start", _record_thread)
    _wrap_method(Future, "__init__", _record_future)


def record_pid(pid: int) -> None:
    """Attribute a new process to the current attempt, if there is one."""
    if work := _get_current_work():
        _attributed_pids.append(pid)
        if not _is_called_by_executor():
            work.start_times[pid] = time.time()


def find_processes(attempt: Attempt) -> list[int]:
    """Return the pids of the processes that the attempt has started so far."""
    pids = list(_find_unattributed_children(attempt))
    start_times = attempt.started_work.start_times.copy() if attempt.started_work else {}
    for pid, started_at in start_times.items():
        with contextlib.suppress(psutil.Error):
            # A later process may have the pid of one that has exited.
            if psutil.Process(pid).create_time() < started_at + _CREATION_TIME_TOLERANCE_SECONDS:
                pids.append(pid)
    return pids


def is_work_running(attempt: Attempt, *, includes_threads: bool) -> bool:
    """Cancel the attempt's queued executor jobs, and return whether anything is still running."""
    if (work := attempt.started_work) is None:
        return False
    running_futures = [future for future in work.futures.copy() if not future.cancel()]
    return any(not future.done() for future in running_futures) or (
        includes_threads and any(thread.is_alive() for thread in work.threads.copy())
    )


def _wrap_method(owner: type, name: str, record: Callable[[StartedWork, Any], None]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def call_and_record(self: object, /, *arguments: Any, **keywords: Any) -> None:
        method(self, *arguments, **keywords)
        if work := _get_current_work():
            record(work, self)

    setattr(owner, name, call_and_record)


def _get_current_work() -> StartedWork | None:
    if not isinstance(attempt := current_attempt.get(), Attempt):
        return None
    attempt = attempt.parent or attempt
    work = attempt.started_work = attempt.started_work or StartedWork()
    return work


def _record_process(_: StartedWork, process: subprocess.Popen[Any] | BaseProcess) -> None:
    if process.pid:
        record_pid(process.pid)


def _record_thread(work: StartedWork, thread: threading.Thread) -> None:
    if not (thread.name.startswith("taskqueue-") or _is_called_by_executor()):
        work.threads.add(thread)


def _record_future(work: StartedWork, future: Future[Any]) -> None:
    if _is_called_by_executor():
        work.futures.add(future)


def _is_called_by_executor() -> bool:
    """An executor's workers may serve other tasks too, so only its jobs belong to the attempt."""
    frame = sys._getframe()
    while caller := frame.f_back:
        frame = caller
        is_submit = frame.f_code.co_name == "submit"
        if is_submit and frame.f_globals.get("__name__", "").startswith("concurrent.futures."):
            return True
    return False


def _find_unattributed_children(attempt: Attempt) -> Iterator[int]:
    """On Linux, yield what the attempt's thread has started by `os.system`, `os.fork` or C code."""
    threads = [thread for thread in threading.enumerate() if thread.ident == attempt.thread_id]
    if sys.platform != "linux" or not threads:
        return
    ticks_per_second = os.sysconf("SC_CLK_TCK")
    attempt_age = time.monotonic() - attempt.started_at
    first_tick = int((time.clock_gettime(time.CLOCK_BOOTTIME) - attempt_age) * ticks_per_second)
    with contextlib.suppress(OSError):  # A process has exited, or /proc is not mounted.
        for pid in Path(f"/proc/self/task/{threads[0].native_id}/children").read_text().split():
            start_tick = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
            # The fork server and the resource tracker of `multiprocessing` serve every task.
            is_shared = b"multiprocessing." in Path(f"/proc/{pid}/cmdline").read_bytes()
            if start_tick >= first_tick and not is_shared and int(pid) not in _attributed_pids:
                yield int(pid)
