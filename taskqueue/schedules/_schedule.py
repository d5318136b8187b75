"""`Schedule`, the definition that a user writes, and `ScheduleState`, its stored state."""

from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import TypedDict

from taskqueue._model import payload as payloads
from taskqueue._model.errors import InvalidSchedule, InvalidTask
from taskqueue._model.options import check_flag, check_integer
from taskqueue._model.task import NewTask, Status
from taskqueue._model.text import format_value, sanitize_text, validate_label
from taskqueue._model.times import Duration, to_seconds, validate_time
from taskqueue._store.rows import RowBuilder
lazy from taskqueue.schedules._cron_evaluator import CronEvaluator
lazy from taskqueue.schedules._zones import resolve_timezone

_MICROSECOND = timedelta(microseconds=1)
_MAX_RUN_COUNT = 10_000


class ScheduleOptions(TypedDict, total=False):
    """The keyword arguments of `Schedule`."""

    timezone: str | None
    description: str
    enabled: bool
    catch_up: bool
    allow_overlap: bool
    start_at: datetime | None
    expires_after: Duration | None


@dataclass(frozen=True, init=False)
class Schedule:
    """A task to add at each occurrence of the `cron` expression, in the IANA zone `timezone`.

    `task` defaults to `NewTask(name)`. Missed occurrences are coalesced into one run, unless
    `catch_up` is true. The schedule does not fire before `start_at`, an aware datetime, nor while
    its last task is unfinished, unless `allow_overlap` is true. A task expires `expires_after`
    (seconds or a timedelta) after its occurrence. A time zone in `cron` is moved to `timezone`,
    which otherwise defaults to UTC.

    Raises `InvalidSchedule` for an invalid argument.
    """

    name: str
    cron: str
    task: NewTask
    _: KW_ONLY
    timezone: str
    description: str
    enabled: bool
    catch_up: bool
    allow_overlap: bool
    start_at: datetime | None
    expires_after: Duration | None

    def __init__(
        self,
        name: str,
        cron: str,
        task: NewTask | None = None,
        *,
        timezone: str | None = None,
        description: str = "",
        enabled: bool = True,
        catch_up: bool = False,
        allow_overlap: bool = False,
        start_at: datetime | None = None,
        expires_after: Duration | None = None,
    ) -> None:
        name = validate_schedule_name(name)
        try:
            cron, timezone = resolve_timezone(_validate_text("cron", cron), timezone)
            vars(self).update(
                name=name,
                cron=cron,
                task=_normalize_task(NewTask(name) if task is None else task),
                timezone=timezone,
                description=_validate_text("description", description),
                enabled=check_flag("enabled", enabled, InvalidSchedule),
                catch_up=check_flag("catch_up", catch_up, InvalidSchedule),
                allow_overlap=check_flag("allow_overlap", allow_overlap, InvalidSchedule),
                start_at=None
                if start_at is None
                else _validate_aware_datetime("start_at", start_at),
                expires_after=None
                if expires_after is None
                else _validate_expires_after(expires_after),
            )
            evaluator = _get_evaluator(self.cron, self.timezone)
            if self.start_at:
                evaluator.find_next(self.start_at, self.start_at)
        except (InvalidSchedule, InvalidTask) as error:
            raise InvalidSchedule(f"Schedule {name!r}: {error}") from None

    def next_runs(self, after: datetime, count: int) -> list[datetime]:
        """Return the first `count` occurrences later than `after`, in the schedule's time zone.

        `after` is an aware datetime, and `count` is at most 10,000.
        """
        after = _validate_aware_datetime("after", after)
        if check_integer("count", count, InvalidSchedule) > _MAX_RUN_COUNT:
            raise InvalidSchedule(f"count must be at most {_MAX_RUN_COUNT:,}, not {count:,}.")
        runs = []
        for _ in range(count):
            after = self._find_next_occurrence(after)
            runs.append(after)
        return runs

    def _find_next_occurrence(self, timestamp: datetime) -> datetime:
        """Return the first occurrence strictly after `timestamp`, and not before `start_at`."""
        if self.start_at:
            timestamp = max(timestamp, self.start_at - _MICROSECOND)
        return _get_evaluator(self.cron, self.timezone).find_next(timestamp, self.start_at)

    def _find_first_occurrence(self, timestamp: datetime) -> datetime:
        """Return the first occurrence at or after `timestamp`."""
        return self._find_next_occurrence(timestamp.astimezone(UTC) - _MICROSECOND)

    def _find_latest_occurrence(self, timestamp: datetime) -> datetime:
        """Return the last occurrence at or before `timestamp`."""
        return _get_evaluator(self.cron, self.timezone).find_latest(timestamp, self.start_at)


