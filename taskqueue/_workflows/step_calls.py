"""Calling a step's function in a scope of its own. `TaskInterrupted` may pass through here."""

import inspect
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import Any
lazy import asyncio

from taskqueue._model.control_exceptions import TaskSuspended
from taskqueue._model.errors import TaskContextError
from taskqueue._model.text import format_value
from taskqueue._store.store import current_attempt
from taskqueue._store.workflows.steps import StepKind
from taskqueue._workflows.step_runner import StepRunner, decode_result

_SETTLE_ITERATION_COUNT = 10
_BUSY_CHECK_SECONDS = 0.005
_MAX_THREAD_COUNT = 2000


def bind_function(name: object, function: object, /, *args: Any, **kwargs: Any) -> partial[Any]:
    if callable(function):
        return partial(function, *args, **kwargs)
    if inspect.iscoroutine(function):
        function.close()  # Avoids a second report, "coroutine was never awaited".
    raise TaskContextError(
        f"Step {format_value(name)} got a value of type {type(function).__name__} as its function. "
        'Pass a name, the function and its arguments, as in run_step("charge", charge_card, card).'
    )


def _require_await[T](
    runner: StepRunner, name: str, call: Callable[[], Coroutine[Any, Any, T]]
) -> Coroutine[Any, Any, T]:
    """Fail the attempt if the coroutine never starts, since the handler would skip the step."""

    async def start_step() -> T:
        runner.unawaited_names.remove(name)
        return await call()

    runner.unawaited_names.append(name)
    return start_step()


def run_step(runner: StepRunner, name: str, call: partial[Any]) -> Any:
    runner.check_blocking_call("run_step")
    if _is_async(call.func):
        raise TaskContextError(
            f"The function of step {name!r} is async. Await run_step_async in an async handler."
        )
    runner.register_name(name)
    return _call_blocking(runner, name, call)


def run_step_async(runner: StepRunner, name: str, call: partial[Any]) -> Coroutine[Any, Any, Any]:
    return _require_await(runner, name, partial(_run_step_async, runner, name, call))


def wait_async[T](runner: StepRunner, name: str, wait: Callable[[], T]) -> Coroutine[Any, Any, T]:
    return _require_await(runner, name, partial(_wait_async, runner, name, wait))


async def _run_step_async(runner: StepRunner, name: str, call: partial[Any]) -> Any:
    runner.register_name(name)
    runner.running_step_count += 1
    try:
        if not _is_async(call.func):
            return await _run_in_thread(
                runner.wrap_thread_call(partial(_call_blocking, runner, name, call))
            )
        if stored := await _run_in_thread(partial(runner.find_checkpoint, name, StepKind.STEP)):
            return decode_result(stored)
        with runner.open_scope(is_async=True) as scope, current_attempt.set(scope):
            result = await call()
            return await _run_in_thread(partial(runner.commit_step, scope, name, result))
    finally:
        runner.running_step_count -= 1


async def _wait_async[T](runner: StepRunner, name: str, wait: Callable[[], T]) -> T:
    """Call one of the runner's `wait_` methods. If it suspends, let running steps finish first."""
    runner.register_name(name)
    runner.running_step_count += 1
    try:
        try:
            return await _run_in_thread(wait)
        finally:
            runner.running_step_count -= 1
    except TaskSuspended:
        # A coroutine whose step has just ended needs a few iterations to begin its next.
        idle_count = 0
        while idle_count < _SETTLE_ITERATION_COUNT:
            is_busy = runner.running_step_count > 0
            idle_count = 0 if is_busy else idle_count + 1
            await asyncio.sleep(_BUSY_CHECK_SECONDS if is_busy else 0)
        runner.has_raised_suspension = True
        raise


def _call_blocking(runner: StepRunner, name: str, call: Callable[[], Any]) -> Any:
    if stored := runner.find_checkpoint(name, StepKind.STEP):
        return decode_result(stored)
    with runner.open_scope(is_async=False) as scope, current_attempt.set(scope):
        return runner.commit_step(scope, name, call())


def _is_async(function: Callable[..., Any]) -> bool:
    inner = getattr(function, "function", function)  # A handler can be a step's function too.
    return inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)


async def _run_in_thread[T](function: Callable[[], T]) -> T:
    """Unlike in the loop's default executor, a step never waits for a thread."""
    return await asyncio.get_running_loop().run_in_executor(
        _get_executor(os.getpid()), copy_context().run, function
    )


@cache
def _get_executor(pid: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_MAX_THREAD_COUNT, thread_name_prefix="taskqueue-step")
