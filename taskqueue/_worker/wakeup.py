"""Waking a thread, also from a signal handler."""

import contextlib
import queue

_MAX_WAIT_SECONDS = 3600.0


class WakeupEvent:
    """Wakes one waiting thread, and clears itself.

    `threading.Event.set` takes a lock, so it can deadlock in a signal handler. This one cannot.
    """

    def __init__(self) -> None:
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        if self._wakeups.empty():
            self._wakeups.put(None)

    def wait(self, timeout: float) -> bool:
        """Return whether the event was set within `timeout` seconds."""
        with contextlib.suppress(queue.Empty):
            self._wakeups.get(timeout=min(max(timeout, 0), _MAX_WAIT_SECONDS))
            return True
        return False
