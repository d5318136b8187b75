"""WSGI middleware that runs the queue after a site's ordinary requests."""

import threading
from collections.abc import Iterable
from time import monotonic
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wsgi import ClosingIterator

from taskqueue._logging import logger
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.times import Duration
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.web._trigger import DEFAULT_MAX_SECONDS, Trigger, parse_positive_seconds

_THROTTLE_KEY = "lazy trigger"


class LazyTrigger:
    """WSGI middleware that fires schedules and runs tasks after a response has been sent.

    It runs on its own thread, at most once per `every` seconds across all processes, and claims no
    task after `max_time` seconds. Errors are logged to the `taskqueue` logger. Raises
    `InvalidSetting` for an invalid argument.
    """

    def __init__(
        self,
        app: WSGIApplication,
        queue: TaskQueue,
        *,
        every: Duration = 60,
        max_time: Duration = DEFAULT_MAX_SECONDS,
    ) -> None:
        if not callable(app):
            raise InvalidSetting("LazyTrigger takes the WSGI application first, then the queue.")
        self._app = app
        self._queue = queue
        self._trigger = Trigger(queue, max_time)
        self._interval_seconds = parse_positive_seconds("every", every)
        self._next_check_at = monotonic()
        self._start_lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        response = self._app(environ, start_response)
        # Most responses are not wrapped, so that the server can still use sendfile.
        return ClosingIterator(response, self._start_thread) if self._is_check_due() else response

    def _is_check_due(self) -> bool:
        return monotonic() >= self._next_check_at and not (self._thread and self._thread.is_alive())

    def _start_thread(self) -> None:
        """Start the run without blocking the server's thread, which the next request may need."""
        with self._start_lock:
            if not self._is_check_due():
                return
            self._next_check_at = monotonic() + self._interval_seconds
            # Not a daemon thread, so that the run can finish during server shutdown.
            self._thread = threading.Thread(
                target=self._run_if_due, name="taskqueue-lazy-trigger", daemon=False
            )
            try:
                self._thread.start()
            except RuntimeError as error:
                logger.error("The lazy trigger could not start its thread: %s", error)

    def _run_if_due(self) -> None:
        try:
            runtime = get_runtime(self._queue)
            if wait_seconds := runtime.acquire_throttle(_THROTTLE_KEY, self._interval_seconds):
                self._next_check_at = monotonic() + wait_seconds
            else:
                self._trigger.run()
        except Exception:
            logger.exception("The lazy trigger could not run.")
