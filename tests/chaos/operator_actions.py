"""The operator, who cancels, signals, pauses and prunes while the faults are injected."""

import random
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic

from taskqueue import DatabaseUnavailable, NotFound, TaskFilter, TaskQueue
from tests.chaos.config import PAUSED_TYPE, STARTUP_TIMEOUT_SECONDS
from tests.chaos.journal import Event
from tests.chaos.record import Operation, Record
from tests.support.waiting import wait_until

_CLEANUP_INTERVAL_SECONDS = 1
_PRUNE_AGE_SECONDS = 2
_DELAYED_TASKS = TaskFilter(status="pending", name="cancel_pending")


class Operator:
    """Each method that takes `stop_event` runs in a thread of its own."""

    def __init__(self, queue: TaskQueue, record: Record) -> None:
        self._queue = queue
        self._record = record
        self._requests: SimpleQueue[Event] = SimpleQueue()

    def handle_event(self, event: Event) -> None:
        if event.event_type in ("cancel request", "signal request"):
            self._requests.put(event)

    def serve_requests(self, stop_event: threading.Event) -> None:
        while not stop_event.is_set():
            with suppress(Empty, NotFound):  # The task of a repeated request may have been pruned.
                request = self._requests.get(timeout=0.1)
                task_id = request.subject_id
                if request.event_type == "cancel request":
                    self._run_operation(
                        "cancel", partial(self._queue.admin.cancel, task_id), task_id
                    )
                else:
                    send_signal = partial(self._queue.send_signal, task_id, "approval", "approved")
                    self._run_operation("signal", send_signal, task_id)

    def pause_periodically(self, stop_event: threading.Event) -> None:
        """Pause at least once, and return with the type resumed."""
        rng, admin = random.Random(self._record.config.seed), self._queue.admin
        while True:
            self._run_operation("pause", partial(admin.pause_type, PAUSED_TYPE))
            stop_event.wait(rng.uniform(0.5, 3))
            self._run_operation("resume", partial(admin.resume_type, PAUSED_TYPE))
            if stop_event.wait(rng.uniform(1, 10)):
                return

    def clean_up_periodically(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_CLEANUP_INTERVAL_SECONDS):
            _retry_while_unavailable(partial(self._queue.admin.cancel, _DELAYED_TASKS))
            self.prune_tasks(older_than=_PRUNE_AGE_SECONDS)

    def pause_schedules(self) -> None:
        schedules = self._queue.schedules
        _retry_while_unavailable(
            lambda: [schedules.pause(state.schedule.name) for state in schedules.all()]
        )

    def prune_tasks(self, older_than: float) -> None:
        _retry_while_unavailable(partial(self._queue.admin.prune, older_than=older_than))

    def _run_operation(
        self, name: str, action: Callable[[], object], task_id: int | None = None
    ) -> None:
        started_at = monotonic()
        _retry_while_unavailable(action)
        self._record.operations.append(Operation(name, started_at, monotonic(), task_id))


def _retry_while_unavailable(action: Callable[[], object]) -> None:
    def try_action() -> bool:
        with suppress(DatabaseUnavailable):
            action()
            return True
        return False

    wait_until(try_action, f"{action} to succeed", timeout=STARTUP_TIMEOUT_SECONDS, interval=0.1)
