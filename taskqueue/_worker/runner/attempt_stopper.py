"""Stopping one attempt, for a timeout or a cancel, without affecting the runner's other tasks."""

import threading
import time
from concurrent.futures import Future
from functools import partial
from types import FrameType
from typing import Any
lazy import asyncio

from taskqueue._attempt import Attempt
from taskqueue._model.claimed_task import StopReason
from taskqueue._model.errors import DatabaseError
from taskqueue._worker.process_tree import kill_process_tree
from taskqueue._worker.runner import started_work
from taskqueue._worker.runner.thread_interrupt import (
    install_wake_signal_handler,
    try_interrupt,
    wake_thread,
)
from taskqueue._worker.shared_state import BLOCKED_SECONDS, STOP_TIMEOUT_SECONDS, SharedState

_RETRY_INTERVAL_SECONDS = 0.005
_END_CHECK_INTERVAL_SECONDS = 0.02
_WAKE_INTERVAL_SECONDS = 0.25


class AttemptStopper:
    """Acts on the stop requests in the shared state.

    A slot adds its attempt to `attempts` before the handler, and pops it afterwards. Whoever pops
    it first decides whether the attempt has ended by itself or is stopped.
    """

    def __init__(self, shared_state: SharedState, *, is_supervised: bool) -> None:
        self.attempts: dict[int, Attempt] = {}  # By `id(attempt)`.
        self.is_supervised = is_supervised
        self._state = shared_state
        self._stops: dict[int, Future[None]] = {}
        self._lock = threading.Lock()
        self._seen_request_count = 0
        started_work.install_wrappers()
        install_wake_signal_handler()

    def stop_requested_attempts(self) -> None:
        """Fence each such attempt, and interrupt it from a thread of its own, since that blocks."""
        request_count = self._state.runner.stop_request_count
        if request_count == self._seen_request_count:
            return
        self._seen_request_count = request_count
        for attempt in list(self.attempts.values()):
            slot, async_task = attempt.slot, attempt.async_task
            has_returned = not attempt.thread_id and async_task and async_task.done()
            if slot.stop_target != attempt.started_at or has_returned:
                continue
            with self._lock:
                if not self.attempts.pop(id(attempt), None):
                    continue
                attempt.stop_reason = StopReason(slot.stop_reason)
                stop = self._stops[id(attempt)] = Future()
            name = f"taskqueue-stop-{attempt.task.id}"
            threading.Thread(
                target=self._stop_attempt, args=(attempt, stop), name=name, daemon=True
            ).start()
            # `start` waits for the thread, so many stops can outlast `UNRESPONSIVE_SECONDS`.
            self._state.runner.last_heartbeat_at = time.monotonic()

    def report_handler_end(self, attempt: Attempt) -> Future[None]:
        """For an attempt that is gone from `attempts`. The future is done once it has stopped."""
        attempt.has_handler_ended = True
        with self._lock:
            return self._stops.pop(id(attempt))

    def _stop_attempt(self, attempt: Attempt, stop: Future[None]) -> None:
        try:
            self._interrupt_attempt(attempt)
            self._wait_for_handler(attempt)
            for pid in started_work.find_processes(attempt):  # Those started since the interrupt.
                kill_process_tree(pid)
            # Without a supervisor nothing could end a thread, and a library's may run for ever.
            while started_work.is_work_running(attempt, includes_threads=self.is_supervised):
                time.sleep(_END_CHECK_INTERVAL_SECONDS)
        finally:
            stop.set_result(None)

    def _wait_for_handler(self, attempt: Attempt) -> None:
        last_wake_at = time.monotonic()
        while not attempt.has_handler_ended:
            if async_task := attempt.async_task:  # It may block the event loop after its cancel.
                self._wait_for_event_loop(attempt, async_task.get_loop())
            elif attempt.thread_id and time.monotonic() > last_wake_at + _WAKE_INTERVAL_SECONDS:
                # The last signal may have arrived between the GIL's release and the system call.
                wake_thread(attempt.thread_id)
                last_wake_at = time.monotonic()
            time.sleep(_END_CHECK_INTERVAL_SECONDS)

    def _interrupt_attempt(self, attempt: Attempt) -> None:
        slot = attempt.slot
        # The interrupt comes first, or the handler would see its transaction end, and continue.
        is_interrupted = self._try_interrupt_and_kill(attempt)
        if not all([transaction.abort_transaction() for transaction in attempt.get_transactions()]):  # noqa: C419
            slot.blocking_target = attempt.started_at
        while not is_interrupted:
            time.sleep(_RETRY_INTERVAL_SECONDS)
            is_interrupted = self._try_interrupt_and_kill(attempt)
        if self._is_completion_left_open(attempt):
            slot.blocking_target = attempt.started_at

    def _try_interrupt_and_kill(self, attempt: Attempt) -> bool:
        # Listed before the interrupt, to exclude the processes that a `finally` block starts.
        # Killed after it, or the handler would see them end, and continue.
        pids = started_work.find_processes(attempt)
        is_interrupted = self._try_interrupt(attempt)
        for pid in pids:
            kill_process_tree(pid)
        return is_interrupted

    def _try_interrupt(self, attempt: Attempt) -> bool:
        """Return false if the handler is inside this library's code, and must be tried again."""
        async_task = attempt.async_task  # Read once: the event loop clears it when the run ends.
        if async_task and not async_task.done():
            self._cancel_async_task(attempt, async_task)
            return True
        attempt.slot.acknowledged_target = attempt.started_at
        return attempt.has_handler_ended or try_interrupt(
            attempt.thread_id, partial(_is_entry_frame, attempt)
        )

    def _cancel_async_task(self, attempt: Attempt, async_task: asyncio.Task[Any]) -> None:
        def cancel_task() -> None:
            async_task.cancel()
            attempt.slot.acknowledged_target = attempt.started_at

        async_task.get_loop().call_soon_threadsafe(cancel_task)
        self._wait_for_event_loop(attempt, async_task.get_loop())

    def _wait_for_event_loop(self, attempt: Attempt, loop: asyncio.AbstractEventLoop) -> None:
        """Wait for its queued callbacks. If it is blocked and other tasks need it, report that."""
        has_responded = threading.Event()
        loop.call_soon_threadsafe(has_responded.set)
        if not has_responded.wait(BLOCKED_SECONDS) and any(
            other.async_task for other in list(self.attempts.values())
        ):
            attempt.slot.blocking_target = attempt.started_at

    def _is_completion_left_open(self, attempt: Attempt) -> bool:
        """The transaction of `mark_completed` locks the task's row, and is not ours to abort."""
        if (completion := attempt.caller_completion) is None:
            return False
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while not attempt.has_handler_ended and time.monotonic() < deadline:
            time.sleep(_END_CHECK_INTERVAL_SECONDS)
        try:
            return not (attempt.has_handler_ended or completion.is_committed())
        except DatabaseError:
            return False


def _is_entry_frame(attempt: Attempt, frame: FrameType) -> bool:
    is_invoker = frame.f_globals["__name__"] == "taskqueue._worker.runner.invocation"
    return is_invoker and frame.f_locals.get("attempt") is attempt
