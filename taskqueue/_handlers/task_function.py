"""`@queue.task`: a function whose arguments, by name, are the payload."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NotRequired, Protocol, TypedDict, Unpack

import msgspec

from taskqueue._handlers.handler import BaseHandler, FailureHook
from taskqueue._handlers.signatures import (
    check_runs_when_called,
    get_outermost_signature,
    resolve_annotation,
)
from taskqueue._handlers.wrapped_methods import unwrappable_method
from taskqueue._model.errors import InvalidPayload, InvalidSetting, InvalidTask
from taskqueue._model.options import TaskOptions, reject_unknown_options
from taskqueue._model.payload import encode_one_way
from taskqueue._model.payload_codec import PayloadCodec
from taskqueue._model.task import NewTask
from taskqueue._model.times import TimeSpec
lazy from taskqueue._model.dependencies import check_depends_on


class EnqueueOptions(TaskOptions, total=False):
    """The arguments of `add_task`, apart from the name and the payload."""

    scheduled_at: TimeSpec | None
    expires_at: TimeSpec | None
    connection: object


_ENQUEUE_OPTION_NAMES = tuple(EnqueueOptions.__annotations__)


class TaskSink(Protocol):
    """The queue that a function's tasks are added to."""

    def add_task(self, task: NewTask, connection: object) -> int: ...

    async def add_task_async(self, task: NewTask, connection: object) -> int: ...


class Enqueuer[**P]:
    """Adds tasks for a function, with the options that were passed to `using`."""

    def __init__(self, task_function: TaskFunction[P, Any], options: Mapping[str, Any]) -> None:
        self._task_function = task_function
        self._task_options = dict(options)
        self._connection = self._task_options.pop("connection", None)
        if (depends_on := self._task_options.get("depends_on")) is not None:
            # Wrapped once, so that a second task can't silently get an exhausted iterator.
            self._task_options["depends_on"] = check_depends_on(depends_on)

    @unwrappable_method
    def using(self, **options: Unpack[EnqueueOptions]) -> Enqueuer[P]:
        """Return a copy whose tasks have these arguments of `add_task`."""
        reject_unknown_options(options, _ENQUEUE_OPTION_NAMES, InvalidTask)
        return Enqueuer(
            self._task_function, {**self._task_options, "connection": self._connection, **options}
        )

    @unwrappable_method
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Add a task, and return its id. Raises `InvalidTask` for an invalid argument."""
        task = self._build_task(args, kwargs)
        return self._task_function._task_sink.add_task(task, self._connection)

    @unwrappable_method
    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """`enqueue` without blocking the event loop."""
        task = self._build_task(args, kwargs)
        return await self._task_function._task_sink.add_task_async(task, self._connection)

    @unwrappable_method
    def task(self, /, *args: P.args, **kwargs: P.kwargs) -> NewTask:
        """Return a task to pass to `add_tasks`, `current_task().add_task` or a `Schedule`."""
        if self._connection is not None:
            raise InvalidTask("task() adds nothing, so pass connection= to add_tasks instead.")
        return self._build_task(args, kwargs)

    def _build_task(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NewTask:
        function = self._task_function
        data, unset_fields = function.codec.encode_record(function._bind_arguments(args, kwargs))
        task = NewTask(function, msgspec.json.decode(data), **self._task_options)
        task.unset_fields = unset_fields
        return task


class TaskFunction[**P, R](BaseHandler, Enqueuer[P]):
    """A function that `@queue.task` registered. Calling it calls the function directly."""

    def __init__(
        self,
        task_sink: TaskSink,
        function: Callable[P, R],
        name: str | None,
        on_failure: FailureHook | None,
        options: Mapping[str, object],
    ) -> None:
        check_runs_when_called("@queue.task takes a function", function)
        signature = _get_named_signature(function)
        parameters = signature.parameters.values()
        accepts_any_keyword = any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters
        )
        if options.get("type") is None and ("type" in signature.parameters or accepts_any_keyword):
            options = {**options, "type": "default"}  # An argument must not reroute the task.
        BaseHandler.__init__(self, function, name, on_failure, options)
        Enqueuer.__init__(self, self, {})
        self._task_sink = task_sink
        self._signature = signature
        self._accepts_any_keyword = accepts_any_keyword
        self._parameters = {
            parameter.name: parameter
            for parameter in parameters
            if parameter.kind < parameter.VAR_KEYWORD
        }
        self._positional_names = [
            parameter.name for parameter in parameters if parameter.kind < parameter.KEYWORD_ONLY
        ]

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return typing.cast(R, self.function(*args, **kwargs))

    @functools.cached_property
    def payload_type(self) -> Any:
        return build_arguments_type(self.function, self._parameters.values())

    @functools.cached_property
    def codec(self) -> PayloadCodec:
        return PayloadCodec(self.payload_type, f"{self.name}()")

    def convert_payload(self, payload: dict[str, Any]) -> Any:
        arguments = self.codec.decode_record(payload)
        if not (self._accepts_any_keyword or arguments.keys() <= self._parameters.keys()):
            if unknown_names := arguments.keys() - self._parameters.keys() - {"type"}:
                raise InvalidPayload(
                    f"The payload has the key {min(unknown_names)!r}, which is not a parameter "
                    f"of {self.name}{self._signature}."
                )
            del arguments["type"]  # The task's routing label.
        return arguments

    def call_function(self, converted_payload: Any) -> Any:
        return self.function(**converted_payload)

    def json_schema(self) -> dict[str, Any]:
        return add_parameter_defaults(super().json_schema(), self._parameters.values())

    def _bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name. The codec reports a missing one."""
        arguments = dict(zip(self._positional_names, args, strict=False)) | kwargs
        if (
            len(arguments) != len(args) + len(kwargs)
            or not kwargs.keys() <= self._parameters.keys()
        ):
            try:  # Only here, since `bind` takes longer than the rest of the encoding.
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidTask(
                    f"Invalid call of {self.name}{self._signature}: {error}. "
                    "Options of the task, such as priority, go in .using(...)."
                ) from None
        return arguments


def build_arguments_type(
    function: Callable[..., Any], parameters: Iterable[inspect.Parameter]
) -> Any:
    """Return a `TypedDict` with a key for each of `parameters`."""
    fields = {}
    for parameter in parameters:
        annotation = resolve_annotation(function, parameter)
        is_required = parameter.default is parameter.empty
        fields[parameter.name] = annotation if is_required else NotRequired[annotation]
    return TypedDict("Arguments", fields)  # type: ignore[operator]


def add_parameter_defaults(
    document: dict[str, Any], parameters: Iterable[inspect.Parameter]
) -> dict[str, Any]:
    """Add the defaults of `parameters` to the JSON Schema of their `build_arguments_type`."""
    properties = document.get("$defs", {}).get("Arguments", document)["properties"]
    for parameter in parameters:
        properties[parameter.name] = properties.pop(parameter.name)  # Restores their order.
        if parameter.default is not parameter.empty:
            with suppress(InvalidTask):
                default = msgspec.json.decode(encode_one_way(parameter.default, "default"))
                properties[parameter.name] = properties[parameter.name] | {"default": default}
    return document


def _get_named_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        signature = get_outermost_signature(function)
    except ValueError:
        raise InvalidSetting(f"{function!r} has no signature. Wrap it in a function.") from None
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise InvalidSetting(
                f"@queue.task stores arguments by name, and `{parameter.name}` in {signature} is "
                f"{parameter.kind.description}. Use a named parameter, or one that takes a list."
            )
    return signature
