"""The event loop on which async handlers run: one for each process, in a thread of its own.

It keeps running between tasks, since clients and pools that a module shares are bound to it.
"""

import asyncio
import atexit
import os
import threading
import types
from collections.abc import Awaitable, Coroutine, Generator
from contextlib import suppress
from typing import Any

from taskqueue._attempt import Attempt, ResultOrError
from taskqueue._store.store import current_attempt
from taskqueue._worker import monkey_patching
lazy from taskqueue._worker.runner.uvloop_loop import UvloopLoop

_SHUTDOWN_TIMEOUT_SECONDS = 5


class EventLoop:
    def __init__(self, thread_name: str) -> None:
        self._runner = asyncio.Runner(loop_factory=_create_loop)
        self._loop = self._runner.get_loop()
        self._is_closing = False
        self.thread = threading.Thread(target=self._run_forever, name=thread_name, daemon=True)
        self.thread.start()

    def run_awaitable(self, awaitable: Awaitable[Any]) -> Any:
        """Await it in a copy of this thread's context, and return or raise what it does."""
        future = asyncio.run_coroutine_threadsafe(_capture_result(awaitable), self._loop)
        try:
            result, error = future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise
        if error is not None:
            raise error
        return result

    def start_coroutine(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """From any thread, start a coroutine that awaits only `wait_until_done`.

        It gets no `asyncio.Task`, or a handler that awaits or cancels `asyncio.all_tasks()` would
        find the coroutine that is waiting for it.
        """
        self._loop.call_soon_threadsafe(_resume_coroutine, coroutine)

    def close(self) -> None:
        """Cancel the tasks that handlers left running, and give them time to clean up."""
        self._is_closing = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self.thread.join(_SHUTDOWN_TIMEOUT_SECONDS)

    def _run_forever(self) -> None:
        with self._runner:
            while True:
                # asyncio lets these out of the loop when a handler's own subtask raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_forever()
                if self._is_closing:
                    return


def _create_loop() -> asyncio.AbstractEventLoop:
    is_disabled = os.environ.get("TASKQUEUE_NO_UVLOOP")
    if not (is_disabled or monkey_patching.has_green_threads()):  # It would block every greenlet.
        with suppress(ImportError):
            return UvloopLoop()
    return asyncio.new_event_loop()


class _ProcessLoops:
    """The process's loop, and one more for each level at which a handler blocks the last."""

    def __init__(self) -> None:
        self.loops: list[EventLoop] = []
        self.lock = threading.Lock()


_loops_by_pid: dict[int, _ProcessLoops] = {}  # A forked child must not close its parent's loops.


def get_event_loop(caller: threading.Thread) -> EventLoop:
    """Return a loop that the thread `caller` can wait for."""
    process = _loops_by_pid.get(os.getpid()) or _loops_by_pid.setdefault(
        os.getpid(), _ProcessLoops()
    )
    with process.lock:
        threads = [loop.thread for loop in process.loops]
        # A call from a loop's own thread, as from an async handler, would wait for itself.
        index = threads.index(caller) + 1 if caller in threads else 0
        if index == len(process.loops):
            process.loops.append(EventLoop(f"taskqueue-loop-{index}"))
        return process.loops[index]


def run_awaitable(awaitable: Awaitable[Any]) -> Any:
    return get_event_loop(threading.current_thread()).run_awaitable(awaitable)


@atexit.register
def _close_loops() -> None:
    for loop in _loops_by_pid.pop(os.getpid(), _ProcessLoops()).loops:
        loop.close()


@types.coroutine
def wait_until_done[T](future: asyncio.Future[T]) -> Generator[asyncio.Future[T], None, T]:
    yield future
    return future.result()


def _resume_coroutine(coroutine: Coroutine[Any, Any, None]) -> None:
    try:
        future = coroutine.send(None)
    except StopIteration:
        return
    future.add_done_callback(lambda _: _resume_coroutine(coroutine))


async def _capture_result(awaitable: Awaitable[Any]) -> ResultOrError:
    """Keep `sys.exit` in one handler from ending the loop for all."""
    if isinstance(attempt := current_attempt.get(), Attempt):
        attempt.async_task = asyncio.current_task()  # What a stop of the attempt cancels.
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error
