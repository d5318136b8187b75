"""`queue.schedules`, the public API. It validates arguments, and delegates to the scheduler."""

from collections.abc import Callable, Iterable
from typing import Unpack, cast

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._handlers import BaseHandler
from taskqueue._model.errors import InvalidSchedule
from taskqueue._model.task import NewTask
from taskqueue._model.text import format_value, validate_label
from taskqueue._store.store import Store
from taskqueue.schedules import _edits, _table
from taskqueue.schedules._edits import DesiredSchedule
from taskqueue.schedules._schedule import (
    Schedule,
    ScheduleOptions,
    ScheduleState,
    validate_schedule_name,
)
from taskqueue.schedules._scheduler import Scheduler
from taskqueue.schedules._sync import SourceSync, SyncReport
from taskqueue.schedules._table import MODULE_SOURCE_PREFIX, ScheduleRow, is_declared


class Schedules:
    """An app's recurring tasks. Except in `get`, an unknown `name` raises `NotFound`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    # Defining

    def cron[H](
        self,
        expression: str,
        *,
        name: str | None = None,
        payload: object = None,
        **options: Unpack[ScheduleOptions],
    ) -> Callable[[H], H]:
        """Decorate a handler with a schedule. `name` defaults to the handler's name.

        `options` are those of `Schedule`, and an invalid one raises `InvalidSchedule`. Only a
        process that has run this decorator stores and fires the schedule.
        """
        if callable(expression):
            raise InvalidSchedule(
                'cron takes an expression, as in @queue.schedules.cron("@daily").'
            )
        if unknown_options := options.keys() - ScheduleOptions.__annotations__.keys():
            raise InvalidSchedule(
                f"A schedule has no option {format_value(min(unknown_options))}. "
                "Pass task options to @queue.handler. "
                f"The schedule options are: {', '.join(ScheduleOptions.__annotations__)}."
            )

        def declare_schedule(handler: H) -> H:
            if not (isinstance(handler, BaseHandler) or hasattr(handler, "get_task_defaults")):
                raise InvalidSchedule("Put @queue.schedules.cron(...) above @queue.handler.")
            task = NewTask(cast(BaseHandler, handler), payload)
            schedule = Schedule(task.name if name is None else name, expression, task, **options)
            self._scheduler.add_declaration(
                schedule,
                handler
                if isinstance(handler, BaseHandler)
                else self._scheduler.get_handler(task.name),
            )
            return handler

        return declare_schedule

    def add(self, schedule: Schedule) -> None:
        """Store `schedule`, replacing any with the same name. A paused schedule stays paused."""
        store, name = self._scheduler.get_store(), _validate_schedule(schedule).name
        desired = self._scheduler.build_desired_schedule(schedule, None)

        def save_schedule(executor: SqlExecutor) -> None:
            row = _table.lock_or_insert_row(executor, store, name)
            now, offset = store.get_now(executor), store.clock_offset
            row = _edits.apply_edit(
                _edits.apply_desired, row, desired, now=now, clock_offset=offset
            )
            _table.save_rows(executor, store, [row])

        store.write(save_schedule)
        self._scheduler.has_definitions = True

    def sync(
        self, schedules: Iterable[Schedule], *, source: str, dry_run: bool = False
    ) -> SyncReport:
        """Atomically replace the schedules of `source` with `schedules`, and change no others.

        Raises `InvalidSchedule` if a name occurs twice, or belongs to another source.
        """
        source = validate_label("source", source, InvalidSchedule)
        if is_declared(source):
            raise InvalidSchedule(
                f"source={source!r} starts with {MODULE_SOURCE_PREFIX!r}, which is reserved for "
                "decorated schedules. Pass another source."
            )
        if not isinstance(schedules, Iterable):
            raise InvalidSchedule(
                f"sync takes a list of Schedule objects, not {format_value(schedules)}."
            )
        desired: dict[str, DesiredSchedule] = {}
        for schedule in map(_validate_schedule, schedules):
            if schedule.name in desired:
                raise InvalidSchedule(f"Two schedules are named {schedule.name!r}. Rename one.")
            desired[schedule.name] = self._scheduler.build_desired_schedule(schedule, source)
        store = self._scheduler.get_store()
        sync = SourceSync(store, desired, source)
        if dry_run:
            return store.read(sync.plan_changes)
        report = store.write(sync.apply_changes)
        self._scheduler.has_definitions = True
        return report

    def delete(self, name: str) -> None:
        """Delete a schedule, and keep its tasks. If it has a source, the next sync restores it."""
        self._scheduler.edit_row(name, delete_row)
        self._scheduler.invalidate_last_sync()

    def pause(self, name: str) -> None:
        """Stop firing a schedule until `resume`. Tasks that it has already added still run."""
        self._scheduler.edit_row(name, pause_row)

    def resume(self, name: str) -> None:
        """Resume a schedule from the current time. Occurrences during the pause are skipped."""
        self._scheduler.edit_row(name, resume_row)

    # Reading

    def get(self, name: str) -> ScheduleState | None:
        """Return the schedule `name`, or `None`. Raises `InvalidSchedule` if its row is invalid."""
        name_column = self._scheduler.get_store().tables.schedules.c.name
        has_name = name_column == validate_schedule_name(name)
        return next(self._scheduler.read_states(has_name, on_invalid=_raise_error), None)

    def all(self) -> list[ScheduleState]:
        """Return the schedules in name order. An invalid row is logged and omitted."""
        return list(self._scheduler.read_states())

    # Firing

    def trigger(self, name: str) -> int:
        """Add the schedule's task now, even if it is paused, and return the task's id."""
        return self._scheduler.trigger(name)

    def enqueue_due(self) -> list[int]:
        """Store the decorated schedules, add the tasks that are due, and return their ids.

        Many hosts may call it concurrently. It skips the decorated schedules that this queue does
        not declare.
        """
        return self._scheduler.fire_all_due()


def delete_row(executor: SqlExecutor, store: Store, row: ScheduleRow) -> None:
    _table.delete_row(executor, store, row.name)


def pause_row(executor: SqlExecutor, store: Store, row: ScheduleRow) -> None:
    _table.save_rows(executor, store, [_edits.mark_paused(row)])


def resume_row(executor: SqlExecutor, store: Store, row: ScheduleRow) -> None:
    now, offset = store.get_now(executor), store.clock_offset
    row = _edits.apply_edit(_edits.mark_resumed, row, now=now, clock_offset=offset)
    _table.save_rows(executor, store, [row])


def _validate_schedule(schedule: object) -> Schedule:
    if not isinstance(schedule, Schedule):
        raise InvalidSchedule(
            f"{format_value(schedule)} is not a schedule. Pass Schedule(name, cron)."
        )
    return schedule


def _raise_error(error: InvalidSchedule) -> None:
    raise error
