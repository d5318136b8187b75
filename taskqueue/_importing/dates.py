"""Parse dates, times and durations into ISO 8601 strings."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from functools import cache, lru_cache

lazy from babel.dates import get_month_names
lazy from dateutil import parser as dateutil_parser

from taskqueue._importing.conventions import ColumnConvention
from taskqueue._importing.errors import InvalidCell, UnrecognizedCell

_MAX_LENGTH = 100
_MONTH_NAME_LOCALES = ("de", "es", "fr", "it", "nl", "pt", "en")
_ISO_DATETIME = re.compile(r"\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d)(?:[T ]\d.*)?")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([./-] ?)(\d{1,2})\2(\d{1,4})\.?")
_TIME = re.compile(
    r"(?P<clock>\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AP]M)?)"
    r"\s?(?P<utc>Z|UTC|GMT)?(?P<offset>[+-]\d\d?(?::?\d\d)?)?",
    re.IGNORECASE,
)
_TIME_SEPARATOR = re.compile(r"(?:,?\s+(?:at\s)?|T)(?=\d{1,2}:\d\d)")
_WORD = re.compile(r"[^\W\d]+\.?")
_DURATION = re.compile(r"(?:(\d+) days?,? ?)?(?:(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?))?")
_DATE_HINT = "Write a date such as 2027-01-31, or pass its strptime format as --date-format."


class DateParser:
    """Parses the cells of one column, which share the order of day and month."""

    def __init__(self, date_format: str | None) -> None:
        self._date_format = date_format
        self._convention = ColumnConvention()

    def parse_date(self, cell: str) -> str:
        if len(cell) == 10 and cell[4] == cell[7] == "-" and not self._date_format:
            try:
                date.fromisoformat(cell)
                return cell
            except ValueError:
                pass
        value = self._parse_timestamp(cell)
        if value.time() != time.min:
            raise InvalidCell("The field is a date, and would lose the time of day. Remove it.")
        return value.date().isoformat()

    def parse_datetime(self, cell: str) -> str:
        return self._parse_timestamp(cell).isoformat()

    def _parse_timestamp(self, cell: str) -> datetime:
        if self._date_format and (value := _parse_with_format(cell, self._date_format)):
            return value
        if not self._date_format and (value := _parse_iso(cell)):
            return value
        if len(cell) > _MAX_LENGTH:
            raise UnrecognizedCell(_DATE_HINT)
        date_text, *time_text = _TIME_SEPARATOR.split(cell, maxsplit=1)
        if self._date_format and (value := _parse_with_format(date_text, self._date_format)):
            day = value.date()
        elif value := _parse_iso(cell):
            return value
        else:
            day = self._parse_day(date_text)
        return datetime.combine(day, _parse_time_of_day(time_text[0]) if time_text else time.min)

    def _parse_day(self, text: str) -> date:
        match = _NUMERIC_DATE.fullmatch(text)
        if match is None:
            if re.fullmatch(r"[-+]?[\d.]+", text):  # pydantic would read it as a Unix time.
                raise InvalidCell(f"A serial number has no known epoch. {_DATE_HINT}")
            return _parse_named_month(text)
        first, separator, second, third = match.groups()
        if len(first) == 4 and (day := _build_date(first, second, third)):
            return day
        if self._date_format:
            raise InvalidCell(f"It does not match --date-format {self._date_format!r}.")
        year = "%Y" if len(third) == 4 else "%y"

        def format_hint() -> str:
            day_first = separator.join(("%d", "%m", year))
            month_first = separator.join(("%m", "%d", year))
            return f"Pass --date-format {day_first!r} or --date-format {month_first!r}."

        if len(first) <= 2 and len(third) <= 2:
            raise InvalidCell(f"The year has two digits. {format_hint()}")
        days = {
            "day first": _build_date(third, second, first),
            "month first": _build_date(third, first, second),
        }
        if len(third) == 4 and (values := {order: day for order, day in days.items() if day}):
            return self._convention.select_value(text, values, format_hint)
        raise UnrecognizedCell("No such date exists.")


def parse_time(cell: str) -> str:
    return _parse_time_of_day(cell).isoformat()


def parse_duration(cell: str) -> str:
    """Convert `1 day 02:30:00`, as databases write an interval. Leave other text unchanged."""
    if match := _DURATION.fullmatch(cell):
        return "P{}DT{}H{}M{}S".format(*match.groups("0"))
    return cell


def _parse_iso(text: str) -> datetime | None:
    # Without the pattern, fromisoformat would read the offset of 2027-01-31+01:00 as a time.
    try:
        return datetime.fromisoformat(text) if _ISO_DATETIME.fullmatch(text) else None
    except ValueError:
        return None


def _parse_with_format(text: str, date_format: str) -> datetime | None:
    try:
        return datetime.strptime(text, date_format)
    except ValueError:
        return None


def _build_date(year: str, month: str, day: str) -> date | None:
    try:
        return date(int(year), int(month), int(day))
    except ValueError:
        return None


def _parse_time_of_day(text: str) -> time:
    if match := _TIME.fullmatch(text):
        # dateutil resolves abbreviations by the local zone, and inverts the sign of GMT+1.
        offset = match["offset"] or ("+00:00" if match["utc"] else "")
        with suppress(ValueError):
            return time.fromisoformat(match["clock"] + offset)
        with suppress(ValueError, OverflowError):
            value = dateutil_parser.parse(
                f"{match['clock']} {offset}", default=datetime(2000, 1, 1)
            )
            return time.fromisoformat(value.time().isoformat() + value.strftime("%z"))
    raise UnrecognizedCell("Write the time as 09:30, with any zone as an offset such as +01:00.")


@lru_cache(4096)
def _parse_named_month(text: str) -> date:
    """Parse a date such as `31 Jan 2027`, which must have one day and a four-digit year."""
    numbers = sorted(re.findall(r"\d+", text), key=len)
    if len(numbers) == 2 and len(numbers[0]) <= 2 and len(numbers[1]) == 4:
        translations = _load_month_translations()
        english = _WORD.sub(
            lambda word: translations.get(word[0].rstrip(".").casefold(), word[0]), text
        )
        with suppress(ValueError, OverflowError):
            # dateutil takes missing parts from the default, so two defaults reveal them.
            first, second = (
                dateutil_parser.parse(english, default=default, ignoretz=True)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
            )
            if first == second and (first.day, first.year) == tuple(map(int, numbers)):
                return first.date()
    raise UnrecognizedCell(_DATE_HINT)


@cache
def _load_month_translations() -> dict[str, str]:
    english = get_month_names("abbreviated", locale="en")
    return {"de": "of"} | {
        name.rstrip(".").casefold(): english[month]
        for locale in _MONTH_NAME_LOCALES
        for names in (get_month_names(width, locale=locale) for width in ("wide", "abbreviated"))
        for month, name in names.items()
    }
