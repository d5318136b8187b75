"""Adds the tasks of due schedules, and advances their rows.

There is no leader. Occurrences are computed from an unlocked read. One transaction then locks the
rows whose revision is unchanged, adds their tasks and advances them.
"""

import copy
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Select, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidSchedule
from taskqueue._model.text import format_exception
from taskqueue._store import bulk, enqueue
from taskqueue._store.rows import (
    NewRow,
    RowBuilder,
    estimate_row_bytes,
    get_key_hash,
    with_schedule,
)
from taskqueue._store.store import Store, cache_statement
from taskqueue.schedules import _definition, _table
from taskqueue.schedules._due import DueScheduleReader
from taskqueue.schedules._schedule import Schedule
from taskqueue.schedules._table import ScheduleRow

# The limit for each schedule, so that a long catch-up does not delay the others.
_MAX_OCCURRENCES_PER_ROUND = 100
# A database may truncate a stored timestamp. Without a tolerance, that occurrence would repeat.
_TIMESTAMP_TOLERANCE = timedelta(milliseconds=10)
_FIRING_COLUMNS = (
    "next_run_at",
    "last_scheduled_for",
    "last_run_at",
    "last_task_id",
    "last_status",
)

InvalidScheduleCallback = Callable[[InvalidSchedule], None]


@dataclass
class RoundResult:
    """The result of one call of `fire_due_schedules`."""

    task_ids: list[int] = field(default_factory=list)
    next_occurrence_seconds: float | None = None
    """Seconds from the start of the round to the earliest future occurrence."""
    has_more: bool = False
    """A schedule that fired is still due, and can fire again immediately."""
    is_catching_up: bool = False
    """A schedule that fired is still due, and can fire again once its last task has finished."""


class FiringContext(NamedTuple):
    """The row builder, decorated schedules and handlers of the process that fires."""

    row_builder: RowBuilder
    declared_names: Container[str]
    handler_names: Container[str]
    clock_offset: timedelta = timedelta()  # How far `testing.advance_time` has moved stored times.

    def may_fire(self, row: ScheduleRow) -> bool:
        return row.name in self.declared_names or not _table.is_declared(row.source)

    def decode_schedule(self, row: ScheduleRow) -> Schedule:
        """Decode `row`, with its stored `type` and `priority` if this process lacks the handler."""
        schedule = _definition.decode_schedule(row.name, row.definition)
        if schedule.task.name not in self.handler_names:
            defaults = _definition.decode_metadata(row.definition).handler_options
            schedule.task.options = defaults | schedule.task.options
        return schedule

    def build_task_row(
        self, schedule: Schedule, occurrence: datetime | None, now: datetime
    ) -> NewRow:
        task = copy.copy(schedule.task)
        due_at = occurrence - self.clock_offset if occurrence else now
        limits = ((now, task.expires_at), (due_at, schedule.expires_after))
        task.expires_at = min(
            (start + duration for start, duration in limits if isinstance(duration, timedelta)),
            default=None,
        )
        return with_schedule(self.row_builder.build_row(task), schedule.name, occurrence)


class _FiringPlan(NamedTuple):
    row: ScheduleRow  # The advanced row, except for `revision` and `last_task_id`.
    task_rows: list[NewRow]
    allow_overlap: bool

    def estimate_bytes(self) -> int:
        return sum(map(estimate_row_bytes, self.task_rows))


class _AddedTask(NamedTuple):
    id: int
    schedule_name: str


def fire_due_schedules(
    store: Store,
    reader: DueScheduleReader,
    context: FiringContext,
    on_invalid: InvalidScheduleCallback,
) -> RoundResult:
    """Run one round. It costs one indexed query if no schedule is due."""
    result = RoundResult()
    earliest = store.read(lambda executor: executor.fetch_all(_build_earliest_run_query(store)))
    if not earliest:
        return result
    [(next_run_at, now)] = earliest
    if next_run_at <= now:
        due_rows = store.read(lambda executor: reader.read_rows(executor, store, now))
        plans = _plan_firings(due_rows, context, now, on_invalid)
        for batch in bulk.batch_by_size(plans, _FiringPlan.estimate_bytes):
            task_ids, applied_plans = store.run(
                partial(_apply_plans, store, batch), TransactionMode.BACKGROUND
            )
            result.task_ids += task_ids
            for plan in applied_plans:
                if plan.row.next_run_at and plan.row.next_run_at <= now:
                    result.is_catching_up = True
                    result.has_more |= plan.allow_overlap
        next_run_at = store.read(
            lambda executor: executor.fetch_scalar(_build_future_run_query(store), {"now": now})
        )
    result.next_occurrence_seconds = next_run_at and (next_run_at - now).total_seconds()
    return result


def trigger_schedule(
    executor: SqlExecutor,
    store: Store,
    row: ScheduleRow,
    context: FiringContext,
    delay: timedelta | None,
) -> int:
    """Add a task without `scheduled_for` for the locked `row`, and return the task's id."""
    now = store.get_now(executor)
    schedule = context.decode_schedule(row)
    schedule.task.scheduled_at = delay or schedule.task.scheduled_at
    task_id = enqueue.add_one(executor, store, context.build_task_row(schedule, None, now))
    row = row._replace(last_run_at=now, last_task_id=task_id, last_status=None)
    _table.save_rows(executor, store, [row], _FIRING_COLUMNS)
    return task_id


