"""Converts the arguments of a call to a payload, and back.

Each argument is a field of the payload, so that a limit's `key` can name it. A further field lists
those that were positional.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from taskqueue._model.errors import InvalidPayload

_POSITIONAL_FIELD = "*"


def pack_arguments(
    names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """`names` are those of the function's positional parameters."""
    if _POSITIONAL_FIELD in kwargs:
        raise TypeError(f"A task's keyword argument can't be named {_POSITIONAL_FIELD!r}.")
    if not args:
        return dict(kwargs)
    fields = [
        names[index] if index < len(names) and names[index] not in kwargs else f"*{index}"
        for index in range(len(args))
    ]
    return {**dict(zip(fields, args, strict=True)), **kwargs, _POSITIONAL_FIELD: fields}


def unpack_arguments(payload: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    kwargs = dict(payload)
    try:
        return [kwargs.pop(field) for field in kwargs.pop(_POSITIONAL_FIELD, ())], kwargs
    except KeyError, TypeError:
        raise InvalidPayload(
            f"The payload's field {_POSITIONAL_FIELD!r} must list other fields of the payload."
        ) from None


@cache
def get_positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    return tuple(
        name
        for name, parameter in signature.parameters.items()
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    )
