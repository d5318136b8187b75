"""One thread and one connection for all of a store's waiters, for as long as it has any.

Only this thread uses the database, so no lock or outage can extend a waiter's timeout.
"""

import contextlib
import contextvars
import copy
import math
import os
import selectors
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from functools import partial

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.subscription import Subscription
from taskqueue._logging import logger
from taskqueue._model.backoff import ExponentialBackoff
from taskqueue._model.errors import DatabaseError, DatabaseUnavailable, SchemaError
from taskqueue._model.task import Task
from taskqueue._store.read import to_task
from taskqueue._store.store import Store
from taskqueue._store.waiting import PolledTask, get_waiter_channel, mark_awaited, poll_tasks
from taskqueue._waiting.waiter import Waiter, build_not_found_error

_INITIAL_POLL_INTERVAL_SECONDS = 0.01
_MAX_POLL_INTERVAL_SECONDS = 0.5
# With notifications, a poll finds deletions, and changes by plain SQL or with `wakeups=off`.
_FALLBACK_POLL_INTERVAL_SECONDS = 1.0
_MAX_THROTTLE_SECONDS = 0.05
_RESUBSCRIBE_DELAY_SECONDS = 1.0
_JOIN_TIMEOUT_SECONDS = 0.1

# Guards `_pollers` and each poller's waiters. It is reentrant because the garbage collector may
# finalize an abandoned coroutine, which removes its waiter, on a thread that holds it.
_lock = threading.RLock()
_pollers: dict[Store, _Poller] = {}
_running_pollers: set[_Poller] = set()  # Also those that are stopping.
# In a forked child, the parent's pollers. The references keep their connections from finalization.
_inherited_pollers: list[_Poller] = []


@contextlib.contextmanager
def register_waiter(store: Store, waiter: Waiter, *, joins_thread: bool) -> Iterator[None]:
    """Poll for `waiter` in this context. With `joins_thread`, the last one waits for the thread."""
    poller = None
    try:
        with _lock:
            poller = _pollers[store] = _pollers.get(store) or _Poller(store)
            poller.add_waiter(waiter)
        yield
    finally:
        if poller:
            poller.remove_waiter(waiter)
            if joins_thread and poller.is_stopped:  # `os.fork` warns about any other thread.
                poller.thread.join(_JOIN_TIMEOUT_SECONDS)


