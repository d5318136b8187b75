"""Validation of time and duration arguments."""

from datetime import UTC, datetime, timedelta

from taskqueue._model.errors import InvalidTask, TaskQueueError
from taskqueue._model.text import format_value

Duration = float | timedelta
TimeSpec = datetime | timedelta

# Every database can store a time in this range, in any session time zone.
MIN_TIME = datetime(1000, 1, 2, tzinfo=UTC)
MAX_TIME = datetime(9999, 12, 30, tzinfo=UTC)
MAX_DURATION = timedelta(days=36_525)


def to_seconds(parameter_name: str, value: object, error_type: type[TaskQueueError]) -> float:
    """Convert a duration to seconds. Raises `error_type` unless it is from 0 to 100 years."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not 0 <= seconds <= MAX_DURATION.total_seconds()
    ):
        raise error_type(
            f"{parameter_name}={format_value(value)} is not a duration. "
            "Pass seconds or a timedelta, from 0 to 100 years."
        )
    return float(seconds)


def validate_time(
    parameter_name: str, value: object, error_type: type[TaskQueueError] = InvalidTask
) -> TimeSpec:
    """Return a UTC datetime within the storable range, or an offset from the database's time."""
    if isinstance(value, timedelta):
        if abs(value) > MAX_DURATION:
            raise error_type(f"{parameter_name}={value!r} must be within 100 years of now.")
        return value
    hint = "Pass an aware datetime, or a timedelta from now."
    if not isinstance(value, datetime):
        raise error_type(f"{parameter_name}={format_value(value)} is not a time. {hint}")
    if value.utcoffset() is None:
        raise error_type(f"{parameter_name}={value!r} is naive: it has no time zone. {hint}")
    return min(max(value, MIN_TIME), MAX_TIME).astimezone(UTC)


def resolve_time(time: TimeSpec, now: datetime) -> datetime:
    """Return `time` as a datetime. A timedelta is an offset from `now`."""
    return now + time if isinstance(time, timedelta) else time
