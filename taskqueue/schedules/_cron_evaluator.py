"""Computes the occurrences of a cron expression, across its time zone's UTC offset transitions.

As in Debian's cron, a fixed-time job runs once on the day of a transition: at the first instance of
a repeated time, or immediately after the gap for a skipped time. Other jobs run whenever the wall
clock matches. Comparisons use UTC, because Python compares datetimes of one zone by wall-clock
time.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from taskqueue._model.errors import InvalidSchedule
from taskqueue.schedules._expression import REFERENCE_DATE, SEARCH_YEARS, CronExpression, parse_cron
from taskqueue.schedules._zones import load_zone, resolve_timezone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class CronEvaluator:
    """The occurrences of `cron` in `timezone`. Raises `InvalidSchedule` if there are none.

    Occurrences are returned in `timezone`: convert them to UTC to compare or subtract them. The
    occurrences of `@every` are whole periods of elapsed time from `anchor`, which defaults to the
    Unix epoch. Other expressions ignore `anchor`.
    """

    def __init__(self, cron: str, timezone: str | None = None) -> None:
        if isinstance(cron, str):  # Otherwise `parse_cron` raises.
            cron, timezone = resolve_timezone(cron, timezone)
        self._cron = cron
        self._rule = parse_cron(cron)
        self._zone = load_zone(str(timezone))
        if not self._find_next_utc(REFERENCE_DATE.replace(tzinfo=UTC), _EPOCH):
            raise InvalidSchedule(
                f"The cron expression {cron!r} never runs in {timezone}, where the clocks skip "
                "that time. Write another hour, or a fixed minute."
            )

    def find_next(self, timestamp: datetime, anchor: datetime | None = None) -> datetime:
        """Return the first occurrence strictly after the aware `timestamp`."""
        with suppress(OverflowError):
            if occurrence := self._find_next_utc(_to_utc(timestamp), _to_utc(anchor or _EPOCH)):
                return occurrence.astimezone(self._zone)
        raise self._build_range_error("after", timestamp)

    def find_latest(self, timestamp: datetime, anchor: datetime | None = None) -> datetime:
        """Return the last occurrence at or before the aware `timestamp`."""
        with suppress(OverflowError):
            if occurrence := self._find_latest_utc(_to_utc(timestamp), _to_utc(anchor or _EPOCH)):
                return occurrence.astimezone(self._zone)
        raise self._build_range_error("until", timestamp)

    def _find_next_utc(self, timestamp: datetime, anchor: datetime) -> datetime | None:
        if isinstance(self._rule, timedelta):
            return timestamp + (self._rule - (timestamp - anchor) % self._rule)
        local_time = timestamp.astimezone(self._zone)
        starts = [_to_wall_time(local_time)]
        if not local_time.fold and _is_repeated(local_time):
            # The clock is about to be set back, so earlier wall-clock times will repeat.
            starts.append(
                _to_wall_time(_find_transition(local_time).astimezone(self._zone)) - _MICROSECOND
            )
        candidates = []
        for start in starts:
            later = (
                occurrence
                for occurrence in _iterate_forward(self._rule, self._zone, start)
                if occurrence > timestamp
            )
            candidates.append(next(later, None))
        return min(filter(None, candidates), default=None)

    def _find_latest_utc(self, timestamp: datetime, anchor: datetime) -> datetime | None:
        if isinstance(self._rule, timedelta):
            return timestamp - (timestamp - anchor) % self._rule
        local_time = timestamp.astimezone(self._zone)
        starts = [_to_wall_time(local_time)]
        if local_time.fold:
            # The clock was just set back, so later wall-clock times have already occurred.
            starts.append(
                _to_wall_time((_find_transition(local_time) - _MICROSECOND).astimezone(self._zone))
            )
        candidates = []
        for start in starts:
            past = (
                occurrence
                for occurrence in _iterate_backward(self._rule, self._zone, start)
                if occurrence <= timestamp
            )
            candidates.append(next(past, None))
        return max(filter(None, candidates), default=None)

    def _build_range_error(self, direction: str, timestamp: datetime) -> InvalidSchedule:
        return InvalidSchedule(
            f"The cron expression {self._cron!r} has no run {direction} {timestamp.isoformat()} "
            "within the calendar. Pass a time closer to the present."
        )


def _iterate_forward(
    expression: CronExpression, zone: ZoneInfo, start: datetime
) -> Iterator[datetime]:
    wall_time = expression.find_next(start)
    while wall_time and wall_time.year - start.year <= SEARCH_YEARS:
        yield from _resolve_occurrences(expression, wall_time.replace(tzinfo=zone))
        wall_time = expression.find_next(wall_time)


def _iterate_backward(
    expression: CronExpression, zone: ZoneInfo, start: datetime
) -> Iterator[datetime]:
    wall_time = expression.find_latest(start)
    while wall_time and start.year - wall_time.year <= SEARCH_YEARS:
        yield from reversed(_resolve_occurrences(expression, wall_time.replace(tzinfo=zone)))
        wall_time = expression.find_latest(wall_time - _MICROSECOND)


def _resolve_occurrences(expression: CronExpression, local_time: datetime) -> list[datetime]:
    """Return the zero, one or two UTC occurrences of a matching wall-clock time."""
    first, second = _convert_both_folds(local_time)
    if first > second:  # A transition skips this time.
        return [_find_transition(local_time)] if expression.fixed_time else []
    return [first] if first == second or expression.fixed_time else [first, second]


def _convert_both_folds(local_time: datetime) -> tuple[datetime, datetime]:
    """Convert `local_time` to UTC with the offset before a transition, and with the one after."""
    return local_time.replace(fold=0).astimezone(UTC), local_time.replace(fold=1).astimezone(UTC)


def _is_repeated(local_time: datetime) -> bool:
    first, second = _convert_both_folds(local_time)
    return first < second


def _find_transition(local_time: datetime) -> datetime:
    """Return the instant of the transition that skips or repeats `local_time`."""
    before, after = sorted(_convert_both_folds(local_time.replace(microsecond=0)))
    new_offset = after.astimezone(local_time.tzinfo).utcoffset()

    def has_changed(seconds: int) -> bool:
        instant = before + timedelta(seconds=seconds)
        return instant.astimezone(local_time.tzinfo).utcoffset() == new_offset

    offsets_seconds = range(int((after - before).total_seconds()))
    return before + timedelta(seconds=bisect_left(offsets_seconds, True, key=has_changed))


def _to_wall_time(local_time: datetime) -> datetime:
    return local_time.replace(tzinfo=None, fold=0)


def _to_utc(timestamp: datetime) -> datetime:
    if timestamp.utcoffset() is None:
        raise InvalidSchedule(f"{timestamp.isoformat()} has no time zone. Pass an aware datetime.")
    return timestamp.astimezone(UTC)
