"""Calling a handler inside the queue's `around` hooks."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any

from taskqueue._context import current_task, mark_async
from taskqueue._handlers import AroundHook
from taskqueue._handlers.registry import RunWrapper
lazy from taskqueue._worker.runner import event_loop

HandlerCall = Callable[[dict[str, Any]], Any]


def wait_if_awaitable(result: object) -> object:
    """From a slot's thread, finish a handler that returned an awaitable."""
    if not inspect.isawaitable(result):
        return result
    mark_async()
    return event_loop.run_awaitable(result)


def call_inside_hooks(
    wrapper: RunWrapper | None,
    hooks: Sequence[AroundHook],
    call_handler: HandlerCall,
    payload: dict[str, Any],
) -> object:
    """Enter the blocking hooks on this thread. The async ones wrap only an awaitable result."""
    async_managers = []
    with contextlib.ExitStack() as stack:
        for hook in hooks:
            manager = hook(current_task())
            if hasattr(manager, "__enter__") or not hasattr(manager, "__aenter__"):
                stack.enter_context(manager)
            else:
                async_managers.append(manager)
        try:
            result = call_handler(payload)
            if (async_managers or wrapper) and inspect.isawaitable(result):
                awaitable = result
                if inspect.iscoroutine(awaitable):
                    stack.callback(_close_if_unstarted, awaitable)

                def await_handler(_: object) -> Awaitable[object]:
                    return _await_inside(async_managers, lambda: awaitable)

                # The wrapper is outermost, since an async hook may also use the framework.
                result = (wrapper.wrap_async(await_handler) if wrapper else await_handler)(payload)
            return wait_if_awaitable(result)
        except BaseException as error:
            handler_error = error
            raise
    raise handler_error  # A hook suppressed it, but a partial run must not count as completed.


def await_inside_hooks(
    hooks: Sequence[AroundHook], call_handler: HandlerCall, payload: dict[str, Any]
) -> Awaitable[object]:
    """For an async handler none of whose hooks blocks, which then needs no thread."""
    return _await_inside((hook(current_task()) for hook in hooks), lambda: call_handler(payload))


def _close_if_unstarted(coroutine: Coroutine[Any, Any, Any]) -> None:
    """If an async hook raised before the handler began, avoid a "never awaited" warning."""
    if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
        coroutine.close()


async def _await_inside(managers: Iterable[Any], start: Callable[[], Awaitable[object]]) -> object:
    async with contextlib.AsyncExitStack() as stack:
        for manager in managers:
            if hasattr(manager, "__aenter__"):
                await stack.enter_async_context(manager)
            else:
                stack.enter_context(manager)
        try:
            return await start()
        except BaseException as error:
            handler_error = error
            raise
    raise handler_error