class _Poller:
    """Construct it while holding `_lock`, and add a waiter before releasing that."""

    def __init__(self, store: Store) -> None:
        self.is_stopped = False
        self._store = store
        self._waiters: set[Waiter] = set()
        self._has_new_waiters = False
        self._subscription: Subscription | None = None
        self._subscribe_at = 0.0 if store.dialect.sends_notifications else math.inf
        self._backoff = ExponentialBackoff(
            _INITIAL_POLL_INTERVAL_SECONDS, _MAX_POLL_INTERVAL_SECONDS, factor=1.5, jitter=0.1
        )
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_reader.setblocking(False)
        self._wakeup_writer.setblocking(False)
        # An empty context, so that it never joins the transaction of a handler that waits.
        self.thread = threading.Thread(
            target=self._run_thread,
            name="taskqueue-wait-poller",
            daemon=True,
            context=contextvars.Context(),
        )
        self.thread.start()

    def add_waiter(self, waiter: Waiter) -> None:
        with _lock:
            self._waiters.add(waiter)
            if not self._has_new_waiters:
                self._wake_thread()
                self._has_new_waiters = True

    def remove_waiter(self, waiter: Waiter) -> None:
        with _lock:
            self._waiters.discard(waiter)
            if not self._waiters:
                self._stop_polling()

    def _stop_polling(self) -> None:
        with _lock:
            if _pollers.get(self._store) is self:
                del _pollers[self._store]
            if not self.is_stopped:
                self.is_stopped = True
                self._wake_thread()

    def _wake_thread(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._wakeup_writer.send(b"\0")

    def _run_thread(self) -> None:
        _running_pollers.add(self)
        try:
            while waiters := self._take_snapshot():
                started_at = time.monotonic()
                delay = self._poll_once(waiters)
                if not self.is_stopped:
                    # Bounds the poll rate, however often waiters or notifications arrive.
                    time.sleep(min(time.monotonic() - started_at, _MAX_THROTTLE_SECONDS))
                    self._wait_for_wakeup(delay)
        except Exception as error:
            self._stop_polling()
            self._fail_waiters(self._waiters.copy(), error)
        finally:
            self._stop_polling()
            self._wakeup_reader.close()
            self._wakeup_writer.close()
            if self._subscription:
                self._subscription.close()
            _running_pollers.discard(self)

    def _take_snapshot(self) -> list[Waiter]:
        with _lock:
            with contextlib.suppress(BlockingIOError):
                self._wakeup_reader.recv(4096)
            if self._has_new_waiters:
                self._has_new_waiters = False
                self._backoff.reset_delay()
            return [*self._waiters.copy()]

    def _poll_once(self, waiters: list[Waiter]) -> float:
        """Update `waiters`, and return the seconds until the next poll."""
        try:
            tasks = self._read_tasks({waiter.task_id for waiter in waiters})
        except DatabaseUnavailable as error:
            # Like any other call, a wait that begins during an outage fails.
            self._fail_waiters([waiter for waiter in waiters if not waiter.status], error)
            for waiter in waiters:
                waiter.outage_error = error
            return self._backoff.get_next_delay()
        for waiter in waiters:
            self._update_waiter(waiter, tasks.get(waiter.task_id))
        if self.is_stopped:
            return 0
        with self._handle_subscription_errors():
            if self._subscription:
                if self._mark_tasks(self._subscription, tasks):
                    return _FALLBACK_POLL_INTERVAL_SECONDS
            elif time.monotonic() >= self._subscribe_at and self._try_subscribe():
                return 0  # A task may have finished before the subscription.
        return self._backoff.get_next_delay()

    def _read_tasks(self, task_ids: set[int]) -> dict[int, PolledTask]:
        read_tasks = partial(poll_tasks, store=self._store, task_ids=task_ids)
        if self._subscription:
            with self._handle_subscription_errors():
                self._subscription.consume_notifications()  # This poll covers them.
                return self._subscription.run_transaction(read_tasks, TransactionMode.READ)
        return self._store.read(read_tasks)

    def _update_waiter(self, waiter: Waiter, task: PolledTask | None) -> None:
        waiter.outage_error = None
        if task is None:
            error = build_not_found_error(
                self._store.app, waiter.task_id, was_found=bool(waiter.status)
            )
            self._finish_waiter(waiter, error)
        elif task.row is not None:
            try:
                outcome: Task | Exception = to_task(task.row)
            except ValueError as decode_error:  # A result that plain SQL wrote is not JSON.
                outcome = decode_error
            self._finish_waiter(waiter, outcome)
        else:
            is_first_poll, waiter.status = waiter.status is None, task.status
            if is_first_poll:
                waiter.wake()

    def _fail_waiters(self, waiters: Iterable[Waiter], error: Exception) -> None:
        for waiter in waiters:
            own_error = copy.copy(error)  # Raising an exception modifies its traceback.
            own_error.__cause__ = error.__cause__
            self._finish_waiter(waiter, own_error.with_traceback(error.__traceback__))

    def _finish_waiter(self, waiter: Waiter, outcome: Task | Exception) -> None:
        waiter.outcome = outcome
        self.remove_waiter(waiter)
        waiter.wake()

    def _try_subscribe(self) -> bool:
        self._subscription = Subscription(self._store.database)
        if self._subscription.start_listening(get_waiter_channel(self._store)):
            return True
        self._subscription.close()
        self._subscription, self._subscribe_at = None, math.inf
        return False

    def _mark_tasks(self, subscription: Subscription, tasks: dict[int, PolledTask]) -> bool:
        """Return whether each unfinished task will now send a notification."""
        task_ids = [id for id, task in tasks.items() if task.row is None and not task.is_awaited]
        marked_count = sum(
            subscription.run_transaction(
                partial(mark_awaited, store=self._store, task_ids=batch), TransactionMode.WRITE
            )
            for batch in self._store.split_into_batches(task_ids)
        )
        return marked_count == len(task_ids)

    def _wait_for_wakeup(self, timeout: float) -> None:
        with selectors.DefaultSelector() as selector, self._handle_subscription_errors():
            selector.register(self._wakeup_reader, selectors.EVENT_READ)
            if self._subscription:
                if self._subscription.consume_notifications():  # They arrived during a query.
                    return
                selector.register(self._subscription, selectors.EVENT_READ)
            selector.select(timeout)

    @contextlib.contextmanager
    def _handle_subscription_errors(self) -> Iterator[None]:
        """Fall back to polling: during an outage, or for a role that may not update tasks."""
        try:
            with self._store.database.translate_errors():
                yield
        except (DatabaseError, SchemaError) as error:
            logger.debug("Waiting for tasks without notifications: %s", error)
            if self._subscription:
                self._subscription.invalidate_connection()
                self._subscription = None
            is_outage = isinstance(error, DatabaseUnavailable)
            delay = _RESUBSCRIBE_DELAY_SECONDS if is_outage else math.inf
            self._subscribe_at = time.monotonic() + delay


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _inherited_pollers.extend(_running_pollers)
    _running_pollers.clear()
    _pollers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
