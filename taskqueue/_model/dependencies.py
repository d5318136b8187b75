"""The `depends_on` option."""

from collections.abc import Iterable, Iterator

from taskqueue._model.errors import InvalidTask
from taskqueue._model.text import format_value

MAX_NESTING_DEPTH = 100


class SingleUseIterable:
    """Wraps an iterator, whose second use would silently give a task no dependencies."""

    def __init__(self, iterator: Iterator[object]) -> None:
        self._iterator: Iterator[object] | None = iterator

    def __iter__(self) -> Iterator[object]:
        iterator, self._iterator = self._iterator, None
        if iterator is None:
            raise InvalidTask(
                "depends_on is an iterator that an earlier add has consumed. "
                "Pass a list to use it for several tasks."
            )
        return iterator


def check_depends_on(value: object) -> Iterable[object]:
    """Return the dependencies as an iterable. Its items are checked as they are read."""
    if isinstance(value, Iterator):
        return SingleUseIterable(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | dict):
        return value
    if type(value) is int or hasattr(value, "spool_mark"):  # One id, or one `NewTask`.
        return (value,)
    raise InvalidTask(f"depends_on must list task ids and NewTasks, not {format_value(value)}.")
