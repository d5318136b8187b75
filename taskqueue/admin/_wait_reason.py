"""Why a task is not running. It reads only stored state, so it needs no handler's module."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from math import isfinite
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.durations import format_duration
from taskqueue._model.limits import Limit
from taskqueue._model.text import format_count, format_value
from taskqueue._store import leases, pauses, read
from taskqueue._store.constraints.buckets import read_buckets
from taskqueue._store.constraints.limit_definitions import (
    Definitions,
    compute_bucket_hash,
    read_bucket_limits,
    read_definitions,
)
from taskqueue._store.constraints.lock_order import select_key_queue
from taskqueue._store.index_columns import clamp_priority, compute_sort_key, has_fairness_key
from taskqueue._store.routes import RouteHead, select_route
from taskqueue._store.rows import compute_lock_hash
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue._store.tables import READY_GROUP, SIGNAL_GROUP, SUSPECT_GROUP
from taskqueue._store.task_queries import select_running
from taskqueue._store.workflows.steps import StepKind
from taskqueue.admin import _workflow
from taskqueue.admin._backlog import get_ready_routes
from taskqueue.admin._counts import Count, build_limited_subquery

WaitKind = Literal[
    "cancellation",
    "expiry",
    "dependency",
    "subtask",
    "signal",
    "sleep",
    "retry_delay",
    "scheduled",
    "paused",
    "lock_key",
    "limit",
    "no_worker",
    "isolation",
    "batch",
    "backlog",
]

_MAX_COUNT_PER_ROUTE = 10_000
_MAX_INDEX_ENTRY_COUNT = 15_000  # For all routes together.
_LOCK_KEY_SAMPLE_SIZE = 200


@dataclass(frozen=True, slots=True)
class WaitReason:
    """Why a task is not running. `str()` returns `message`.

    `task_id` is the task to look at, and `name` is the signal, sleep, type, lock key or limit.
    `limit_key` is the value of that limit's key field. `until` is when the wait ends, if known.
    `position` is the position in the backlog, from 1.
    """

    kind: WaitKind
    message: str
    task_id: int | None = None
    name: str | None = None
    limit_key: str | None = None
    until: datetime | None = None
    position: Count | None = None

    def __str__(self) -> str:
        return self.message


class _BatchWait(NamedTuple):
    max_size: int
    until: datetime


class _TaskRow(NamedTuple):
    id: int
    name: str
    payload_type: str
    status: str
    priority: int
    attempts: int
    scheduled_at: datetime
    expires_at: datetime | None
    pending_group: int | None
    cancel_requested: int
    unfinished_count: int | None
    fairness_hash: int | None
    lock_hash: int | None
    lock_key: str | None
    error: str | None


def read_task_row(executor: SqlExecutor, store: Store, task_id: int) -> _TaskRow | None:
    c = store.tasks.c
    query = sa.select(
        *(clamp_priority(c[name]) if name == "priority" else c[name] for name in _TaskRow._fields)
    )
    query = store.queries.add_index_hint(query, store.tasks, None)
    rows = executor.fetch_all(query.where(c.id == task_id, store.app_filter))
    return next(map(_TaskRow._make, rows), None)


def get_wait_reason(executor: SqlExecutor, store: Store, task: _TaskRow) -> WaitReason | None:
    if task.status == "running" and task.cancel_requested:
        message = "Cancellation was requested. The task ends when its worker has stopped it."
        return WaitReason("cancellation", message)
    return _WaitChecks(executor, store, task).find_reason() if task.status == "pending" else None


class _WaitChecks:
    """A claim blocks a task only when it reaches it, so each check reads the cause itself."""

    def __init__(self, executor: SqlExecutor, store: Store, task: _TaskRow) -> None:
        self._executor = executor
        self._store = store
        self._task = task
        self._now = store.get_now(executor)

    def find_reason(self) -> WaitReason:
        return (
            self._check_expiry()
            or self._check_related_tasks()
            or self._check_steps()
            or self._check_due_time()
            or self._check_pause()
            or self._check_lock_key()
            or self._check_limits()
            or self._check_workers()
            or self._check_isolation()
            or self._check_batch()
            or self._describe_backlog()
        )

    @cached_property
    def _paused_types(self) -> frozenset[str]:
        return pauses.get_paused_types(self._executor, self._store)

    @cached_property
    def _limit_definitions(self) -> list[Definitions]:
        return read_definitions(self._executor, self._store)

    @cached_property
    def _ready_routes(self) -> list[RouteHead]:
        return get_ready_routes(self._executor, self._store)

    @cached_property
    def _live_selections(self) -> list[Selection]:
        """What each live runner serves, except those that run only other tasks."""
        is_suspect = self._task.pending_group == SUSPECT_GROUP
        return [
            selection
            for selection in leases.get_live_selections(self._executor, self._store)
            if selection.task_id in (None, self._task.id)
            and (is_suspect or not selection.max_suspect_interruptions)
        ]

    @cached_property
    def _serving_selections(self) -> list[Selection]:
        task = self._task
        return [s for s in self._live_selections if s.serves_route(task.name, task.payload_type)]

    def _is_competing(self, name: str, task_type: str) -> bool:
        """Whether a worker that serves the task, or any future one, may claim this route."""
        selections = self._serving_selections or [Selection()]
        return task_type not in self._paused_types and any(
            selection.serves_route(name, task_type) for selection in selections
        )

    def _format_time(self, timestamp: datetime) -> str:
        delay = format_duration(max((timestamp - self._now).total_seconds(), 0))
        return f"{timestamp:%Y-%m-%d %H:%M:%SZ}, in {delay}"

    def _check_expiry(self) -> WaitReason | None:
        if (expires_at := self._task.expires_at) is None or expires_at > self._now:
            return None
        message = "The task is past its expiry time, so the next worker marks it as expired."
        return WaitReason("expiry", message)

    def _check_related_tasks(self) -> WaitReason | None:
        if not self._task.unfinished_count:
            return None
        workflow = _workflow.get_workflow(self._executor, self._store, self._task.id, 10)
        if workflow is None or not workflow.waiting_for:
            return None
        is_dependent = bool(workflow.dependencies.unfinished_count)
        group = workflow.dependencies if is_dependent else workflow.subtasks
        return WaitReason(
            "dependency" if is_dependent else "subtask",
            f"The task waits for {workflow.waiting_for}.",
            task_id=next((task.id for task in group.unfinished_tasks), None),
        )

    def _check_steps(self) -> WaitReason | None:
        task = self._task
        if task.pending_group != SIGNAL_GROUP and task.scheduled_at <= self._now:
            return None  # One of an async handler's waits has ended, which is enough to resume it.
        waits = _workflow.read_step_waits(self._executor, self._store, task.id)
        if not waits:
            return None
        return WaitReason(
            "signal" if waits[0].kind == StepKind.SIGNAL else "sleep",
            f"The task waits for {', '.join(map(str, waits))}.",
            name=waits[0].name,
            until=waits[0].deadline,
        )

    def _check_due_time(self) -> WaitReason | None:
        task, due_at = self._task, self._task.scheduled_at
        if due_at <= self._now:
            return None
        time_text = self._format_time(due_at)
        if task.error and task.attempts:
            message = f"Attempt {task.attempts} failed, and the retry delay ends at {time_text}."
            return WaitReason("retry_delay", message, until=due_at)
        message = f"The task is not due until its scheduled time: {time_text}."
        return WaitReason("scheduled", message, until=due_at)

    def _check_pause(self) -> WaitReason | None:
        if (task_type := self._task.payload_type) not in self._paused_types:
            return None
        return WaitReason("paused", f"The task's type {task_type!r} is paused.", name=task_type)

    def _check_lock_key(self) -> WaitReason | None:
        store, task, c = self._store, self._task, self._store.tasks.c
        if not task.lock_key:
            return None
        # A row from plain SQL has no hash until a worker promotes it.
        lock_hash = task.lock_hash or compute_lock_hash(store.app, task.lock_key)
        bucket = read_buckets(self._executor, store, [lock_hash])[0].get(lock_hash)
        other_id = bucket.owner_task_id if bucket else None
        if bucket and not other_id:
            query = select_running(store, sa.func.min(c.id))
            query = query.where(c.lock_hash == lock_hash)
            other_id = self._executor.fetch_scalar(query)
        relation = "holds it" if other_id else "precedes this task"
        other_id = other_id or self._find_lock_predecessor(lock_hash)
        if other_id in (None, task.id):
            return None
        message = (
            f"The task waits for the lock key {format_value(task.lock_key)}: "
            f"task {other_id} {relation}."
        )
        return WaitReason("lock_key", message, task_id=other_id, name=task.lock_key)

    def _find_lock_predecessor(self, lock_hash: int) -> int | None:
        task, c = self._task, self._store.tasks.c
        columns = c.name, c.payload_type, c.lock_sort_key, c.scheduled_at, c.id
        query = select_key_queue(self._store, sa.literal(lock_hash, sa.BigInteger()), *columns)
        own_order = [-task.priority, task.scheduled_at, task.id]
        for name, task_type, *order in self._executor.fetch_all(query.limit(_LOCK_KEY_SAMPLE_SIZE)):
            if order < own_order and self._is_competing(name, task_type):
                return int(order[-1])
        return None

    def _check_limits(self) -> WaitReason | None:
        limits = [
            definitions.history[-1]
            for definitions in self._limit_definitions
            if self._task.name in definitions.handler_names
        ]
        has_keys = any(limit.key for limit in limits)
        task = read.get_task(self._executor, self._store, self._task.id) if has_keys else None
        for limit in limits:
            key = limit.get_key_text(task.payload) if task and limit.key else None
            if limit.key and key is None:
                return None  # A claim fails such a task, which needs no permit.
            if reason := self._check_limit(limit, key):
                return reason
        return None

    def _check_limit(self, limit: Limit, key: str | None) -> WaitReason | None:
        executor, store = self._executor, self._store
        bucket_hash = compute_bucket_hash(store, limit.name, key)
        buckets, now = read_buckets(executor, store, [bucket_hash])
        effective_limits, _ = read_bucket_limits(executor, store, {bucket_hash: limit.name})
        count, until = effective_limits.get(bucket_hash, limit).count, None
        if not count:
            cause = "an override has set its count to 0"
        elif (bucket := buckets.get(bucket_hash)) is None:
            return None
        else:
            bucket.reservations.pop(self._task.id, None)
            if bucket.free_count:
                return None
            cause = f"it allows {format_count(count, 'running task')}, and no permit is free"
            if limit.period and isfinite(reopens_at := bucket.get_reopening_time(now)):
                until = datetime.fromtimestamp(reopens_at, UTC)
                cause = (
                    f"it allows {format_count(count, 'start')} in {format_duration(limit.period)}, "
                    f"and the next permit is free at {self._format_time(until)}"
                )
        subject = f"{'rate' if limit.period else 'concurrency'} limit {limit.name!r}"
        if key is not None:
            subject += f" with {limit.key}={format_value(key)}"
        message = f"The task waits for the {subject}: {cause}."
        return WaitReason("limit", message, name=limit.name, limit_key=key, until=until)

    def _check_workers(self) -> WaitReason | None:
        if self._serving_selections:
            return None
        name, task_type = self._task.name, self._task.payload_type
        message = f"No live worker has the handler {name!r} and serves the type {task_type!r}."
        if not self._live_selections:
            message = (
                "There is no live worker. The task is due, and waits for the next "
                f"{self._store.format_command('process')} or `work` that has the handler {name!r} "
                f"and serves the type {task_type!r}."
            )
        elif not any(selection.serves_names({name}) for selection in self._live_selections):
            message = f"No live worker has the handler {name!r}."
        return WaitReason("no_worker", message, position=self._count_position())

    def _check_isolation(self) -> WaitReason | None:
        if self._task.pending_group != SUSPECT_GROUP:
            return None
        message = "The task was running when its process crashed, so it waits for an isolated one."
        return WaitReason("isolation", message)

    def _check_batch(self) -> WaitReason | None:
        if not (wait := self._find_batch_wait(self._task.name)):
            return None
        message = (
            f"The task waits for its batch to reach {format_count(wait.max_size, 'task')}, "
            f"or for max_wait to end at {self._format_time(wait.until)}."
        )
        return WaitReason("batch", message, until=wait.until)

    def _find_batch_wait(self, name: str) -> _BatchWait | None:
        """Return the wait of an incomplete batch of `name`, unless a serving worker skips it."""
        store, task, c = self._store, self._task, self._store.tasks.c
        selections = [each for each in self._serving_selections if each.serves_names({name})]
        waits = [
            (max_size, max_wait)
            for selection in selections
            for batch_name, max_size, max_wait in selection.batch_waits
            if batch_name == name
        ]
        if not waits or len(waits) < len(selections):
            return None
        max_size, max_wait = map(min, zip(*waits, strict=True))
        max_size = min(max_size, store.queries.max_batch_size)
        query = select_route(store, READY_GROUP, c.scheduled_at, c.pending_expires_at)
        rows: list[Sequence[Any]] = [
            row
            for head in self._ready_routes
            if head.name == name and self._is_competing(*head.route)
            for row in self._executor.fetch_all(query.limit(max_size), head.route_parameters)
        ]
        if len(rows) >= max_size:
            return None
        if name == task.name:  # It may not be in the ready group yet.
            rows.append((task.scheduled_at, task.expires_at))
        if not rows:
            return None
        until = min(due_at for due_at, _ in rows) + timedelta(seconds=max_wait)
        would_expire = any(expires_at and expires_at < until for _, expires_at in rows)
        return None if would_expire or until <= self._now else _BatchWait(max_size, until)

    def _describe_backlog(self) -> WaitReason:
        position = self._count_position()
        message = (
            f"The task is due, at position {position.value:,}"
            f"{' or later' if position.capped else ''} in the backlog."
        )
        return WaitReason("backlog", message, position=position)

    def _count_position(self) -> Count:
        """Count the ready tasks that precede the task. Fairness keys make it a lower bound."""
        store, task, c = self._store, self._task, self._store.tasks.c
        sort_key = compute_sort_key(task.priority, task.fairness_hash)
        closed_names = {
            name
            for definitions in self._limit_definitions
            if not (limit := definitions.history[-1]).key and self._check_limit(limit, None)
            for name in definitions.handler_names
        }
        heads = [
            head
            for head in self._ready_routes
            if head.claim_order < (sort_key, task.scheduled_at, task.id)
            and head.name not in closed_names
            and self._is_competing(*head.route)
        ]
        # A claim passes the tasks that wait for their batch to fill.
        waiting_names = {*filter(self._find_batch_wait, {head.name for head in heads})}
        heads = [head for head in heads if head.name not in waiting_names]
        sample_size = min(_MAX_INDEX_ENTRY_COUNT // max(len(heads), 1), _MAX_COUNT_PER_ROUTE)
        route_query = select_route(store, READY_GROUP, c.sort_key, c.scheduled_at, c.id)
        sample = build_limited_subquery(route_query, sample_size).c
        is_earlier = sa.or_(
            sample.scheduled_at < task.scheduled_at,
            sa.and_(sample.scheduled_at == task.scheduled_at, sample.id < task.id),
        )
        has_higher_priority = sample.sort_key <= compute_sort_key(task.priority + 1)
        query = sa.select(sa.func.count(sample.id)).where(
            sa.or_(has_higher_priority, sa.and_(sample.sort_key == sort_key, is_earlier))
        )
        counts = [self._executor.fetch_scalar(query, head.route_parameters) for head in heads]
        has_keys = has_fairness_key([sort_key, *(head.sort_key for head in heads)])
        return Count(sum(counts) + 1, has_keys or sample_size in counts)
