"""Inspection of the functions that users register."""

import functools
import inspect
import types
import typing
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from taskqueue._model.errors import InvalidSetting
from taskqueue._model.text import format_value

_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_SCALAR_TYPES = (str, bytes, Number, UUID, date, time, timedelta, Enum, PurePath)


def check_callable(subject: str, function: Any, *arguments: str) -> None:
    """Raise `InvalidSetting` unless calling `function` with these arguments runs its body."""
    requirement = f"{subject} must be a function that takes ({', '.join(arguments)})"
    check_runs_when_called(requirement, function)
    try:
        signature = get_signature(function, *arguments)
    except ValueError:  # Some built-in functions have no signature.
        return
    if not _accepts_arguments(signature, arguments):
        hint = " For named arguments, use @queue.task." if arguments == ("payload",) else ""
        raise InvalidSetting(f"{requirement}, and this one takes {signature}.{hint}")


def check_runs_when_called(requirement: str, function: Any) -> None:
    if not callable(function):
        raise InvalidSetting(f"{requirement}, not {format_value(function)}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidSetting(
            f"{requirement}. This one has a `yield`, so calling it would run nothing."
        )


def check_takes_whole_payload(function: Any) -> None:
    """Reject a function that is written as if the payload's fields were its arguments."""
    try:
        signature = get_signature(function, "payload")
    except ValueError:
        return
    first, *others = signature.parameters.values()
    if first.kind in _VARIADIC_KINDS:
        return
    try:
        annotation = resolve_annotation(function, first)
    except InvalidSetting:  # Probably a class that is defined later in the module.
        return
    bound_names = function.keywords if isinstance(function, functools.partial) else {}
    has_other_parameters = any(
        other.kind not in _VARIADIC_KINDS and other.name not in bound_names for other in others
    )
    is_named_payload = first.name.strip("_") in ("payload", "")
    if excludes_objects(annotation) or (
        annotation is Any and has_other_parameters and not is_named_payload
    ):
        raise InvalidSetting(
            f"A handler takes the whole payload, a JSON object, and this one takes {signature}, "
            f"so `{first.name}` would receive all of it. Use @queue.task for a function with "
            "arguments, or name the first parameter `payload` and annotate it with an object type."
        )


def get_signature(function: Any, *arguments: str) -> inspect.Signature:
    """Return a decorated function's signature, or its wrapper's if that supplies arguments."""
    signature = _read_signature(function)
    if not _accepts_arguments(signature, arguments):
        with suppress(ValueError):
            wrapper_signature = _read_signature(function, follow_wrapped=False)
            if all(
                parameter.kind != parameter.VAR_POSITIONAL
                for parameter in wrapper_signature.parameters.values()
            ):
                return wrapper_signature
    return signature


def get_outermost_signature(function: Any) -> inspect.Signature:
    """Return the signature of the outermost wrapper that does not just forward its arguments."""

    def has_own_parameters(wrapper: Callable[..., Any]) -> bool:
        with suppress(ValueError):
            parameters = _read_signature(wrapper, follow_wrapped=False).parameters.values()
            return all(parameter.kind not in _VARIADIC_KINDS for parameter in parameters)
        return False

    if inspect.ismethod(function):  # Unwrapping would bring `self` back.
        return _read_signature(function)
    unwrapped = inspect.unwrap(function, stop=has_own_parameters)
    return _read_signature(unwrapped, follow_wrapped=False)


def resolve_annotation(function: Any, parameter: inspect.Parameter) -> Any:
    """Evaluate one annotation. The function's others may be defined only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Any
    annotated_object = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        annotation = typing.get_type_hints(
            annotated_object, get_globals(function), include_extras=True
        )
        resolved = annotation["value"]
        while isinstance(resolved, typing.TypeAliasType | typing.TypeVar):
            if isinstance(resolved, typing.TypeVar):
                resolved = resolved.__bound__ or Any
            else:
                resolved = resolved.__value__
    except (NameError, ImportError, AttributeError) as error:
        raise InvalidSetting(
            f"The annotation of `{parameter.name}` in {getattr(function, '__name__', function)} "
            f"can't be resolved: {error}. Define or import that name at the top of its module."
        ) from None
    return resolved


def get_globals(function: Any) -> dict[str, Any]:
    """Return the namespace of the module that defines a possibly decorated function."""
    namespace: dict[str, Any] = getattr(inspect.unwrap(function), "__globals__", {})
    return namespace


def _read_signature(function: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    # An annotation may refer to a name that is defined later, or only for type checkers.
    return inspect.signature(
        function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
    )


def _accepts_arguments(signature: inspect.Signature, arguments: tuple[str, ...]) -> bool:
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    return True


def excludes_objects(annotation: Any) -> bool:
    """Whether no JSON object converts to this annotation."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        return all(member is types.NoneType or excludes_objects(member) for member in arguments)
    if origin is typing.Annotated:
        return excludes_objects(arguments[0])
    if isinstance(annotation, typing.NewType):
        return excludes_objects(annotation.__supertype__)
    value_type = origin or annotation
    if not isinstance(value_type, type):
        return origin is typing.Literal
    is_array = issubclass(value_type, Collection) and value_type.__module__ in (
        "builtins",
        "collections.abc",
    )
    return issubclass(value_type, _SCALAR_TYPES) or (
        is_array and not issubclass(value_type, Mapping)
    )
