"""The types of option values: durations, times and sizes."""

import math
import re
import sys
from collections.abc import Callable
from datetime import datetime, timedelta

from click.types import FuncParamType

from taskqueue._model.durations import parse_duration
from taskqueue._model.errors import InvalidSetting

_BYTES_BY_UNIT = {"b": 1} | {
    prefix + suffix: base**exponent
    for exponent, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


def parse_seconds(text: object) -> float:
    """Parse a duration, such as `90`, `90s` or `1h30m`, into seconds."""
    return parse_duration(str(text)).total_seconds()


def parse_time(text: str) -> datetime:
    """Parse an ISO 8601 time that has a time zone."""
    example = "Write it as 2030-01-31T09:00Z, or with an offset such as +01:00."
    try:
        timestamp = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InvalidSetting(f"{text[:80]!r} is not a time. {example}") from None
    if timestamp.tzinfo is None:
        raise InvalidSetting(f"{text!r} has no time zone. {example}")
    return timestamp


def parse_backoff(text: str) -> float | list[float]:
    """Parse an initial delay, or a comma-separated list of exact delays."""
    if "," in text:
        return [parse_seconds(part) for part in text.split(",") if part]
    return parse_seconds(text)


def parse_age(text: str) -> float:
    """Parse a duration into seconds, and require a unit: an age of `30` rarely means seconds."""
    seconds = parse_seconds(text)
    if seconds and not any(map(str.isalpha, text)):
        raise InvalidSetting(f"{text!r} has no unit. Add one, as in 90s, 10m, 12h or 30d.")
    return seconds


def parse_time_or_age(text: str) -> datetime | timedelta:
    """Parse an ISO 8601 time, or an age, which becomes a negative timedelta."""
    return parse_time(text) if re.match(r"\s*\d{4}-", text) else -timedelta(seconds=parse_age(text))


def parse_size(text: str) -> int:
    """Parse a size into bytes. `M`, `Mi` and `MiB` are powers of 1024, and `MB` of 1000."""
    example = "Write it as 500M, 1.5G or 512MiB, or pass 0 for no limit."
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    if not match or (match[2] and match[2] not in _BYTES_BY_UNIT):
        raise InvalidSetting(f"{text[:80]!r} is not a size. {example}")
    number, unit = float(match[1]), match[2]
    if number and not unit:
        raise InvalidSetting(f"{text!r} has no unit. {example}")
    return min(math.ceil(number * _BYTES_BY_UNIT[unit or "b"]), sys.maxsize)


def _create_parameter_type[T](name: str, parse: Callable[[str], T]) -> FuncParamType[str, T]:
    """Wrap `parse` as a click type. The help shows `name`, in upper case, as its metavar."""
    parameter_type = FuncParamType(parse)
    parameter_type.name = name
    return parameter_type


DURATION = _create_parameter_type("duration", parse_seconds)
AGE = _create_parameter_type("age", parse_age)
SIZE = _create_parameter_type("size", parse_size)
TIME = _create_parameter_type("time", parse_time)
TIME_OR_AGE = _create_parameter_type("time|age", parse_time_or_age)
BACKOFF = _create_parameter_type("backoff", parse_backoff)
