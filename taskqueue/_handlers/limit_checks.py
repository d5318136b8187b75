"""Checking a handler's limits when it is registered."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping, Sequence

from taskqueue._handlers.handler import BaseHandler, Handler
from taskqueue._handlers.signatures import get_signature
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.limits import Limit
from taskqueue._model.options import suggest_name


def check_handler_limits(handler: BaseHandler, declared: Mapping[str, Sequence[Limit]]) -> None:
    """Reject two definitions of one name, and a key that the handler's payload cannot have."""
    limits_by_name = {
        limit.name: limit
        for handler_name, limits in declared.items()
        if handler_name != handler.name  # A reload may change its limits.
        for limit in limits
    }
    for limit in handler.limits:
        if (other := limits_by_name.setdefault(limit.name, limit)) != limit:
            raise InvalidSetting(
                f"The limit {limit.name!r} has two definitions: {other!r} and {limit!r}. "
                "Define it once and pass that object to each handler, or rename one."
            )
        if (
            limit.key
            and (field_names := _get_field_names(handler))
            and limit.key not in field_names
        ):
            raise InvalidSetting(
                f"The payload of {handler.name!r} has no field {limit.key!r}, the key of "
                f"{limit!r}. {suggest_name(limit.key, field_names)}"
            )


def _get_field_names(handler: BaseHandler) -> Collection[str]:
    """Return the payload's keys if they are certain, and otherwise none."""
    if not isinstance(handler, Handler):
        parameters = get_signature(handler.function).parameters
        is_open = any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters.values())
        return () if is_open else parameters
    try:
        payload_type = handler.payload_type
    except InvalidSetting:  # The annotation may be defined further down in the module.
        return ()
    return (
        [f.name for f in dataclasses.fields(payload_type)]
        if dataclasses.is_dataclass(payload_type)
        else ()
    )
