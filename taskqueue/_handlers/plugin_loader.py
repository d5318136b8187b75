"""Loading a plugin through its entry point."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

from taskqueue._model.errors import InvalidSetting, NotFound, TaskQueueError
from taskqueue._model.text import format_exception, format_value

if TYPE_CHECKING:
    from taskqueue._queue import TaskQueue

_ENTRY_POINT_GROUP = "taskqueue.plugins"


def load_plugin(name: str, queue: TaskQueue, options: Mapping[str, Any]) -> None:
    """Import only the plugin `name`, and call its `register(queue, **options)`."""
    entry_point = _find_entry_point(name)
    try:
        register: Callable[..., object] = entry_point.load()
        signature = inspect.signature(register, annotation_format=Format.FORWARDREF)
    except TaskQueueError:
        raise
    except Exception as error:
        raise InvalidSetting(
            f"The plugin {name!r} can't be loaded from {entry_point.value} "
            f"({format_exception(error)}). Reinstall it with its dependencies."
        ) from error
    try:
        signature.bind_partial(queue, **options)  # Reports unknown options before missing ones.
        signature.bind(queue, **options)
    except TypeError as error:
        option_names = [
            parameter.name
            for parameter in signature.parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        ][1:]
        raise InvalidSetting(
            f"Invalid options for the plugin {name!r}: {error}. "
            f"Its options are: {', '.join(option_names) or 'none'}."
        ) from None
    register(queue, **options)


def _find_entry_point(name: str) -> EntryPoint:
    installed = entry_points(group=_ENTRY_POINT_GROUP)
    matches = {
        entry_point.value: entry_point for entry_point in installed if entry_point.name == name
    }
    if not matches:
        raise NotFound(
            f"No plugin is named {format_value(name)}. Install its package, or use one of those "
            f"installed: {', '.join(sorted(installed.names)) or 'none'}."
        )
    if len(matches) > 1:
        raise InvalidSetting(
            f"Several plugins are named {name!r}: {', '.join(sorted(matches))}. "
            "Uninstall all but one."
        )
    return matches.popitem()[1]
