"""Concurrency limits and rate limits, as a handler declares them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from taskqueue._model.errors import InvalidSetting
from taskqueue._model.options import check_integer
from taskqueue._model.text import format_value, hash_strings, sanitize_text, validate_label
from taskqueue._model.times import Duration, to_seconds

_MIN_PERIOD_SECONDS = 0.001
_MAX_KEY_BYTES = 1000


@dataclass(frozen=True)
class Limit:
    name: str
    count: int
    period: float | None  # Seconds. `None` for a concurrency limit.
    key: str | None  # A payload field. Each of its values is limited separately.

    def get_key_text(self, payload: Mapping[str, Any]) -> str | None:
        """Return the key of a task with this payload, or `None` if it lacks the field."""
        value = payload.get(self.key or "")
        return None if value is None else format_limit_key(value)

    def format_definition(self) -> str:
        period = "" if self.period is None else f", period={self.period:g}"
        key = "" if self.key is None else f", key={self.key!r}"
        class_name = "ConcurrencyLimit" if self.period is None else "RateLimit"
        return f"{class_name}({self.name!r}, {self.count}{period}{key})"


class ConcurrencyLimit(Limit):
    """At most `count` tasks run at once, across all workers and all handlers that name the limit.

    With `key`, the name of a payload field, that applies to each value of the field. Raises
    `InvalidSetting` for an invalid argument.
    """

    def __init__(self, name: str, count: int, *, key: str | None = None) -> None:
        super().__init__(_check_name(name), _check_count(count), None, _check_key(key))

    __repr__ = Limit.format_definition


class RateLimit(Limit):
    """At most `count` tasks start in any `period`, in seconds or a timedelta. Retries count too.

    It holds across all workers and all handlers that name it. With `key`, the name of a payload
    field, it applies to each value of the field. Raises `InvalidSetting` for an invalid argument.
    """

    def __init__(
        self, name: str, count: int, period: Duration = 1, *, key: str | None = None
    ) -> None:
        seconds = to_seconds("period", period, InvalidSetting)
        if seconds < _MIN_PERIOD_SECONDS:
            raise InvalidSetting(f"period={period!r} must be at least {_MIN_PERIOD_SECONDS} s.")
        super().__init__(_check_name(name), _check_count(count), seconds, _check_key(key))

    __repr__ = Limit.format_definition


def check_limits(limits: object) -> tuple[Limit, ...]:
    """Validate a handler's `limits` option. A limit that is listed twice applies once."""
    items: list[Any] = list(limits) if isinstance(limits, Iterable) else [limits]
    if not all(isinstance(item, Limit) for item in items):
        raise InvalidSetting(
            "limits must be a list of ConcurrencyLimit and RateLimit objects, "
            f"not {format_value(limits)}."
        )
    return tuple(dict.fromkeys(items))


def format_key(value: object) -> str:
    """Keys compare as text, so that 7 and "7" are the same key."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


def format_limit_key(value: object) -> str:
    """Return the key in a form that can be stored, so that a listed key identifies its bucket.

    A key that has to be truncated or escaped gets its hash as a suffix, which keeps it distinct.
    """
    key = format_key(value)
    if sanitize_text(key, _MAX_KEY_BYTES) == key:
        return key
    suffix = f"#{hash_strings(key)}"
    return sanitize_text(key, _MAX_KEY_BYTES - len(suffix)) + suffix


def _check_name(name: object) -> str:
    return validate_label("The limit's name", name, InvalidSetting)


def _check_count(count: object) -> int:
    return check_integer("count", count, InvalidSetting, minimum=1)


def _check_key(key: object) -> str | None:
    if key is not None and not (isinstance(key, str) and key):
        raise InvalidSetting(
            f"key must name a payload field, such as 'customer_id', not {format_value(key)}."
        )
    return key
