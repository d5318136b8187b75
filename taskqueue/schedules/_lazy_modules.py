"""Finding `lazy import`ed modules that have a schedule decorator, without importing them."""

import re
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

_DECORATOR = re.compile(rb"^@[\w.]*schedules\.cron\(", re.MULTILINE)


def find_unloaded_schedule_modules() -> list[str]:
    """Return the names of the lazy modules that would declare a schedule if they were loaded."""
    names = set(getattr(sys, "lazy_modules", ())).difference(sys.modules.copy())
    return sorted(filter(_has_schedule_decorator, names))


@cache
def _has_schedule_decorator(module_name: str) -> bool:
    parts = module_name.split(".")
    if parts[0] == "taskqueue" or parts[0] in sys.stdlib_module_names:
        return False
    # `importlib.util.find_spec` would import the parent packages.
    search_path, origin = sys.path, None
    for part in parts:
        if (spec := PathFinder.find_spec(part, search_path)) is None:
            return False
        # A namespace package's own search path would be recomputed from `sys.path`.
        search_path, origin = [str(Path(each, part)) for each in search_path], spec.origin
    if origin and origin.endswith(".py"):
        with suppress(OSError):
            return bool(_DECORATOR.search(Path(origin).read_bytes()))
    return False
