"""Pure functions that apply an edit to a schedule's row, and compute its `next_run_at`."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from taskqueue.schedules import _definition
from taskqueue.schedules._definition import Metadata, Timing
from taskqueue.schedules._schedule import Schedule
from taskqueue.schedules._table import ScheduleRow, is_declared

# How long a saved next run can be restored. It is longer than a rolling deploy.
_TOMBSTONE_TTL = timedelta(days=1)


class DesiredSchedule(NamedTuple):
    """The target state of a row. `handler_options` is `None` if this process lacks the handler."""

    schedule: Schedule
    source: str | None
    handler_names: list[str]
    handler_options: dict[str, Any] | None


def apply_edit(
    edit: Callable[..., ScheduleRow],
    row: ScheduleRow,
    *arguments: object,
    now: datetime,
    clock_offset: timedelta,
) -> ScheduleRow:
    """Return `edit(row, *arguments, now)`, computed at the time that `advance_time` simulates."""
    edited_row = edit(_shift_row(row, clock_offset), *arguments, now + clock_offset)
    return _shift_row(edited_row, -clock_offset)


def matches_desired(row: ScheduleRow, desired: DesiredSchedule) -> bool:
    definition = _definition.encode_schedule(desired.schedule, _merge_metadata(row, desired))
    return (row.source, row.definition) == (desired.source, definition)


def apply_desired(row: ScheduleRow, desired: DesiredSchedule, now: datetime) -> ScheduleRow:
    return apply_definition(
        row, desired.schedule, desired.source, now, _merge_metadata(row, desired)
    )


def apply_definition(
    row: ScheduleRow,
    schedule: Schedule,
    source: str | None,
    now: datetime,
    metadata: Metadata | None = None,
) -> ScheduleRow:
    """Return `row` with the definition of `schedule`, and the resulting `next_run_at`."""
    metadata = metadata or _definition.decode_metadata(row.definition)
    next_run_at = None
    if schedule.enabled and not row.paused:
        if not row.definition and schedule.start_at:
            next_run_at = schedule._find_first_occurrence(schedule.start_at)
        else:
            next_run_at = (
                _get_retained_run(row, schedule, now)
                or _get_restored_run(row, schedule, metadata.previous_timing, now)
                or _compute_run_from_now(row, schedule, now)
            )
    stored_timing = _definition.decode_timing(row.definition)
    if is_declared(source) and stored_timing and not _has_timing(schedule, stored_timing):
        metadata = replace(
            metadata, previous_timing=replace(stored_timing, saved_next_run_at=row.next_run_at)
        )
    return row._replace(
        source=source,
        removed_at=None,
        next_run_at=next_run_at and next_run_at.astimezone(UTC),
        definition=_definition.encode_schedule(schedule, metadata),
    )


def mark_removed(row: ScheduleRow, now: datetime) -> ScheduleRow:
    """Turn `row` into a tombstone, which retains `paused` and `last_scheduled_for`."""
    definition = _definition.encode_tombstone(row.definition, row.next_run_at)
    return row._replace(removed_at=now, next_run_at=None, definition=definition)


def mark_paused(row: ScheduleRow) -> ScheduleRow:
    return row._replace(paused=1, next_run_at=None)


def mark_resumed(row: ScheduleRow, now: datetime) -> ScheduleRow:
    schedule = _definition.decode_schedule(row.name, row.definition)
    return apply_definition(row._replace(paused=0), schedule, row.source, now)


def _shift_row(row: ScheduleRow, offset: timedelta) -> ScheduleRow:
    return row._replace(
        removed_at=row.removed_at and row.removed_at + offset,
        next_run_at=row.next_run_at and row.next_run_at + offset,
        last_scheduled_for=row.last_scheduled_for and row.last_scheduled_for + offset,
    )


def _merge_metadata(row: ScheduleRow, desired: DesiredSchedule) -> Metadata:
    stored, options = _definition.decode_metadata(row.definition), desired.handler_options
    if options is None:
        options = stored.handler_options if stored.task == desired.schedule.task.name else {}
    return Metadata(
        handler_names=desired.handler_names,
        handler_options=options,
        previous_timing=stored.previous_timing if is_declared(desired.source) else None,
        last_trigger_id=stored.last_trigger_id,
    )


def _has_timing(schedule: Schedule, timing: Timing) -> bool:
    return (timing.cron.lower(), timing.timezone) == (schedule.cron.lower(), schedule.timezone)


def _get_restored_run(
    row: ScheduleRow, schedule: Schedule, previous_timing: Timing | None, now: datetime
) -> datetime | None:
    """Return the saved next run, if `schedule` restores `previous_timing`.

    Otherwise two releases that alternate would each restart from `now`, and neither would fire.
    """
    if (
        not previous_timing
        or not _has_timing(schedule, previous_timing)
        or previous_timing.start_at != schedule.start_at
    ):
        return None
    saved_run, cutoff = previous_timing.saved_next_run_at, now - _TOMBSTONE_TTL
    is_current = saved_run and saved_run > max(cutoff, row.last_scheduled_for or cutoff)
    return saved_run if is_current else None


def _get_retained_run(row: ScheduleRow, schedule: Schedule, now: datetime) -> datetime | None:
    """Return the row's next run, if `schedule` has the row's cron expression and time zone."""
    stored_timing = _definition.decode_timing(row.definition)
    if not stored_timing or not _has_timing(schedule, stored_timing):
        return None
    if (
        stored_timing.start_at
        and stored_timing.start_at > now
        and stored_timing.start_at != schedule.start_at
    ):
        return None  # The next run was derived from a `start_at` that has changed.
    retained_run = (
        stored_timing.saved_next_run_at
        if row.removed_at and now - row.removed_at <= _TOMBSTONE_TTL
        else row.next_run_at
    )
    if retained_run and schedule.start_at and retained_run < schedule.start_at:
        return schedule._find_first_occurrence(schedule.start_at)
    return retained_run


def _compute_run_from_now(row: ScheduleRow, schedule: Schedule, now: datetime) -> datetime:
    # `last_scheduled_for` is later than `now` if the database's clock was set back.
    return schedule._find_next_occurrence(max(now, row.last_scheduled_for or now))
