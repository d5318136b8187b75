"""The threads that make a runner act on timeouts and cancellations."""

from collections.abc import Callable
from time import monotonic

from taskqueue._store.store import Store
from taskqueue._worker import stop_requests
from taskqueue._worker.maintenance.periodic import PeriodicThread
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.runner.attempt_stopper import AttemptStopper
from taskqueue._worker.shared_state import SharedState

_HEARTBEAT_SECONDS = 0.25
_TIMEOUT_CHECK_SECONDS = 0.1


class StopMonitor:
    """A supervisor requests the stops. If there is none, these threads also do that."""

    def __init__(
        self,
        store: Store,
        shared_state: SharedState,
        stopper: AttemptStopper,
        outage: OutageTracker,
        on_error: Callable[[BaseException], None],
        *,
        polls_database: bool,
    ) -> None:
        self._store = store
        self._state = shared_state
        self._stopper = stopper
        self._stop_reasons: stop_requests.StopReasons = {}
        self._threads = [PeriodicThread("stop-monitor", self._stop_attempts, outage, on_error)]
        if polls_database and not stopper.is_supervised:
            delay = stop_requests.POLL_INTERVAL_SECONDS
            self._threads.append(
                PeriodicThread(
                    "cancel-poll", self._poll_database, outage, on_error, first_delay=delay
                )
            )

    def wake(self) -> None:
        self._threads[0].wake()

    def stop(self) -> None:
        for thread in self._threads:
            thread.stop()

    def _stop_attempts(self) -> float:
        self._state.runner.last_heartbeat_at = monotonic()
        is_supervised = self._stopper.is_supervised
        if not is_supervised:
            stop_requests.request_due_stops(self._state, self._stop_reasons)
        self._stopper.stop_requested_attempts()
        return _HEARTBEAT_SECONDS if is_supervised else _TIMEOUT_CHECK_SECONDS

    def _poll_database(self) -> float:
        attempts = self._state.get_running_attempts()
        self._stop_reasons = stop_requests.read_stop_reasons(self._store, attempts)
        return stop_requests.POLL_INTERVAL_SECONDS
