"""How to call the handler of a task: payload conversion, `around` hooks and run options."""

import contextlib
import inspect
from functools import partial
from typing import Any

import msgspec

from taskqueue._handlers import BaseHandler, Registry
from taskqueue._model.errors import UnreadablePayload
from taskqueue._model.options import Policy
from taskqueue._worker.config import RunnerConfig
from taskqueue._worker.runner.around_hooks import HandlerCall, await_inside_hooks, call_inside_hooks
lazy from taskqueue._model.object_tree import restore_unset_fields


class RunPlan(msgspec.Struct, frozen=True):
    """What the tasks with one name and one `options` column have in common."""

    call_handler: HandlerCall
    policy: Policy
    is_at_most_once: bool
    enforced_timeout: float  # Seconds, or 0.
    is_async: bool  # `call_handler` only creates a coroutine, so it needs no thread.


def build_run_plan(
    registry: Registry, config: RunnerConfig, name: str, options: str | None
) -> RunPlan:
    try:
        policy = registry.get_policy(name, options)
    except UnreadablePayload as error:  # Raised by the run, so that only this task fails.
        return RunPlan(partial(_raise_unreadable, str(error)), registry.defaults, False, 0, False)
    call_handler: HandlerCall
    if (callback := config.callback) is None:
        function = registry.handlers[name].function
        if batch_handler := registry.batch_handlers.get(name):
            call_handler = batch_handler.call_with_batch
        else:
            call_handler = _add_conversion(registry.handlers[name], policy)
    else:
        function, call_handler = callback, partial(callback, name)
    is_async = inspect.iscoroutinefunction(function) and not registry.has_blocking_around_hook
    wrapper = registry.run_wrapper
    if registry.around_hooks:  # If a hook may block, the slot's thread waits for an async handler.
        wrap = await_inside_hooks if is_async else partial(call_inside_hooks, wrapper)
        call_handler = partial(wrap, registry.around_hooks, call_handler)
    if wrapper:
        call_handler = (wrapper.wrap_async if is_async else wrapper.wrap_blocking)(call_handler)
    has_timeout = config.is_supervised or policy.is_timeout_explicit
    timeout = policy.timeout if has_timeout and not config.ignores_timeouts else 0
    return RunPlan(call_handler, policy, policy.max_retries == 0, timeout, is_async)


def _add_conversion(handler: BaseHandler, policy: Policy) -> HandlerCall:
    with contextlib.suppress(Exception):  # `convert` raises a bad annotation's error again.
        if handler.payload_type is None:
            return handler.function
    convert, invoke = handler.convert_payload, handler.call_function

    def convert_and_invoke(payload: dict[str, Any]) -> object:
        converted = convert(payload)
        if policy.unset_fields:
            restore_unset_fields(converted, policy.unset_fields)
        return invoke(converted)

    return convert_and_invoke


def _raise_unreadable(message: str, payload: object) -> None:
    raise UnreadablePayload(message)  # A cached exception would keep every run's frames.
