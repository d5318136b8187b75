"""Parses and validates a cron expression, and matches it against naive wall-clock times.

croniter searches the calendar, but receives only explicit lists of numbers. It would read `5-5` as
the whole cycle and `R` as a random value, and its errors do not say how to correct the expression.
"""

import calendar
import copy
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

lazy from croniter import croniter

from taskqueue._model.durations import parse_duration
from taskqueue._model.errors import InvalidSchedule, InvalidSetting

# The rarest dates, such as a fifth Monday in February, come at most 40 years apart.
SEARCH_YEARS = 50
# A satisfiable expression matches within `SEARCH_YEARS` of any date, so this one is arbitrary.
REFERENCE_DATE = datetime(2040, 1, 1)

_MAX_CHARACTERS = 1000
_MINUTE = timedelta(minutes=1)
_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_RANGE = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>[0-9]+))?")
_RANDOM = re.compile(r"[rh](\(.*\))?(/.*)?|.*~.*")
_NTH_WEEKDAY = re.compile(r"(.+)#(.*)")
_LAST_WEEKDAY = re.compile(r"l(\w+)|(\w+)#?l")
_BEFORE_LAST_DAY = re.compile(r"l-([0-9]+)")


class _CroniterPattern(NamedTuple):
    """Five fields for croniter, which has no `L-2`: `days_before_last` filters its matches."""

    text: str
    days_before_last: int | None


@dataclass(frozen=True)
class CronExpression:
    """The wall-clock minutes that five cron fields match. Its datetimes are naive."""

    patterns: tuple[_CroniterPattern, ...]
    """A minute matches if any pattern matches."""
    fixed_time: bool
    """Neither the minute nor the hour starts with `*`, which matters when the clocks change."""

    def find_next(self, wall_time: datetime) -> datetime | None:
        minute = wall_time.replace(second=0, microsecond=0)
        return min(self._find_nearest_matches(minute, backwards=False), default=None)

    def find_latest(self, wall_time: datetime) -> datetime | None:
        minute = wall_time.replace(second=0, microsecond=0)
        return max(self._find_nearest_matches(minute + _MINUTE, backwards=True), default=None)

    def _find_nearest_matches(self, minute: datetime, *, backwards: bool) -> list[datetime]:
        return [
            match for pattern in self.patterns if (match := _find_match(pattern, minute, backwards))
        ]


@dataclass(frozen=True)
class _Field:
    label: str
    minimum: int
    maximum: int
    names: tuple[str, ...] = ()
    syntax_hint: str = ""
    every_unit: str = ""
    """The unit to suggest for `@every` when a step exceeds the field's range."""

    @property
    def size(self) -> int:
        return self.maximum - self.minimum + 1

    def expand_item(self, item: str) -> set[int]:
        """Return the values of one list item, such as `5`, `mon-fri`, `22-2`, `*/15` or `5/15`."""
        if _RANDOM.fullmatch(item):
            raise InvalidSchedule(
                f"its {self.label} is random, so hosts would disagree on when it is due. "
                f"Write a fixed value from {self.minimum} to {self.maximum}."
            )
        if not (match := _RANGE.fullmatch(item)):
            raise self.build_item_error(item)
        first = self._parse_number(match["first"]) if match["first"] else self.minimum
        if match["last"]:
            last = self._parse_number(match["last"])
        elif match["first"] and not match["step"]:
            last = first
        else:
            last = self.maximum
        if last < first:
            last += self.size
        values = range(first, last + 1, self._parse_step(match["step"] or "1"))
        return {self.minimum + (value - self.minimum) % self.size for value in values}

    def build_item_error(self, item: str) -> InvalidSchedule:
        return InvalidSchedule(
            f"{item!r} is not a valid {self.label}. Write {self.syntax_hint}, "
            "or a list, range or step such as 1,3 or 1-5 or */2."
        )

    def _parse_number(self, token: str) -> int:
        highest = 7 if self is _WEEKDAYS else self.maximum  # Sunday is both 0 and 7.
        if token.isdecimal() and self.minimum <= int(token) <= highest:
            return int(token)
        for number, name in enumerate(self.names, self.minimum):
            if len(token) >= 3 and name.startswith(token):
                return number
        raise self.build_item_error(token)

    def _parse_step(self, digits: str) -> int:
        step = int(digits)
        if step == 0:
            raise InvalidSchedule(f"its {self.label} has a step of 0. Write a step of 1 or more.")
        if self.every_unit and step > self.size:
            raise InvalidSchedule(
                f"a step restarts after {self.label} {self.maximum}, so it can't span {step} "
                f"{self.label}s. Write '@every {step}{self.every_unit}'."
            )
        return step


