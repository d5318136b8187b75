"""Calling the `on_worker_start` hooks, once in each process."""

import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any
from weakref import WeakKeyDictionary

from taskqueue._handlers import Registry
from taskqueue._logging import logger
from taskqueue._model.errors import WorkerError
from taskqueue._model.text import format_exception
lazy from taskqueue._worker.runner import event_loop

_is_inside_hook = ContextVar("taskqueue_is_inside_start_hook", default=False)


class _HookState:
    """How many of a registry's hooks have succeeded in one process, and the variables they set."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.finished_count = 0
        self.variables: dict[ContextVar[Any], Any] = {}


_states: WeakKeyDictionary[Registry, dict[int, _HookState]] = WeakKeyDictionary()  # Then by PID.


def run_start_hooks(registry: Registry) -> None:
    """Call the hooks that this process has not called, and set the context variables of all.

    Raises `WorkerError` if a hook raises. The next call resumes with that hook.
    """
    if _is_inside_hook.get():  # A hook may run tasks itself.
        return
    state = _states.setdefault(registry, {}).setdefault(os.getpid(), _HookState())
    with state.lock:
        while True:
            for variable, value in state.variables.items():
                variable.set(value)
            if state.finished_count == len(registry.start_hooks):
                return
            with _is_inside_hook.set(True):
                state.variables |= _call_hook(registry.start_hooks[state.finished_count])
            state.finished_count += 1


def _call_hook(hook: Callable[[], object]) -> dict[ContextVar[Any], Any]:
    """Call `hook`, and return the context variables that it changed."""
    before = copy_context()
    try:
        if inspect.isawaitable(result := hook()):
            after: Context = event_loop.run_awaitable(_await_and_copy_context(result))
        else:
            after = copy_context()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        name = getattr(hook, "__qualname__", repr(hook))
        message = f"The on_worker_start hook {name} raised {format_exception(error)}"
        logger.exception("%s", message)
        raise WorkerError(message) from error
    return {
        variable: value
        for variable, value in after.items()
        if variable not in before or before[variable] is not value
    }


async def _await_and_copy_context(awaitable: Awaitable[object]) -> Context:
    await awaitable
    return copy_context()
