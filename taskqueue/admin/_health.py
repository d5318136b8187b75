"""Health checks: overdue tasks, overdue schedules and expired leases."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.durations import format_duration
from taskqueue._store import leases, pauses, schema
from taskqueue._store.store import Store
from taskqueue._store.tables import DEPENDENT_GROUP, SIGNAL_GROUP
from taskqueue._store.workflows.steps import StepState
from taskqueue.admin._backlog import get_oldest_due_times


@dataclass(frozen=True, slots=True)
class Health:
    """The result of a health check. `ok`, and its truth value, are true if `problems` is empty.

    Each problem is a message that states its cause and how to fix it.
    """

    ok: bool
    problems: list[str]

    def __bool__(self) -> bool:
        return self.ok


def find_problems(store: Store, max_age_seconds: float) -> list[str]:
    # A store's own check may be seconds old, and another host may have upgraded the schema since.
    schema.check_version(store.database, store.tables)

    def run_checks(executor: SqlExecutor) -> list[str]:
        now = store.get_now(executor)
        cutoff = now - timedelta(seconds=max_age_seconds)
        paused_types = pauses.get_paused_types(executor, store)
        return [
            *_check_task_types(executor, store, now, cutoff, paused_types),
            *_check_schedules(executor, store, now, cutoff, paused_types),
            *_check_leases(executor, store),
        ]

    return store.search(run_checks)


def _check_task_types(
    executor: SqlExecutor,
    store: Store,
    now: datetime,
    cutoff: datetime,
    paused_types: Collection[str],
) -> Iterator[str]:
    for task_type, due_at in sorted(
        get_oldest_due_times(executor, store, now, paused_types).items()
    ):
        if due_at < cutoff:
            yield (
                f"A task of type {task_type!r} has been due for {_format_age(now, due_at)}. "
                "Check that a worker serves this type, has its handler, and is not overloaded."
            )


def _check_schedules(
    executor: SqlExecutor,
    store: Store,
    now: datetime,
    cutoff: datetime,
    paused_types: Collection[str],
) -> Iterator[str]:
    schedules, task = store.tables.schedules, store.tasks.c
    c, steps = schedules.c, store.tables.steps.c
    is_suspended = sa.or_(
        task.pending_group == DEPENDENT_GROUP,
        task.pending_group == SIGNAL_GROUP,
        sa.and_(
            task.status == "pending",
            task.scheduled_at > now,
            sa.exists().where(steps.task_id == task.id, steps.state == str(StepState.WAITING)),
        ),
    )
    query = (
        sa.select(c.name, c.source, c.next_run_at, task.id, task.status, task.payload_type)
        .select_from(schedules.outerjoin(store.tasks, task.id == c.last_task_id))
        .where(c.app == store.app, c.next_run_at < cutoff)
        .where(sa.case((is_suspended, 1), else_=0) == 0)
        .order_by(c.name)
    )
    for name, source, due_at, task_id, status, task_type in executor.fetch_all(query):
        if status == "pending" and task_type in paused_types:
            continue
        hint = f"Check that {store.format_command('process')} or `work` runs."
        if status in ("pending", "running"):
            hint = f"Its last task, {task_id}, is still {status}."
        elif source and source.startswith("module:"):
            hint = (
                f"Only a process that declares it fires it: check that one with {source!r} runs. "
                f"If it was removed from the code, run {store.format_command('schedule delete')}."
            )
        yield f"Schedule {name!r} has been due for {_format_age(now, due_at)}. {hint}"


def _check_leases(executor: SqlExecutor, store: Store) -> Iterator[str]:
    hint = f"Any {store.format_command('process')} or `work` requeues its tasks."
    for lease in leases.get_leases(executor, store):
        if lease.seconds_left < 0:
            age = format_duration(-lease.seconds_left)
            yield f"The lease of worker {lease.worker_name!r} expired {age} ago. {hint}"
    if leases.find_runners_without_lease(executor, store):
        yield f"A worker has claimed tasks but has no lease. {hint}"


def _format_age(now: datetime, due_at: datetime) -> str:
    return format_duration((now - due_at).total_seconds())
