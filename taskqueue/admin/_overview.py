"""A snapshot of a queue: counts, due task ages and workers."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

import msgspec
import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import FINAL_STATUSES, STATUSES, Status
from taskqueue._store import leases, pauses
from taskqueue._store.routes import select_route
from taskqueue._store.run_statistics import read_types
from taskqueue._store.store import Store
from taskqueue._store.tables import READY_GROUP
from taskqueue._store.task_queries import select_running
from taskqueue.admin import _backlog
from taskqueue.admin._counts import (
    Count,
    build_count_query,
    build_finished_count_query,
    build_limited_subquery,
    sum_counts,
)
from taskqueue.admin._filter import TaskFilter, build_status_query

_MAX_TASKS_PER_WORKER = 10
_ACTIVE_TYPE_PERIOD = timedelta(days=1)
_MAX_OTHER_APPS = 25
_MAX_RECOUNTED_ROUTES = 100
_OVERDUE_SECONDS = 120  # A worker that cron starts every minute leaves no task waiting this long.
_TOTAL_LIMIT_FACTOR = 10  # A status's total reads only an index, so its limit is higher.
_INDEX_ENTRIES_PER_ROW = 10  # Index entries that can be counted for the cost of reading one row.


@dataclass(frozen=True, slots=True)
class TypeState:
    """One task type's counts by status, and the age in seconds of its oldest due task.

    `oldest_due_age` is `None` if no task is due, or if the type is paused. It ignores the
    tasks that wait for an exhausted limit.
    """

    type: str
    counts: dict[Status, Count]
    oldest_due_age: float | None
    paused: bool


@dataclass(frozen=True, slots=True)
class HeldTask:
    """A task that a worker has claimed: it is running or about to run."""

    id: int
    name: str
    type: str
    started_at: datetime
    progress: tuple[float, float | None] | None


@dataclass(frozen=True, slots=True)
class Worker:
    """A process with a lease. `running` counts its claimed tasks; `tasks` has the first ten."""

    name: str
    started_at: datetime
    renewed_at: datetime
    running: int
    tasks: list[HeldTask]


@dataclass(frozen=True, slots=True)
class OtherApp:
    """Another app in the same table, and the age in seconds of its oldest due task."""

    app: str
    oldest_due_age: float


@dataclass(frozen=True, slots=True)
class Overview:
    """The state of an app at the database time `now`.

    `workers` have a valid lease, and `lapsed_workers` an expired one. `other_apps` have had a task
    due for two minutes, or for any duration if this app has no tasks.
    """

    app: str
    now: datetime
    counts: dict[Status, Count]
    oldest_due_age: float | None
    types: list[TypeState]
    paused_types: list[str]
    workers: list[Worker]
    lapsed_workers: list[Worker]
    other_apps: list[OtherApp]

    @property
    def capped_statuses(self) -> list[Status]:
        """The statuses whose counts by type are lower bounds."""
        return [status for status in STATUSES if any(t.counts[status].capped for t in self.types)]


def get_overview(executor: SqlExecutor, store: Store, limit: int | None) -> Overview:
    """Return the overview, counting about `limit` tasks per status, or all if it is `None`."""
    now = store.get_now(executor)
    paused = pauses.get_paused_types(executor, store)
    due_times = _backlog.get_oldest_due_times(executor, store, now, paused)
    ages = {task_type: (now - due_at).total_seconds() for task_type, due_at in due_times.items()}
    type_counts = {status: _count_by_type(executor, store, status, limit) for status in STATUSES}
    type_names = paused.union(due_times, *(by_type for by_type, _ in type_counts.values()))
    if any(capped for _, capped in type_counts.values()):  # The samples may miss a small type.
        type_names |= read_types(executor, store, now - _ACTIVE_TYPE_PERIOD)
    types = [
        TypeState(
            task_type,
            {
                status: Count(by_type.get(task_type, 0), capped)
                for status, (by_type, capped) in type_counts.items()
            },
            ages.get(task_type),
            task_type in paused,
        )
        for task_type in sorted(type_names)
    ]
    counts = {status: sum_counts(state.counts[status] for state in types) for status in STATUSES}
    for status in FINAL_STATUSES:
        if limit and counts[status].capped:
            counts[status] = _count_finished(executor, store, status, _TOTAL_LIMIT_FACTOR * limit)
    other_apps = _find_overdue_apps(executor, store, now, _OVERDUE_SECONDS if types else 0)
    oldest_age = max(ages.values(), default=None)
    live, expired = _get_workers(executor, store)
    return Overview(
        store.app, now, counts, oldest_age, types, sorted(paused), live, expired, other_apps
    )


def _count_finished(executor: SqlExecutor, store: Store, status: Status, limit: int) -> Count:
    query = build_status_query(store, status, TaskFilter(), store.tasks.c.finished_at)
    count = executor.fetch_scalar(build_finished_count_query(store, query, limit))
    return Count(count, count == limit)


def _count_by_type(
    executor: SqlExecutor, store: Store, status: Status, limit: int | None
) -> tuple[dict[str, int], bool]:
    """Count the first `limit` tasks in `status` by type. Also return whether that is capped."""
    c = store.tasks.c
    (type_column,) = build_limited_subquery(
        build_status_query(store, status, TaskFilter(), c.payload_type), limit
    ).c
    query = sa.select(type_column, sa.func.count()).group_by(type_column)
    by_type: dict[str, int] = dict(map(tuple, executor.fetch_all(query)))
    if limit is None or sum(by_type.values()) < limit:
        return by_type, False
    # Count each type separately, so that one large backlog does not hide the others.
    if status == "pending":
        routes = _backlog.get_ready_routes(executor, store)
        ready_counts: Counter[str] = Counter()
        for head in routes[:_MAX_RECOUNTED_ROUTES]:
            query = build_count_query(
                select_route(store, READY_GROUP, c.id),
                _INDEX_ENTRIES_PER_ROW * limit // len(routes),
            )
            ready_counts[head.payload_type] += executor.fetch_scalar(query, head.route_parameters)
        by_type = dict(Counter(by_type) | ready_counts)
    return by_type, True


def _get_workers(executor: SqlExecutor, store: Store) -> tuple[list[Worker], list[Worker]]:
    """Return the workers with a valid lease, and those with an expired lease."""
    c = store.tasks.c
    # Without an argument, Firebird's dialect omits the parentheses of row_number().
    task_number = (
        sa.func.row_number(sa.text(""))
        .over(partition_by=c.runner_id, order_by=c.id)
        .label("task_number")
    )
    count = sa.func.count().over(partition_by=c.runner_id).label("task_count")
    task_columns = (c.id, c.name, c.payload_type, c.started_at, c.progress)
    running = select_running(store, task_number, count, c.runner_id, *task_columns).subquery()
    first_tasks_query = (
        sa.select(running)
        .where(running.c.task_number <= _MAX_TASKS_PER_WORKER)
        .order_by(running.c.id)
    )
    counts, tasks = {}, defaultdict(list)
    rows = executor.fetch_all(first_tasks_query)
    for _, task_count, runner_id, task_id, name, task_type, started_at, progress_json in rows:
        progress = tuple(msgspec.json.decode(progress_json)) if progress_json else None
        tasks[runner_id].append(HeldTask(task_id, name, task_type, started_at, progress))
        counts[runner_id] = task_count
    live: list[Worker] = []
    expired: list[Worker] = []
    for lease in sorted(leases.get_leases(executor, store), key=lambda lease: lease.worker_name):
        running_count, held_tasks = counts.get(lease.runner_id, 0), tasks[lease.runner_id]
        worker = Worker(
            lease.worker_name, lease.started_at, lease.renewed_at, running_count, held_tasks
        )
        (expired if lease.seconds_left < 0 else live).append(worker)
    return live, expired


def _find_overdue_apps(
    executor: SqlExecutor, store: Store, now: datetime, min_age_seconds: float
) -> list[OtherApp]:
    other_apps = []
    for app in islice(
        (app for app in _backlog.iterate_apps(executor, store) if app != store.app), _MAX_OTHER_APPS
    ):
        app_store = store.copy_for_app(app)
        paused = pauses.get_paused_types(executor, app_store)
        if due_times := _backlog.get_oldest_due_times(executor, app_store, now, paused):
            other_apps.append(OtherApp(app, (now - min(due_times.values())).total_seconds()))
    return [other for other in other_apps if other.oldest_due_age >= min_age_seconds]
