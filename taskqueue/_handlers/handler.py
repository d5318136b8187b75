"""The base class of registered functions, and `Handler`, which takes the whole payload."""

import abc
import copy
import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from taskqueue._handlers.signatures import (
    check_callable,
    check_takes_whole_payload,
    get_globals,
    get_signature,
    resolve_annotation,
)
from taskqueue._handlers.wrapped_methods import WrappedMethodStub, unwrappable_method
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.options import HandlerOptions, TaskOptions, check_options
from taskqueue._model.task import NewTask, Task, build_decorator_order_error
from taskqueue._model.text import validate_label
from taskqueue._model.times import TimeSpec
lazy from taskqueue._model.limits import check_limits
lazy from taskqueue._model.payload_codec import PayloadCodec

FailureHook = Callable[[Task, BaseException], object]

_ANY_OBJECT_TYPES = (dict, dict[str, Any], dict[str, object], Mapping, Mapping[str, Any])
_UNTYPED_ANNOTATIONS = (
    *(Any, object, type(None)),
    *_ANY_OBJECT_TYPES,
    *(annotation | None for annotation in _ANY_OBJECT_TYPES),
)


class BaseHandler(abc.ABC):
    """A function that runs the tasks of one name."""

    name: str
    options: Mapping[str, Any]

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        on_failure: FailureHook | None,
        options: Mapping[str, object],
    ) -> None:
        if on_failure is not None:
            check_callable("on_failure", on_failure, "task", "error")
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__name__", None) if name is None else name
        self.function = function
        self.name = validate_label("The handler's name", name, InvalidSetting)
        options = dict(options)
        limits = options.pop("limits", None)
        self.limits = () if limits is None else check_limits(limits)
        self.options = check_options(options, HandlerOptions, InvalidSetting)
        self.on_failure = on_failure
        # `functools.wraps` copies this dict to a wrapper, which then raises a clear error.
        for method_name in ("task", "enqueue", "enqueue_async", "using"):
            if hasattr(type(self), method_name):
                vars(self)[method_name] = WrappedMethodStub(self.name)

    @abc.abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by reference, as a function does, so that a process pool can call it."""
        if self._get_module_attribute() is self:
            return str(vars(self)["__qualname__"])
        return copy.copy, (self.function,)

    @property
    @abc.abstractmethod
    def payload_type(self) -> Any:
        """The payload's annotation, or `None` if any dict is valid. Resolved on first use."""

    @abc.abstractmethod
    def call_function(self, converted_payload: Any) -> Any:
        """Call the function with the return value of `convert_payload`."""

    @functools.cached_property
    def codec(self) -> PayloadCodec | None:
        return None if self.payload_type is None else PayloadCodec(self.payload_type)

    def convert_payload(self, payload: dict[str, Any]) -> Any:
        """Convert a stored payload to the annotation. Raises `InvalidPayload`."""
        return payload if self.codec is None else self.codec.decode_record(payload)

    def json_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the payload's annotation."""
        return {"type": "object"} if self.codec is None else self.codec.build_json_schema()

    def build_form_schema(self) -> dict[str, Any]:
        """Return the JSON Schema from which the dashboard generates the payload's inputs."""
        return self.json_schema()

    def check_decorator_order(self) -> None:
        """Reject a decorator above the registration, since tasks would run without it."""
        attribute = self._get_module_attribute()
        if inspect.isfunction(attribute):
            wrapped: object = inspect.unwrap(attribute, stop=lambda inner: inner is self)
            if wrapped is self:
                raise build_decorator_order_error(self.name)

    def _get_module_attribute(self) -> object:
        return get_globals(self.function).get(vars(self).get("__qualname__", ""))


class Handler[P, R](BaseHandler):
    """A function that takes the whole payload. Calling it calls the function directly."""

    def __init__(
        self,
        function: Callable[[P], R],
        name: str | None,
        on_failure: FailureHook | None,
        options: Mapping[str, object],
    ) -> None:
        check_callable("A handler", function, "payload")
        check_takes_whole_payload(function)
        super().__init__(function, name, on_failure, options)

    def __call__(self, payload: P) -> R:
        return typing.cast(R, self.function(payload))

    @unwrappable_method
    def task(
        self,
        payload: P,
        scheduled_at: TimeSpec | None = None,
        expires_at: TimeSpec | None = None,
        **options: Unpack[TaskOptions],
    ) -> NewTask:
        """Return a task for this handler, to pass to `add_tasks` or a `Schedule`."""
        return NewTask(self, payload, scheduled_at, expires_at, **options)

    @functools.cached_property
    def payload_type(self) -> Any:
        annotation = self._resolve_payload_annotation()
        return None if annotation in _UNTYPED_ANNOTATIONS else annotation

    def call_function(self, converted_payload: Any) -> Any:
        return self.function(converted_payload)

    def _resolve_payload_annotation(self) -> Any:
        try:
            parameter = next(iter(get_signature(self.function, "payload").parameters.values()))
        except ValueError:  # A built-in function with no signature.
            return Any
        return resolve_annotation(self.function, parameter)
