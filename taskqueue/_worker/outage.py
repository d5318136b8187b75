"""Retrying during a database outage, and reporting it once a minute for all threads together."""

import threading
import time
from collections.abc import Callable, Hashable

from taskqueue._logging import logger
from taskqueue._model.errors import DatabaseUnavailable

_REPORT_INTERVAL_SECONDS = 60.0


class OutageTracker:
    """`report` is called with the reason periodically during an outage, and with "" at its end."""

    def __init__(self, lease_seconds: float, report: Callable[[str], None] | None = None) -> None:
        # Well below recovery's grace period, so that a live worker renews its lease first.
        self.retry_interval = min(1.0, lease_seconds / 20)
        self._report = report or _log_outage
        self._failing_sources: set[Hashable] = set()
        self._next_report_at = 0.0
        self._lock = threading.Lock()
        self.reason = ""  # Empty unless there is an outage.

    def try_call[T, D](self, source: Hashable, operation: Callable[[], T], default: D) -> T | D:
        """Return `operation()`, or `default` if the database is unavailable."""
        try:
            result = operation()
        except DatabaseUnavailable as error:
            self.report_failure(source, str(error))
            return default
        self.report_recovery(source)
        return result

    def retry_until_available[T](self, operation: Callable[[], T]) -> T:
        source = threading.get_ident()
        try:
            while not (results := self.try_call(source, lambda: [operation()], None)):
                time.sleep(self.retry_interval)
            return results[0]
        finally:
            self.report_recovery(source)

    def report_failure(self, source: Hashable, reason: str) -> None:
        with self._lock:
            now = time.monotonic()
            if not self._failing_sources or now >= self._next_report_at:
                self._next_report_at = now + _REPORT_INTERVAL_SECONDS
                self.reason = reason
                self._report(reason)
            self._failing_sources.add(source)

    def report_recovery(self, source: Hashable) -> None:
        if source in self._failing_sources:
            with self._lock:
                self._failing_sources.discard(source)
                if not self._failing_sources:
                    self.reason = ""
                    self._report("")


def _log_outage(reason: str) -> None:
    if reason:
        logger.warning("Waiting for the database. %s", reason)
    else:
        logger.info("The database is back.")