@dataclass(frozen=True, slots=True)
class ScheduleState:
    """A snapshot of a stored schedule. Times are in UTC.

    `source` is `None` for a schedule stored by `add`. `next_run_at` is `None` while it is paused or
    disabled. The `last_` fields describe its most recent task, even if that task was deleted.
    `retry_error` is that task's error while it waits for a retry.
    """

    schedule: Schedule
    source: str | None
    paused: bool
    next_run_at: datetime | None
    last_run_at: datetime | None
    last_status: Status | None
    last_task_id: int | None
    retry_error: str | None = None


def validate_schedule_name(name: object) -> str:
    return validate_label("The schedule's name", name, InvalidSchedule)


def _normalize_task(task: object) -> NewTask:
    """Validate `task`, and return a copy that equals the result of storing and decoding it."""
    if not isinstance(task, NewTask):
        raise InvalidSchedule(
            f"task={format_value(task)} is not a task. "
            "Pass NewTask(name, payload), or handler.task(payload)."
        )
    for field in ("scheduled_at", "expires_at"):
        if isinstance(getattr(task, field), datetime):
            raise InvalidSchedule(
                f"Its task has a fixed {field}, which would be the same at every run. "
                "Pass a timedelta, or give the schedule start_at or expires_after."
            )
    if "depends_on" in task.options:
        raise InvalidSchedule(
            "A schedule's task can't have depends_on. Schedule a task that adds the others, "
            "or that calls run_subtasks."
        )
    if "idempotency_key" in task.options:
        raise InvalidSchedule(
            "Its task has an idempotency_key, so only the first run would be added. "
            "Remove the key: a schedule already adds each run once."
        )
    task_row = RowBuilder("", lambda _: None).build_row(task)
    options = (task_row.optional_columns or {}).get("options")
    json_object = None if task.payload is None else payloads.decode_payload(task_row.payload)
    normalized_task = NewTask(
        task_row.name, json_object, task.scheduled_at, task.expires_at, **task.options
    )
    normalized_task.unset_fields = payloads.decode_payload(options).get("unset_fields")
    return normalized_task


def _validate_text(parameter_name: str, value: object) -> str:
    if not isinstance(value, str) or sanitize_text(value) != value:
        raise InvalidSchedule(
            f"{parameter_name} must be a string of up to 64 KiB, without NUL, "
            f"not {format_value(value)}."
        )
    return str.__str__(value)


def _validate_aware_datetime(parameter_name: str, value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        formatted_value = value if isinstance(value, datetime) else format_value(value)
        raise InvalidSchedule(
            f"{parameter_name}={formatted_value} is not a time with a time zone. "
            "Pass an aware datetime, such as 2030-01-31T09:00:00Z."
        )
    timestamp = validate_time(parameter_name, value)
    assert isinstance(timestamp, datetime)
    return timestamp


def _validate_expires_after(value: object) -> Duration:
    if not (seconds := to_seconds("expires_after", value, InvalidSchedule)):
        raise InvalidSchedule("expires_after=0 would expire every run. Omit it for no limit.")
    return timedelta(seconds=seconds)


@lru_cache(maxsize=4096)
def _get_evaluator(cron: str, timezone: str | None) -> CronEvaluator:
    return CronEvaluator(cron, timezone)
