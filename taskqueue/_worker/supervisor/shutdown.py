"""When and why a supervisor ends."""

import math
from time import monotonic

from taskqueue._model.errors import DatabaseUnavailable, WorkerError
from taskqueue._worker.config import RunnerConfig, SupervisorConfig
from taskqueue._worker.wakeup import WakeupEvent

# Without `max_time`, how long `process` waits for the database before it begins to end.
_MAX_OUTAGE_SECONDS = 55.0
_EXIT_SECONDS = 1.0


class Shutdown:
    """The main thread calls `begin_if_due` and `check_progress`. Any thread may record."""

    def __init__(
        self, config: RunnerConfig, supervisor_config: SupervisorConfig, wakeup: WakeupEvent
    ) -> None:
        self.signal_count = 0
        self.errors: list[BaseException] = []
        self.has_begun = False  # No more tasks are claimed.
        self.has_timed_out = False  # Children are killed, and final writes are not awaited.
        self._lease_seconds = config.lease
        self._grace_seconds = supervisor_config.grace
        self._deadline = math.inf if config.max_time is None else monotonic() + config.max_time
        self._ends_in_outage = config.max_time is None and not supervisor_config.run_forever
        self._last_progress_at = self._last_available_at = monotonic()
        self._wakeup = wakeup

    @property
    def is_forced(self) -> bool:
        """Whether running tasks get only the grace period to finish."""
        return bool(self.signal_count or self.errors)

    def begin_if_due(self, is_work_done: bool) -> None:
        self.has_begun |= is_work_done or self.is_forced or monotonic() >= self._deadline

    def check_progress(self, outage_reason: str, *, is_busy: bool) -> None:
        """Time out about one lease after the last task, so that cron runs do not accumulate."""
        now = monotonic()
        if not outage_reason:
            self._last_available_at = now
        elif self._ends_in_outage and now - self._last_available_at > _MAX_OUTAGE_SECONDS:
            self.has_begun = True
        if is_busy or not self.has_begun or self.is_forced:
            self._last_progress_at = now
        waited_seconds = now - self._last_progress_at
        if outage_reason and waited_seconds > max(
            self._lease_seconds - _EXIT_SECONDS, _EXIT_SECONDS
        ):
            self._record_timeout(DatabaseUnavailable(outage_reason))
        elif waited_seconds > self._lease_seconds + self._grace_seconds + _EXIT_SECONDS:
            self._record_timeout(
                WorkerError(
                    f"The worker was still not ready to exit {waited_seconds:.0f} s after its last "
                    "task. Its module may block while it is imported, or another transaction may "
                    "have locked the queue's rows."
                )
            )

    def record_signal(self) -> None:
        self.signal_count += 1
        self._wakeup.set()

    def record_error(self, error: BaseException) -> None:
        self.errors.append(error)
        self._wakeup.set()

    def _record_timeout(self, error: BaseException) -> None:
        self.has_timed_out = True
        self.record_error(error)
