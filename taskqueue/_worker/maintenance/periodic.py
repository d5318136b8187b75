"""A named thread that calls a function repeatedly."""

import threading
from collections.abc import Callable

from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.wakeup import WakeupEvent

# Does its work once, and returns the seconds until its next call.
PeriodicFunction = Callable[[], float]


class PeriodicThread:
    """Retries `function` during an outage. Any other error ends it, and goes to `on_error`."""

    def __init__(
        self,
        name: str,
        function: PeriodicFunction,
        outage: OutageTracker,
        on_error: Callable[[BaseException], None],
        *,
        first_delay: float = 0,
    ) -> None:
        self._function = function
        self._outage = outage
        self._on_error = on_error
        self._wakeup = WakeupEvent()
        self._is_stopping = False
        self._thread = threading.Thread(
            target=self._run_loop, args=(first_delay,), name=f"taskqueue-{name}", daemon=True
        )
        self._thread.start()

    def wake(self) -> None:
        """Make the next call now."""
        self._wakeup.set()

    def stop(self, timeout: float | None = None) -> None:
        self._is_stopping = True
        self._wakeup.set()
        self._thread.join(timeout)

    def _run_loop(self, delay: float) -> None:
        try:
            while True:
                self._wakeup.wait(delay)
                if self._is_stopping:
                    return
                delay = self._outage.try_call(self, self._function, self._outage.retry_interval)
        except BaseException as error:
            self._on_error(error)
