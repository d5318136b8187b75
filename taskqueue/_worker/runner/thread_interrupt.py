"""Raising `TaskInterrupted` in a handler's thread, and never inside this library's own code."""

import ctypes
import operator
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from itertools import starmap
from types import FrameType

from taskqueue._model.control_exceptions import TaskInterrupted

# These only pass a call on to a handler or hook, so an exception may propagate through them.
_CALLING_MODULES = (
    "taskqueue._handlers.",
    "taskqueue._worker.runner.around_hooks",
    "taskqueue._worker.runner.run_plans",
    "taskqueue._workflows.step_calls",
    "taskqueue.django._connection_cleanup",
    "taskqueue.django._handler",
    "taskqueue.django._test_database",
)
# It is ignored by default, so a handler that does nothing changes no other behavior.
_WAKE_SIGNAL = getattr(signal, "SIGURG", None)


def install_wake_signal_handler() -> None:
    """Let a signal end a blocking call such as `time.sleep`, which then raises the exception."""
    if _WAKE_SIGNAL is None or _get_os_handler(_WAKE_SIGNAL):
        return
    if threading.current_thread() is threading.main_thread():
        signal.signal(_WAKE_SIGNAL, lambda *_: None)
    else:  # `signal.signal` works only in the main thread. Any harmless C function will do.
        ctypes.pythonapi.PyOS_setsig(int(_WAKE_SIGNAL), ctypes.pythonapi.Py_IsInitialized)


def try_interrupt(thread_id: int, is_entry_frame: Callable[[FrameType], bool]) -> bool:
    """Interrupt the thread if only the user's code runs above its entry frame."""
    top_frame = sys._current_frames().get(thread_id)
    if top_frame is None or not _is_in_user_code(top_frame, is_entry_frame):
        return False
    # `next` runs these iterators without executing any bytecode, so it keeps the GIL, and the
    # thread cannot move between the comparison of its frame and the call.
    frames = map(operator.methodcaller("get", thread_id), starmap(sys._current_frames, [()]))
    matching_frames = filter(partial(operator.is_, top_frame), frames)
    arguments = ctypes.c_ulong(thread_id), ctypes.py_object(TaskInterrupted)
    calls = starmap(ctypes.pythonapi.PyThreadState_SetAsyncExc, [arguments])
    if not next(zip(matching_frames, calls, strict=False), None):
        return False
    wake_thread(thread_id)
    return True


def wake_thread(thread_id: int) -> None:
    """End a live thread's blocking call. This has no effect on a call that begins just after it."""
    if _WAKE_SIGNAL is not None:
        signal.pthread_kill(thread_id, _WAKE_SIGNAL)


def receive_interrupt() -> None:
    """Raise an interrupt that is still pending, as CPython does on entering any function."""


def _get_os_handler(signal_number: int) -> int | None:
    get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
        ("PyOS_getsig", ctypes.pythonapi)
    )
    address: int | None = get_handler(signal_number)
    return address


def _is_in_user_code(top_frame: FrameType, is_entry_frame: Callable[[FrameType], bool]) -> bool:
    frame: FrameType | None = top_frame
    while frame is not None:
        module_name = str(frame.f_globals.get("__name__"))
        if module_name.startswith("taskqueue.") and not module_name.startswith("taskqueue.plugins"):
            if frame is top_frame:
                return False
            is_run_step = frame.f_code.co_qualname == "RunningTask.run_step"
            if not (is_run_step or module_name.startswith(_CALLING_MODULES)):
                return is_entry_frame(frame)
        frame = frame.f_back
    return False
