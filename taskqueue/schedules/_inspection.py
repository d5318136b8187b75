"""What an operator sees of each schedule, including one that is invalid or not stored yet."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from taskqueue._model.errors import InvalidSchedule
from taskqueue._model.task import Status
from taskqueue._model.text import hash_strings
from taskqueue.schedules import _definition, _due, _edits, _table
from taskqueue.schedules._schedule import Schedule, validate_schedule_name
from taskqueue.schedules._scheduler import Scheduler
from taskqueue.schedules._table import ScheduleRow, is_declared

# A running worker fires a due schedule within this time.
_FIRING_GRACE_PERIOD = timedelta(seconds=3)


@dataclass(frozen=True)
class ScheduleSummary:
    """A schedule's row, with either its decoded `schedule` or the `error` that prevents that."""

    row: ScheduleRow
    schedule: Schedule | None
    error: str | None = None
    is_stored: bool = True
    is_undeclared: bool = False
    last_status: Status | None = None
    retry_error: str | None = None
    overdue_reason: str | None = None

    @property
    def version(self) -> str:
        return _hash_definition(self.row, self.schedule)

    @property
    def last_trigger_id(self) -> int:
        return _definition.decode_metadata(self.row.definition).last_trigger_id


def compute_version(row: ScheduleRow) -> str:
    """Return a hash of the definition. Unlike `revision`, firing does not change it."""
    return _hash_definition(row, _decode_row(row)[0])


def read_summaries(scheduler: Scheduler, name: str | None = None) -> list[ScheduleSummary]:
    """Return the schedule `name`, or by default all, in name order. It writes nothing."""
    store = scheduler.get_store()
    c, now = store.tables.schedules.c, store.tables.now
    query = _table.build_select(
        store,
        now,
        _table.build_last_status_subquery(store),
        _table.build_retry_error_subquery(store),
        _due.build_unfinished_status_subquery(store, now),
    ).where(c.removed_at.is_(None))
    if name is not None:
        query = query.where(c.name == validate_schedule_name(name))
    summaries = {
        row.name: ScheduleSummary(row, _decode_row(row)[0], is_stored=False)
        for row in scheduler.build_declared_rows()
        if name in (None, row.name)
    }
    records = store.read(lambda executor: executor.fetch_all(query))
    for *values, current_time, status, retry_error, unfinished_status in records:
        row = ScheduleRow(*values)
        schedule, error = _decode_row(row)
        is_undeclared = scheduler.is_row_undeclared(row)
        summaries[row.name] = ScheduleSummary(
            row,
            schedule,
            error,
            is_undeclared=is_undeclared,
            last_status=row.resolve_last_status(status),
            retry_error=retry_error,
            overdue_reason=_explain_overdue(row, schedule, unfinished_status, current_time),
        )
    return [summaries[key] for key in sorted(summaries)]


def list_upcoming_runs(schedule: Schedule, first_run: datetime, now: datetime) -> list[datetime]:
    """Return the next five occurrences that fire, or fewer at the end of the calendar."""
    runs = []
    with suppress(InvalidSchedule):
        runs.append(schedule._find_first_occurrence(first_run))
        if runs[0] <= now and not schedule.catch_up:
            runs[0] = max(runs[0], schedule._find_latest_occurrence(now))
        while len(runs) < 5:
            runs += schedule.next_runs(runs[-1], 1)
    return runs


def preview_runs(scheduler: Scheduler, schedule: Schedule, now: datetime) -> list[datetime]:
    """Return the runs that saving `schedule` would cause, if it is not paused."""
    store, name = scheduler.get_store(), schedule.name
    rows = store.read(lambda executor: _table.read_by_names(executor, store, [name]))
    row = rows.get(name, ScheduleRow.create_placeholder(name))._replace(paused=0)
    first_run = _edits.apply_definition(row, schedule, None, now).next_run_at
    return list_upcoming_runs(schedule, first_run, now) if first_run else []


def _decode_row(row: ScheduleRow) -> tuple[Schedule | None, str | None]:
    try:
        return _definition.decode_schedule(row.name, row.definition), None
    except InvalidSchedule as error:
        return None, str(error)


def _hash_definition(row: ScheduleRow, schedule: Schedule | None) -> str:
    if schedule is None:
        return hash_strings(row.definition)
    return hash_strings(_definition.encode_schedule(schedule, _definition.Metadata()))


def _explain_overdue(
    row: ScheduleRow, schedule: Schedule | None, unfinished_status: Status | None, now: datetime
) -> str | None:
    if schedule is None or row.next_run_at is None or row.next_run_at > now:
        return None
    if unfinished_status and not schedule.allow_overlap:
        return f"It waits for its last task, {row.last_task_id}, which is {unfinished_status}."
    if now - row.next_run_at < _FIRING_GRACE_PERIOD:
        return None
    process = "a worker that declares it" if is_declared(row.source) else "a worker"
    return f"No process has fired it. Start {process}, or check the log of one that is running."
