"""Parsing and formatting of human-readable durations."""

import re
from datetime import timedelta

from taskqueue._model.errors import InvalidSetting
from taskqueue._model.times import MAX_DURATION

_MINUTE_SECONDS, _HOUR_SECONDS, _DAY_SECONDS = 60, 3600, 86400
_MAX_SECONDS = MAX_DURATION.total_seconds()
_MAX_CHARACTERS = 80

_UNIT_SECONDS = {
    spelling: seconds
    for spellings, seconds in [
        ("ms msec msecs millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", _MINUTE_SECONDS),
        ("h hr hrs hour hours", _HOUR_SECONDS),
        ("d day days", _DAY_SECONDS),
        ("w wk wks week weeks", 7 * _DAY_SECONDS),
    ]
    for spelling in spellings.split()
}
_NUMBER_PATTERN = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_COMPONENT_PATTERN = re.compile(rf"({_NUMBER_PATTERN})\s*([a-z]+)\s*")


def parse_duration(text: str) -> timedelta:
    """Parse text such as "90s", "10 min" or "1h30m", ignoring case. A bare number is seconds.

    Raises `InvalidSetting` for anything else, and for more than 100 years.
    """
    seconds = _parse_seconds(text.strip().lower()) if len(text) <= _MAX_CHARACTERS else None
    if seconds is None:
        excerpt = text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "…"
        raise InvalidSetting(
            f"{excerpt!r} is not a duration. Write a number of seconds, or numbers with "
            "the units ms, s, m, h, d or w, such as 90s, 10m, 1h30m, 1.5h or 30d."
        )
    if seconds > _MAX_SECONDS:
        raise InvalidSetting(
            f"The duration {text!r} is too long. Write 100 years (36525d) or less."
        )
    return timedelta(seconds=seconds)


def _parse_seconds(text: str) -> float | None:
    if re.fullmatch(_NUMBER_PATTERN, text):
        return float(text)
    components = _COMPONENT_PATTERN.findall(text)
    if (
        not components
        or _COMPONENT_PATTERN.sub("", text)
        or any(unit not in _UNIT_SECONDS for _, unit in components)
    ):
        return None
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in components)


def format_duration(seconds: float) -> str:
    """Round to at most two units: "12 ms", "3.2 s", "5 min", "2 h 5 min", "3 d"."""
    if seconds < 0:
        return "-" + format_duration(-seconds)
    if seconds == 0:
        return "0 s"
    # Each step rounds before it compares, so that 59.9 s reads "1 min" and not "60 s".
    if (milliseconds := round(seconds * 1000)) < 1000:
        return f"{milliseconds} ms" if milliseconds else "<1 ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    if (whole_seconds := round(seconds)) < _MINUTE_SECONDS:
        return f"{whole_seconds} s"
    if whole_seconds < _HOUR_SECONDS:
        return _format_two_units(divmod(whole_seconds, 60), "min", "s")
    if (minutes := round(seconds / _MINUTE_SECONDS)) < 24 * 60:
        return _format_two_units(divmod(minutes, 60), "h", "min")
    return _format_two_units(divmod(round(seconds / _HOUR_SECONDS), 24), "d", "h")


def _format_two_units(counts: tuple[int, int], large_unit: str, small_unit: str) -> str:
    large_count, small_count = counts
    text = f"{large_count} {large_unit}"
    return f"{text} {small_count} {small_unit}" if small_count else text