_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_DAY_NAMES = "sunday monday tuesday wednesday thursday friday saturday"
_MINUTES = _Field("minute", 0, 59, syntax_hint="0 to 59", every_unit="m")
_HOURS = _Field("hour", 0, 23, syntax_hint="0 to 23", every_unit="h")
_DAYS = _Field(
    "day of the month", 1, 31, syntax_hint="1 to 31, L for the last, L-2 for two days before it"
)
_MONTHS = _Field("month", 1, 12, tuple(_MONTH_NAMES.split()), "1 to 12, JAN to DEC")
_WEEKDAYS = _Field(
    "day of the week",
    0,
    6,
    tuple(_DAY_NAMES.split()),
    "0 to 7, SUN to SAT, MON#2 for the second Monday, 5L for the last Friday",
)


def parse_cron(cron: str) -> CronExpression | timedelta:
    """Parse five fields or a macro into a `CronExpression`, and `@every` into its period."""
    if not isinstance(cron, str):
        raise InvalidSchedule(f"cron must be text such as '0 3 * * *', not {type(cron).__name__}.")
    if len(cron) > _MAX_CHARACTERS:
        raise InvalidSchedule(
            f"The cron expression has over {_MAX_CHARACTERS} characters. Write ranges and steps."
        )
    try:
        return _parse_normalized(" ".join(cron.lower().split()))
    except (InvalidSchedule, InvalidSetting) as error:
        raise InvalidSchedule(f"Can't use the cron expression {cron!r}: {error}") from None


@lru_cache(maxsize=4096)
def _parse_normalized(text: str) -> CronExpression | timedelta:
    if text.startswith("@every"):
        return _parse_period(text.removeprefix("@every").strip())
    fields = _MACROS.get(text, text).split()
    _validate_field_count(fields)
    minute, hour, day, month, weekday = fields
    time_fields = f"{_expand_field(_MINUTES, minute)} {_expand_field(_HOURS, hour)}"
    months = _expand_field(_MONTHS, month)
    patterns = [
        _build_pattern(time_fields, days, months, weekdays)
        for days, weekdays in _parse_day_fields(day, weekday)
    ]
    satisfiable_patterns = tuple(
        pattern for pattern in patterns if _find_match(pattern, REFERENCE_DATE, False)
    )
    if not satisfiable_patterns:
        raise InvalidSchedule(
            "that date never comes. Write a day that the month has, or L for its last day."
        )
    return CronExpression(satisfiable_patterns, fixed_time="*" not in (minute[0], hour[0]))


def _build_pattern(time_fields: str, days: str, months: str, weekdays: str) -> _CroniterPattern:
    offset = None
    if match := _BEFORE_LAST_DAY.fullmatch(days):
        if (offset := int(match[1])) > 30:
            raise InvalidSchedule(f"no month has a day {days.upper()!r}. Write L-1 to L-30.")
        days = ",".join(str(length - offset) for length in range(28, 32) if length > offset)
    return _CroniterPattern(f"{time_fields} {days} {months} {weekdays}", offset)


def _parse_period(text: str) -> timedelta:
    period = parse_duration(text)
    if period < timedelta(seconds=1):
        raise InvalidSchedule("the period is under a second. Write '@every 1s' or longer.")
    return period


