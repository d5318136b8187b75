"""Calling a handler in a context of its own, and capturing what it returns or raises."""

import contextvars
import decimal
import os
import traceback
from collections.abc import Callable
from typing import Any
lazy import asyncio

from taskqueue._attempt import Attempt, ResultOrError
from taskqueue._model.control_exceptions import TaskInterrupted
from taskqueue._model.errors import InvalidPayload, UnreadablePayload
from taskqueue._model.payload import MAX_BYTES, decode_payload
from taskqueue._store.store import current_attempt
from taskqueue._worker.runner.around_hooks import wait_if_awaitable
from taskqueue._worker.runner.run_plans import RunPlan
from taskqueue._worker.runner.thread_interrupt import receive_interrupt
lazy from taskqueue._worker.runner.event_loop import wait_until_done

_fork_depth = 0  # Forks between this process and its first ancestor. Faster than `os.getpid`.


class HandlerInvoker:
    """Each run sees the context variables that were set before it, but none of another run."""

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        # `decimal.getcontext().prec = 2` changes the variable's value in place.
        self._decimal_context = next(
            (value for value in self._context.values() if type(value) is decimal.Context), None
        )
        self._fork_depth = _fork_depth

    def create_context(self) -> contextvars.Context:
        context = self._context.copy()
        if self._decimal_context is not None:
            context.run(decimal.setcontext, self._decimal_context.copy())
        return context

    def invoke_blocking(
        self, attempt: Attempt, plan: RunPlan | Callable[[], None]
    ) -> ResultOrError:
        """`plan` may also be a function that calls hooks."""
        try:
            result = self.create_context().run(_call_blocking, attempt, plan)
        except BaseException as error:
            if isinstance(error, TaskInterrupted | KeyboardInterrupt):
                # Raised on entry to `__exit__`, it leaves a transaction open until that is freed.
                traceback.clear_frames(error.__traceback__)
            self._end_run(attempt, error)
            return None, error
        self._end_run(attempt, None)
        return result, None

    def start_async(self, attempt: Attempt, plan: RunPlan) -> asyncio.Task[ResultOrError]:
        """On the event loop, start the handler in a task of its own."""
        attempt.async_task = asyncio.create_task(
            self._call_async(attempt, plan), context=self.create_context()
        )
        return attempt.async_task

    async def wait_for_async(
        self, attempt: Attempt, handler_task: asyncio.Task[ResultOrError]
    ) -> ResultOrError:
        try:
            result, error = await wait_until_done(handler_task)
        except asyncio.CancelledError as cancellation:  # Before it began, or as it returned.
            result, error = None, cancellation
        self._end_run(attempt, error)
        return result, error

    async def _call_async(self, attempt: Attempt, plan: RunPlan) -> ResultOrError:
        current_attempt.set(attempt)
        attempt.is_async = True
        try:
            result, error = await _call_handler(attempt, plan), None
        except BaseException as raised:  # `sys.exit` in one handler must not end the loop for all.
            result, error = None, raised
        if _fork_depth != self._fork_depth:  # Before the child can run the loop's other tasks.
            _exit_forked_process(error)
        try:
            return result, error
        finally:
            del error  # Its traceback refers to this frame, a cycle that would keep the payload.

    def _end_run(self, attempt: Attempt, error: BaseException | None) -> None:
        if _fork_depth != self._fork_depth:
            _exit_forked_process(error)
        attempt.is_running = False
        attempt.running_task = attempt.async_task = None  # Breaks reference cycles.


def _call_handler(attempt: Attempt, plan: RunPlan) -> Any:
    task = attempt.task
    if task.payload_size > MAX_BYTES:
        raise UnreadablePayload(
            f"The payload is {task.payload_size:,} bytes, and the limit is 4 MiB."
        )
    if task.claim_error:
        raise InvalidPayload(task.claim_error)
    return plan.call_handler(decode_payload(task.payload))


def _call_blocking(attempt: Attempt, plan: RunPlan | Callable[[], None]) -> Any:
    current_attempt.set(attempt)
    try:
        result = _call_handler(attempt, plan) if type(plan) is RunPlan else plan()  # type: ignore[operator]
        return None if result is None else wait_if_awaitable(result)
    finally:
        receive_interrupt()


def _exit_forked_process(error: BaseException | None) -> None:
    """A handler forked and its child returned here. That child must not go on running tasks."""
    exit_status = error.code if isinstance(error, SystemExit) else error
    os._exit(exit_status if type(exit_status) is int else int(exit_status is not None))


def _increment_fork_depth() -> None:
    global _fork_depth
    _fork_depth += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_increment_fork_depth)
