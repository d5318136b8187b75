"""Edits that apply only to the version of a schedule that an operator saw.

Each compares under the row's lock, so that it holds across processes.
"""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidSchedule
from taskqueue._store.store import Store
from taskqueue.schedules import _definition, _edits, _firing, _table
from taskqueue.schedules._inspection import compute_version
from taskqueue.schedules._schedule import Schedule
from taskqueue.schedules._scheduler import CLAIM_DELAY, Scheduler
from taskqueue.schedules._table import ScheduleRow


class ScheduleConflict(InvalidSchedule):
    """The stored schedule is not the expected version."""


def edit_if_unchanged[T](
    scheduler: Scheduler,
    name: str,
    version: str,
    edit: Callable[[SqlExecutor, Store, ScheduleRow], T],
) -> T:
    """`Scheduler.edit_row`, which raises `ScheduleConflict` unless `version` is current."""

    def compare_and_edit(executor: SqlExecutor, store: Store, row: ScheduleRow) -> T:
        if version != compute_version(row):
            raise _build_conflict_error(name)
        return edit(executor, store, row)

    return scheduler.edit_row(name, compare_and_edit)


def trigger_once(
    scheduler: Scheduler, name: str, version: str, last_trigger_id: int
) -> tuple[int, bool]:
    """Add the schedule's task, unless a call has added one since the task `last_trigger_id`.

    The task is due after `CLAIM_DELAY`. Return its id, and whether this call added it.
    """
    trigger = partial(
        _firing.trigger_schedule, context=scheduler.build_context(), delay=CLAIM_DELAY
    )

    def trigger_row(executor: SqlExecutor, store: Store, row: ScheduleRow) -> tuple[int, bool]:
        stored_id = _definition.decode_metadata(row.definition).last_trigger_id
        if stored_id and last_trigger_id != stored_id:
            return stored_id, False
        task_id = trigger(executor, store, row)
        row = _update_metadata(row, last_trigger_id=task_id)
        _table.save_rows(executor, store, [row], ["definition"])
        return task_id, True

    return edit_if_unchanged(scheduler, name, version, trigger_row)


def save_once(
    scheduler: Scheduler, schedule: Schedule, version: str | None, request_id: str
) -> None:
    """Replace `version` of the schedule, or create the schedule if `version` is None.

    Repeating the last `request_id` does nothing. Raises `ScheduleConflict` for another version.
    """
    store, name = scheduler.get_store(), schedule.name
    desired = scheduler.build_desired_schedule(schedule, None)

    def save_schedule(executor: SqlExecutor) -> None:
        row = _table.lock_or_insert_row(executor, store, name)
        if _definition.decode_metadata(row.definition).last_request_id == request_id:
            return
        exists = row.definition and not row.removed_at
        if version != (compute_version(row) if exists else None) or (exists and row.source):
            raise _build_conflict_error(name)
        now, offset = store.get_now(executor), store.clock_offset
        row = _edits.apply_edit(_edits.apply_desired, row, desired, now=now, clock_offset=offset)
        _table.save_rows(executor, store, [_update_metadata(row, last_request_id=request_id)])

    if version is None and name in scheduler.get_declarations():
        raise _build_conflict_error(name)
    store.write(save_schedule)
    scheduler.has_definitions = True


def _update_metadata(row: ScheduleRow, **changes: object) -> ScheduleRow:
    schedule = _definition.decode_schedule(row.name, row.definition)
    metadata = replace(_definition.decode_metadata(row.definition), **changes)
    return row._replace(definition=_definition.encode_schedule(schedule, metadata))


def _build_conflict_error(name: str) -> ScheduleConflict:
    return ScheduleConflict(f"The schedule {name!r} was changed after this page was loaded.")