def _validate_field_count(fields: list[str]) -> None:
    first = fields[0] if fields else ""
    if first == "@reboot":
        raise InvalidSchedule(
            "@reboot is undefined for a queue that many hosts share. "
            "Call add_task when your program starts."
        )
    if first.startswith("@"):
        raise InvalidSchedule(f"it is not a known macro. Write {', '.join(_MACROS)} or @every 90s.")
    if len(fields) == 5:
        return
    hint = "Write five: minute, hour, day of the month, month and day of the week"
    if len(fields) == 6:
        raise InvalidSchedule(
            "it has six fields, and schedulers disagree on which one is the seconds. "
            f"{hint}. For seconds, write '@every 30s'."
        )
    raise InvalidSchedule(f"it has {len(fields)} field(s). {hint}, as in '0 3 * * *'.")


def _parse_day_fields(day: str, weekday: str) -> list[tuple[str, str]]:
    """Return pairs of day fields. A date matches if it matches both fields of any pair."""
    day, weekday = ("*" if text == "?" else text for text in (day, weekday))
    days, weekdays = _parse_days_of_month(day), _parse_days_of_week(weekday)
    # In cron, a date need match only one of the day fields, unless either starts with `*`.
    if "*" in (day[0], weekday[0]):
        return [(day_field, weekday_field) for day_field in days for weekday_field in weekdays]
    return [(day_field, "*") for day_field in days] + [
        ("*", weekday_field) for weekday_field in weekdays
    ]


def _parse_days_of_month(text: str) -> list[str]:
    """Return one field for the numbered days, and one for each day relative to the month's end."""
    items = text.split(",")
    from_end = {item for item in items if item == "l" or _BEFORE_LAST_DAY.fullmatch(item)}
    items = [re.sub(r"-l\b", "-31", item) for item in items if item not in from_end]
    if invalid := [item for item in items if item.startswith("l")]:
        raise _DAYS.build_item_error(invalid[0])
    numbered = [_expand_field(_DAYS, ",".join(items))] if items else []
    return [*numbered, *sorted(from_end)]


def _parse_days_of_week(text: str) -> list[str]:
    """Return weekly and monthly days as separate fields, since croniter cannot combine them."""
    weekly: list[str] = []
    monthly: set[str] = set()
    for item in text.split(","):
        if last := _LAST_WEEKDAY.fullmatch(item):
            monthly.update(f"l{day}" for day in _WEEKDAYS.expand_item(last[1] or last[2]))
        elif nth := _NTH_WEEKDAY.fullmatch(item):
            if nth[2] not in ("1", "2", "3", "4", "5"):
                raise InvalidSchedule(f"no month has a {item!r}. Write 1 to 5 after the #.")
            monthly.update(f"{day}#{nth[2]}" for day in _WEEKDAYS.expand_item(nth[1]))
        else:
            weekly.append(item)
    return sorted(monthly) + ([_expand_field(_WEEKDAYS, ",".join(weekly))] if weekly else [])


def _expand_field(field: _Field, text: str) -> str:
    values = {value for item in text.split(",") for value in field.expand_item(item)}
    return "*" if len(values) == field.size else ",".join(map(str, sorted(values)))


# Schedules that are due at the same time mostly pass the same arguments.
@lru_cache(maxsize=4096)
def _find_match(pattern: _CroniterPattern, minute: datetime, backwards: bool) -> datetime | None:
    """Return the nearest match strictly after `minute`, or strictly before it if `backwards`."""
    match = _search_croniter(pattern.text, minute, backwards)
    while match and pattern.days_before_last is not None:
        if calendar.monthrange(match.year, match.month)[1] - match.day == pattern.days_before_last:
            break
        if abs(match.year - minute.year) > SEARCH_YEARS:
            return None
        boundary = (
            match.replace(hour=0, minute=0) if backwards else match.replace(hour=23, minute=59)
        )
        match = _search_croniter(pattern.text, boundary, backwards)
    return match


def _search_croniter(pattern: str, minute: datetime, backwards: bool) -> datetime | None:
    # A croniter stores its position, so threads cannot share one.
    cursor = copy.copy(_compile_pattern(pattern))
    try:
        return (cursor.get_prev if backwards else cursor.get_next)(datetime, minute)
    except ValueError, OverflowError, OSError:  # No date matches within the range of `datetime`.
        return None


@lru_cache(maxsize=4096)
def _compile_pattern(pattern: str) -> croniter[float]:
    return croniter(pattern, day_or=False, max_years_between_matches=SEARCH_YEARS)
