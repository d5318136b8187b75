"""The blocking and async forms of `wait_for_task`."""

import contextlib
import threading
from collections.abc import Callable
lazy import asyncio

from taskqueue._model.errors import InvalidSetting, TaskContextError
from taskqueue._model.task import Task
from taskqueue._model.times import Duration, to_seconds
from taskqueue._store.read import is_possible_id
from taskqueue._store.store import Store, current_attempt
from taskqueue._waiting.poller import register_waiter
from taskqueue._waiting.waiter import Waiter, build_not_found_error

# A handler is never interrupted inside this library, so its wait checks for a stop request. On
# Windows, Ctrl-C also takes effect only between waits.
_STOP_CHECK_INTERVAL_SECONDS = 0.1


def wait_for_task(store: Store, task_id: int, timeout: Duration | None) -> Task:
    wakeup = threading.Event()
    waiter = _create_waiter(store, task_id, timeout, wakeup.set)
    with register_waiter(store, waiter, joins_thread=True):
        while remaining_seconds := waiter.get_remaining_seconds():
            _check_attempt_not_stopped(task_id)
            if wakeup.wait(min(remaining_seconds, _STOP_CHECK_INTERVAL_SECONDS)):
                wakeup.clear()
    return waiter.get_finished_task()


async def wait_for_task_async(store: Store, task_id: int, timeout: Duration | None) -> Task:
    loop, wakeup = asyncio.get_running_loop(), asyncio.Event()

    def wake_coroutine() -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(wakeup.set)

    waiter = _create_waiter(store, task_id, timeout, wake_coroutine)
    with register_waiter(store, waiter, joins_thread=False):
        while remaining_seconds := waiter.get_remaining_seconds():
            timer = loop.call_later(min(remaining_seconds, 86_400), wakeup.set)
            try:
                await wakeup.wait()
            finally:
                timer.cancel()
            wakeup.clear()
    return waiter.get_finished_task()


def _create_waiter(
    store: Store, task_id: int, timeout: Duration | None, wake: Callable[[], None]
) -> Waiter:
    seconds = None if timeout is None else to_seconds("timeout", timeout, InvalidSetting)
    if not is_possible_id(task_id):
        raise build_not_found_error(store.app, task_id)
    return Waiter(task_id, seconds, wake)


def _check_attempt_not_stopped(task_id: int) -> None:
    if (attempt := current_attempt.get()) is not None:
        try:
            attempt.check_not_stopped()
        except TaskContextError:
            raise TaskContextError(
                f"The current task timed out or was cancelled while it waited for task {task_id}."
            ) from None
