"""Where a handler was defined, which distinguishes a module reload from a duplicate name."""

import inspect
from typing import NamedTuple

from taskqueue._handlers.handler import BaseHandler
from taskqueue._handlers.signatures import get_globals
from taskqueue._model.errors import InvalidSetting


class Definition(NamedTuple):
    """Where a handler's function was defined."""

    module_name: str
    qualified_name: str
    file_name: str | None
    module_spec: object  # Each import or reload of a module creates a new spec.

    @classmethod
    def from_handler(cls, handler: BaseHandler) -> Definition:
        function = inspect.unwrap(handler.function)
        return cls(
            str(getattr(function, "__module__", None)),
            getattr(function, "__qualname__", repr(function)),
            getattr(getattr(function, "__code__", None), "co_filename", None),
            get_globals(function).get("__spec__"),
        )

    def is_reload_of(self, other: Definition) -> bool:
        """Whether a module reload, or a notebook cell, ran the same top-level `def` again."""
        # All closures of one function share a name with `<locals>` in it.
        if str(self) != str(other) or "<" in self.qualified_name:
            return False
        return self.module_spec is not other.module_spec or self.file_name != other.file_name

    def __str__(self) -> str:
        return f"{self.module_name}.{self.qualified_name}"


def build_duplicate_error(name: str, existing: Definition, new: Definition) -> InvalidSetting:
    if existing.module_name != new.module_name and (existing.file_name or "") == new.file_name:
        hint = (
            f"{new.file_name} was imported twice, as {existing.module_name!r} and as "
            f"{new.module_name!r}. Import it under one name everywhere."
        )
    elif existing.qualified_name.endswith(f"<locals>.{name}"):
        hint = (
            "Register it once. If it is a decorator's inner function, add @functools.wraps to "
            'that function, or name each handler, as in @queue.handler("other_name").'
        )
    else:
        hint = 'Register it once, or give one another name, as in @queue.handler("other_name").'
    return InvalidSetting(f"There is already a handler named {name!r}: {existing}. {hint}")
