"""A queue's handlers and hooks."""

import inspect
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager
from functools import partial, wraps
from typing import Any, Protocol

import msgspec

from taskqueue._handlers.definitions import Definition, build_duplicate_error
from taskqueue._handlers.handler import BaseHandler, FailureHook
from taskqueue._handlers.signatures import check_callable
from taskqueue._logging import logger
from taskqueue._model.errors import InvalidSetting, UnreadablePayload
from taskqueue._model.options import HandlerOptions, Policy, check_options
from taskqueue._model.task import Task
from taskqueue._model.text import format_exception
from taskqueue._store.rows import RowBuilder
lazy from taskqueue._context import RunningTask
lazy from taskqueue._handlers.batch_handler import BatchHandler
lazy from taskqueue._handlers.limit_checks import check_handler_limits
lazy from taskqueue._handlers.unstarted_work import reject_unstarted_work
lazy from taskqueue._model.limits import Limit
lazy from taskqueue._model.metadata import BeforeAddHook

type AroundHook = Callable[[RunningTask], Any]  # It returns a blocking or async context manager.


class RunWrapper(Protocol):
    """A framework's setup around each run, `on_failure` call and `on_worker_start` call.

    Unlike an `around` hook, it keeps async handlers off threads.
    """

    def wrap_blocking(self, call_handler: Callable[[Any], Any]) -> Callable[[Any], Any]: ...

    def wrap_async(self, call_handler: Callable[[Any], Any]) -> Callable[[Any], Any]: ...


class Registry:
    """A queue's handlers and hooks, and its default task options."""

    def __init__(self, defaults: Policy) -> None:
        self.defaults = defaults
        self.handlers: dict[str, BaseHandler] = {}
        self.batch_handlers: dict[str, BatchHandler[Any, Any]] = {}  # Also in `handlers`.
        self.around_hooks: list[AroundHook] = []
        self.has_blocking_around_hook = False  # If so, an async handler also needs a thread.
        self.run_wrapper: RunWrapper | None = None
        self.before_add_hooks: list[BeforeAddHook] = []
        self.failure_hooks: list[FailureHook] = []
        self.start_hooks: list[Callable[[], object]] = []
        self.limits_by_handler: dict[str, tuple[Limit, ...]] = {}  # Of those that have limits.
        self.reported_unhandled_names: set[str] = set()
        self._definitions: dict[str, Definition] = {}

    def add_handler[H: BaseHandler](self, handler: H) -> H:
        definition = Definition.from_handler(handler)
        if handler.name in self.handlers:
            existing = self._definitions[handler.name]
            if not definition.is_reload_of(existing):
                raise build_duplicate_error(handler.name, existing, definition)
        if handler.limits:
            check_handler_limits(handler, self.limits_by_handler)
            self.limits_by_handler[handler.name] = handler.limits
        else:
            self.limits_by_handler.pop(handler.name, None)
        self.handlers[handler.name] = handler
        self.batch_handlers.pop(handler.name, None)
        self._definitions[handler.name] = definition
        return handler

    def add_batch_handler[P, R](self, handler: BatchHandler[P, R]) -> BatchHandler[P, R]:
        self.batch_handlers[handler.name] = self.add_handler(handler)
        return handler

    def add_around_hook(self, hook: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(hook):
            hook = contextmanager(hook)
        elif inspect.isasyncgenfunction(hook):
            hook = asynccontextmanager(hook)
        elif inspect.iscoroutinefunction(hook):
            raise InvalidSetting("An async around hook must have a `yield`, where the task runs.")
        check_callable("around", hook, "task")
        is_async = inspect.isasyncgenfunction(inspect.unwrap(hook)) or hasattr(hook, "__aenter__")
        self.has_blocking_around_hook |= not is_async
        self.around_hooks.append(hook)

    def prepend_nonblocking_around_hook(self, hook: AroundHook) -> None:
        """Add an outermost hook whose context manager is safe to enter on the event loop."""
        self.around_hooks.insert(0, hook)

    def add_before_add_hook(self, hook: Callable[..., Any]) -> None:
        check_callable("before_add", hook, "name", "metadata")
        if inspect.iscoroutinefunction(hook) or inspect.isgeneratorfunction(hook):
            raise InvalidSetting(
                "A before_add hook must be a plain function, with no async or yield."
            )
        self.before_add_hooks.append(hook)

    def add_failure_hook(self, hook: Callable[..., Any]) -> None:
        check_callable("on_failure", hook, "task", "error")
        self.failure_hooks.append(hook)

    def add_start_hook(self, hook: Callable[..., Any]) -> None:
        check_callable("on_worker_start", hook)
        if self.run_wrapper:
            hook = wraps(hook)(partial(self._call_in_run_wrapper, hook))
        self.start_hooks.append(hook)

    def create_row_builder(self, app: str) -> RowBuilder:
        return RowBuilder(app, self.handlers.get, self.before_add_hooks)

    def get_policy(self, name: str, task_options: str | None) -> Policy:
        """Merge the options. The task's override the handler's, which override the queue's."""
        handler = self.handlers.get(name)
        policy = self.defaults.apply_overrides(handler.options) if handler else self.defaults
        if not task_options:
            return policy
        try:
            overrides = msgspec.json.decode(task_options, type=dict)
            unset_fields = msgspec.convert(overrides.pop("unset_fields", {}), dict[str, list[str]])
            overrides.pop("batch_split", None)  # Only a claim reads it.
            overrides = check_options(overrides, HandlerOptions, InvalidSetting)
        except (ValueError, msgspec.MsgspecError) as error:
            raise UnreadablePayload(f"The task's options column is invalid: {error}") from None
        return policy.apply_overrides(overrides | {"unset_fields": unset_fields})

    def get_failure_hooks(self, name: str) -> list[FailureHook]:
        handler_hook = self.handlers[name].on_failure if name in self.handlers else None
        return [handler_hook, *self.failure_hooks] if handler_hook else self.failure_hooks

    def call_failure_hooks(
        self,
        task: Task,
        error: BaseException,
        run_awaitable: Callable[[Any], object],
        *,
        is_supervised: bool = False,
        uses_run_wrapper: bool = True,
    ) -> None:
        """Call the hooks of a task that ended `failed`. An exception in a hook is only logged."""
        for hook in self.get_failure_hooks(task.name):
            call_hook = partial(self._call_in_run_wrapper, hook) if uses_run_wrapper else hook
            try:
                if inspect.isawaitable(result := call_hook(task, error)):
                    result = run_awaitable(result)
                if result is not None:
                    reject_unstarted_work(result)
            except BaseException as hook_error:
                if isinstance(hook_error, KeyboardInterrupt) and not is_supervised:
                    raise
                message = format_exception(hook_error)
                logger.exception("on_failure of task %d %r raised %r", task.id, task.name, message)

    def _call_in_run_wrapper(self, hook: Callable[..., Any], *arguments: object) -> Any:
        """If `hook` returns an awaitable, the caller must await the result."""
        if (wrapper := self.run_wrapper) is None:
            return hook(*arguments)
        result = wrapper.wrap_blocking(lambda _: hook(*arguments))(None)
        return wrapper.wrap_async(lambda _: result)(None) if inspect.isawaitable(result) else result