def _plan_firings(
    due_rows: Iterable[ScheduleRow],
    context: FiringContext,
    now: datetime,
    on_invalid: InvalidScheduleCallback,
) -> Iterator[_FiringPlan]:
    offset = context.clock_offset
    for row in filter(context.may_fire, due_rows):
        assert row.next_run_at
        try:
            schedule = context.decode_schedule(row)
            occurrences, next_run_at = _compute_occurrences(
                schedule, row.next_run_at + offset, now + offset
            )
        except InvalidSchedule as error:
            # The row is not changed, since another host may support its time zone or its options.
            on_invalid(error)
            continue
        try:
            # `before_add` hooks must not see the trace or request that happens to fire it.
            task_rows = [
                Context().run(context.build_task_row, schedule, each, now) for each in occurrences
            ]
        except Exception as error:  # A hook's exception must not stop the other schedules.
            reason = format_exception(error)
            on_invalid(InvalidSchedule(f"Schedule {row.name!r} can't add its task: {reason}"))
            continue
        advanced_row = row._replace(
            next_run_at=next_run_at - offset,
            last_scheduled_for=occurrences[-1] - offset,
            last_run_at=now,
            last_status=None,
        )
        yield _FiringPlan(advanced_row, task_rows, schedule.allow_overlap)


def _compute_occurrences(
    schedule: Schedule, first_occurrence: datetime, now: datetime
) -> tuple[list[datetime], datetime]:
    """Return the occurrences to fire at `now`, and the occurrence that follows them."""
    occurrences = [first_occurrence]
    limit = _MAX_OCCURRENCES_PER_ROUND if schedule.allow_overlap else 1
    while True:
        following = schedule._find_next_occurrence(occurrences[-1] + _TIMESTAMP_TOLERANCE)
        following = following.astimezone(UTC)
        if following > now or (schedule.catch_up and len(occurrences) == limit):
            return occurrences, following
        if schedule.catch_up:
            occurrences.append(following)
        else:
            occurrences = [max(following, schedule._find_latest_occurrence(now).astimezone(UTC))]


def _apply_plans(
    store: Store, plans: Sequence[_FiringPlan], executor: SqlExecutor
) -> tuple[list[int], list[_FiringPlan]]:
    """Apply the plans whose rows are unchanged. Return the task ids, and those plans."""
    locked_names = _table.lock_unchanged_rows(executor, store, [plan.row for plan in plans])
    applied_plans = [plan for plan in plans if plan.row.name in locked_names]
    added_tasks = _add_tasks(executor, store, applied_plans)
    last_task_ids = {task.schedule_name: task.id for task in added_tasks}
    rows = [plan.row._replace(last_task_id=last_task_ids[plan.row.name]) for plan in applied_plans]
    _table.save_rows(executor, store, rows, _FIRING_COLUMNS)
    return [task.id for task in added_tasks], applied_plans


def _add_tasks(
    executor: SqlExecutor, store: Store, plans: Sequence[_FiringPlan]
) -> list[_AddedTask]:
    """Add the tasks of `plans`. Each schedule's tasks are returned in order of occurrence."""
    unkeyed_rows: list[NewRow] = []
    unkeyed_names: set[str] = set()
    keyed_rows: list[tuple[str, NewRow]] = []
    for plan in plans:
        for task_row in plan.task_rows:
            if get_key_hash(task_row):
                keyed_rows.append((plan.row.name, task_row))
            else:
                unkeyed_rows.append(task_row)
                unkeyed_names.add(plan.row.name)
    added_tasks = []
    if unkeyed_rows:
        # These schedules are locked, so this transaction added all their tasks above `max_id`.
        max_id = executor.fetch_scalar(_build_max_task_id_query(store)) or 0
        for batch in bulk.batch_by_size(unkeyed_rows, estimate_row_bytes):
            enqueue.add_many(executor, store, batch)
        parameters = {"names": sorted(unkeyed_names), "max_id": max_id}
        rows = executor.fetch_all(_build_added_tasks_query(store), parameters)
        added_tasks = sorted(map(_AddedTask._make, rows))
    # A row with a key may merge with an existing task, whose id only `add_one` returns.
    return added_tasks + [
        _AddedTask(enqueue.add_one(executor, store, task_row), schedule_name)
        for schedule_name, task_row in keyed_rows
    ]


@cache_statement
def _build_earliest_run_query(store: Store) -> Select:
    # With any further condition, PostgreSQL sorts all the rows until it has statistics.
    c, now = store.tables.schedules.c, store.tables.now
    query = sa.select(c.next_run_at, now).where(c.app == store.app, c.next_run_at.is_not(None))
    return query.order_by(c.next_run_at).limit(1)


@cache_statement
def _build_future_run_query(store: Store) -> Select:
    c, now = store.tables.schedules.c, sa.bindparam("now", type_=store.tables.now.type)
    query = sa.select(c.next_run_at).where(c.app == store.app, c.next_run_at > now)
    return query.order_by(c.next_run_at).limit(1)


@cache_statement
def _build_max_task_id_query(store: Store) -> Select:
    return sa.select(sa.func.max(store.tasks.c.id))


@cache_statement
def _build_added_tasks_query(store: Store) -> Select:
    c = store.tasks.c
    query = sa.select(c.id, c.schedule).where(
        store.app_filter,
        c.schedule.in_(sa.bindparam("names", expanding=True)),
        c.id > sa.bindparam("max_id"),
    )
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_schedule)
