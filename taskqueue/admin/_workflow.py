"""A task's steps, signals and related tasks, read at a cost that is independent of their number."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Expression
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import Status
from taskqueue._store.store import Store
from taskqueue._store.task_queries import select_by_ids
from taskqueue._store.workflows.edges import (
    Edge,
    EdgeKind,
    EdgeState,
    compute_edge_state,
    find_own_edges,
)
from taskqueue._store.workflows.steps import StepKind, StepState
from taskqueue.admin._counts import Count, build_count_query

MAX_LISTED_COUNT = 500
_SAMPLE_SIZE = 1000  # The edges or signals that one query reads.
_MAX_CAUSE_DEPTH = 200  # The cancelled dependencies that are followed to find the first failure.
_MAX_VALUE_BYTES = 1000
_MAX_NAMED_WAIT_COUNT = 3


@dataclass(frozen=True, slots=True)
class Step:
    """A checkpoint. `kind` is `step`, `sleep`, `signal` or `subtasks`.

    `state` is `waiting`, `finished` or `timed out`. A `result` over 1,000 bytes is omitted.
    """

    name: str
    kind: str
    state: str
    created_at: datetime
    deadline: datetime | None
    result: Any
    is_result_omitted: bool


@dataclass(frozen=True, slots=True)
class Signal:
    """A signal that was sent to a task. A `payload` over 1,000 bytes is omitted."""

    name: str
    sent_at: datetime
    payload: Any
    is_payload_omitted: bool


@dataclass(frozen=True, slots=True)
class RelatedTask:
    """A dependency, subtask, dependent or parent. `retry_error` is a pending task's last error."""

    id: int
    name: str
    status: Status
    retry_error: str | None = None


@dataclass(frozen=True, slots=True)
class RelatedTasks:
    """The number of a task's dependencies or subtasks, how many have finished, and some of them.

    `tasks` prefers those that have failed or are unfinished, among the first 1,000.
    `status_counts` covers those 1,000.
    """

    count: int = 0
    finished_count: int = 0
    tasks: Sequence[RelatedTask] = ()
    status_counts: Mapping[Status, int] = field(default_factory=dict, hash=False)

    @property
    def unfinished_count(self) -> int:
        return self.count - self.finished_count

    @property
    def unfinished_tasks(self) -> list[RelatedTask]:
        return [task for task in self.tasks if task.status in ("pending", "running")]


@dataclass(frozen=True, slots=True)
class Workflow:
    """A task's part in a workflow. `steps` has the latest ones, oldest first.

    `waiting_for` describes what a pending task waits for. `failed_dependency_count` counts the
    required dependencies that have failed, expired, or been cancelled or deleted. `failure_cause`
    is the task to retry for one of them: `None` if it was deleted or was not found.
    """

    waiting_for: str | None = None
    failed_dependency_count: int = 0
    failure_cause: RelatedTask | None = None
    steps: Sequence[Step] = ()
    step_count: int = 0
    signals: Sequence[Signal] = ()
    signal_count: Count = field(default_factory=Count)
    dependencies: RelatedTasks = RelatedTasks()
    subtasks: RelatedTasks = RelatedTasks()
    parent: RelatedTask | None = None
    dependents: Sequence[RelatedTask] = ()
    dependent_count: Count = field(default_factory=Count)
    dependent_status_counts: Mapping[Status, int] = field(default_factory=dict, hash=False)


class StepWait(NamedTuple):
    name: str
    kind: str
    deadline: datetime | None

    def __str__(self) -> str:
        subject = "the end of sleep" if self.kind == StepKind.SLEEP else "signal"
        deadline = f" (until {self.deadline:%Y-%m-%d %H:%M:%SZ})" if self.deadline else ""
        return f"{subject} {self.name!r}{deadline}"


class _TaskRow(NamedTuple):
    id: int
    name: str
    status: Status
    is_linked: int | None
    unfinished_count: int | None
    failed_count: int | None
    cancelled_by: int | None
    error: str | None

    def to_related_task(self) -> RelatedTask:
        retry_error = self.error if self.status == "pending" else None
        return RelatedTask(self.id, self.name, self.status, retry_error)


def get_workflow(executor: SqlExecutor, store: Store, task_id: int, limit: int) -> Workflow | None:
    """Return `None` for an unknown task. Each list has at most `limit` items."""
    reader = _WorkflowReader(executor, store, limit)
    if (task := reader.read_tasks([task_id]).get(task_id)) is None:
        return None
    return reader.read_workflow(task) if task.is_linked else Workflow()


class _WorkflowReader:
    def __init__(self, executor: SqlExecutor, store: Store, limit: int) -> None:
        self._executor = executor
        self._store = store
        self._limit = limit

    def read_tasks(self, task_ids: Sequence[int]) -> dict[int, _TaskRow]:
        store, c = self._store, self._store.tasks.c
        query = select_by_ids(store, *(c[name] for name in _TaskRow._fields))
        rows = store.fetch_in_batches(self._executor, query.where(store.app_filter), task_ids)
        return {task.id: task for task in map(_TaskRow._make, rows)}

    def read_workflow(self, task: _TaskRow) -> Workflow:
        tables = self._store.tables
        dependencies, subtasks = self._read_awaited_tasks(task)
        parent, dependent_ids, dependent_count = self._read_dependents(task.id)
        signal_count = self._count_rows(tables.signals, task.id, _SAMPLE_SIZE)
        is_pending = task.status == "pending"
        return Workflow(
            self._describe_wait(task.id, dependencies, subtasks) if is_pending else None,
            task.failed_count or 0,
            self._find_failure_cause(task),
            self._read_steps(task.id),
            self._count_rows(tables.steps, task.id, None),  # A run has at most 10,000.
            self._read_signals(task.id),
            Count(signal_count, signal_count == _SAMPLE_SIZE),
            dependencies,
            subtasks,
            parent,
            self._read_related_tasks(dependent_ids[: self._limit]),
            dependent_count,
            self._count_statuses(dependent_ids),
        )

    def _count_rows(self, table: sa.Table, task_id: int, limit: int | None) -> int:
        query = sa.select(table.c.name).where(table.c.task_id == task_id)
        return int(self._executor.fetch_scalar(build_count_query(query, limit)))

    def _select_value(self, column: Expression) -> tuple[Expression, Expression]:
        """Return the columns of a JSON value if it is short, and of whether it is omitted."""
        size = self._store.dialect.build_byte_length(column)
        return sa.case((size <= _MAX_VALUE_BYTES, column)), sa.case((size > _MAX_VALUE_BYTES, 1))

    def _read_steps(self, task_id: int) -> list[Step]:
        c = self._store.tables.steps.c
        query = sa.select(
            c.name, c.kind, c.state, c.created_at, c.deadline, *self._select_value(c.result)
        )
        query = query.where(c.task_id == task_id).order_by(c.created_at.desc(), c.name.desc())
        rows = self._executor.fetch_all(query.limit(self._limit))
        steps = []
        for name, kind, state, created_at, deadline, result_json, is_omitted in reversed(rows):
            # The stored result of `run_subtasks` is internal: a range of edge ordinals.
            result = None if kind == StepKind.SUBTASKS else _decode_json(result_json)
            steps.append(Step(name, kind, state, created_at, deadline, result, bool(is_omitted)))
        return steps

    def _read_signals(self, task_id: int) -> list[Signal]:
        c = self._store.tables.signals.c
        query = sa.select(c.name, c.sent_at, *self._select_value(c.payload))
        query = query.where(c.task_id == task_id).order_by(c.name).limit(self._limit)
        return [
            Signal(name, sent_at, _decode_json(payload_json), bool(is_omitted))
            for name, sent_at, payload_json, is_omitted in self._executor.fetch_all(query)
        ]

    def _read_awaited_tasks(self, task: _TaskRow) -> tuple[RelatedTasks, RelatedTasks]:
        """Return the dependencies and the subtasks. Their ordinals give their numbers."""
        executor, store = self._executor, self._store
        steps, edges = store.tables.steps.c, store.tables.dependencies.c
        query = sa.select(steps.result).where(
            steps.task_id == task.id, steps.kind == str(StepKind.SUBTASKS)
        )
        ranges = [range(*_decode_json(text)) for text in executor.fetch_column(query)]
        dependency_edges = self._sample_dependency_edges(task.id)
        unfinished_count = task.unfinished_count or 0
        if not any(ranges):
            query = sa.select(sa.func.max(edges.ordinal)).where(edges.task_id == task.id)
            last_ordinal = executor.fetch_scalar(query)
            count = 0 if last_ordinal is None else last_ordinal + 1
            return self._summarize_edges(dependency_edges, count, unfinished_count), RelatedTasks()
        # One counter has both. The task has run, so only a retried dependency can be unfinished.
        retried_count = sum(edge.state == EdgeState.UNFINISHED for edge in dependency_edges)
        first_ordinal = min(each.start for each in ranges)
        subtask_edges = find_own_edges(executor, store, [task.id], first_ordinal, _SAMPLE_SIZE)
        return (
            self._summarize_edges(dependency_edges, first_ordinal, retried_count),
            self._summarize_edges(
                subtask_edges, sum(map(len, ranges)), unfinished_count - retried_count
            ),
        )

    def _sample_dependency_edges(self, task_id: int) -> list[Edge]:
        edges = find_own_edges(self._executor, self._store, [task_id], 0, _SAMPLE_SIZE)
        return [edge for edge in edges if edge.kind != EdgeKind.SUBTASK]

    def _summarize_edges(
        self, edges: list[Edge], count: int, unfinished_count: int
    ) -> RelatedTasks:
        edges = sorted(
            edges,
            key=lambda edge: (edge.state != EdgeState.FAILED, edge.state != EdgeState.UNFINISHED),
        )
        listed_edges = sorted(edges[: self._limit], key=lambda edge: edge.ordinal)
        tasks = self._read_related_tasks([edge.dependency_id for edge in listed_edges])
        status_counts = self._count_statuses([edge.dependency_id for edge in edges])
        # Each query has its own snapshot, so the two numbers may disagree.
        return RelatedTasks(
            count, min(count, max(0, count - unfinished_count)), tasks, status_counts
        )

    def _count_statuses(self, task_ids: Sequence[int]) -> dict[Status, int]:
        store, c = self._store, self._store.tasks.c
        rows = store.fetch_in_batches(self._executor, select_by_ids(store, c.status), task_ids)
        return dict(Counter(status for (status,) in rows))

    def _read_related_tasks(self, task_ids: Sequence[int]) -> list[RelatedTask]:
        tasks = self.read_tasks(task_ids)
        return [tasks[task_id].to_related_task() for task_id in task_ids if task_id in tasks]

    def _read_dependents(self, task_id: int) -> tuple[RelatedTask | None, list[int], Count]:
        """Return the parent, the first dependents' ids, and the number of dependents."""
        store, table = self._store, self._store.tables.dependencies
        query = sa.select(table.c.task_id, table.c.kind).where(table.c.dependency_id == task_id)
        query = store.queries.add_index_hint(query, table, store.tables.by_dependency)
        rows = self._executor.fetch_all(query.limit(_SAMPLE_SIZE))
        parent_ids = [id for id, kind in rows if kind == EdgeKind.SUBTASK]
        dependent_ids = sorted({id for id, kind in rows if kind != EdgeKind.SUBTASK})
        return (
            next(iter(self._read_related_tasks(parent_ids[:1])), None),
            dependent_ids,
            Count(len(dependent_ids), len(rows) == _SAMPLE_SIZE),
        )

    def _find_failure_cause(self, task: _TaskRow) -> RelatedTask | None:
        """Follow failed dependencies to one that has none, since only that one can be retried."""
        cause = task
        for _ in range(_MAX_CAUSE_DEPTH):
            if not cause.failed_count:
                break
            if (dependency := self._find_failed_dependency(cause)) is None:
                return None
            cause = dependency
        return None if cause is task else cause.to_related_task()

    def _find_failed_dependency(self, task: _TaskRow) -> _TaskRow | None:
        for dependency in self.read_tasks([task.cancelled_by or 0]).values():
            # `cancelled_by` may be its parent, or a dependency that has been retried since.
            has_failed = compute_edge_state(dependency.status, None) == EdgeState.FAILED
            if has_failed and not self._is_subtask_of(task.id, dependency.id):
                return dependency
        failed_ids = [
            edge.dependency_id
            for edge in self._sample_dependency_edges(task.id)
            if edge.state == EdgeState.FAILED
        ]
        return next(iter(self.read_tasks(failed_ids[:1]).values()), None)

    def _is_subtask_of(self, task_id: int, parent_id: int) -> bool:
        parent, _, _ = self._read_dependents(task_id)
        return parent is not None and parent.id == parent_id

    def _describe_wait(
        self, task_id: int, dependencies: RelatedTasks, subtasks: RelatedTasks
    ) -> str | None:
        for singular, plural, group in (
            ("dependency", "dependencies", dependencies),
            ("subtask", "subtasks", subtasks),
        ):
            if group.unfinished_count:
                return _describe_unfinished_tasks(singular, plural, group)
        return ", ".join(map(str, read_step_waits(self._executor, self._store, task_id))) or None


def read_step_waits(executor: SqlExecutor, store: Store, task_id: int) -> list[StepWait]:
    """Return the first signals, and then sleeps, that a task still waits for."""
    c, signals = store.tables.steps.c, store.tables.signals.c
    has_arrived = sa.exists().where(signals.task_id == c.task_id, signals.name == c.name)
    query = sa.select(c.name, c.kind, c.deadline).where(
        c.task_id == task_id,
        c.state == str(StepState.WAITING),
        sa.or_(c.deadline.is_(None), c.deadline > store.tables.now),
        sa.or_(
            c.kind == str(StepKind.SLEEP), sa.and_(c.kind == str(StepKind.SIGNAL), ~has_arrived)
        ),
    )
    query = query.order_by(c.kind, c.name).limit(_MAX_NAMED_WAIT_COUNT)
    return [*map(StepWait._make, executor.fetch_all(query))]


def _describe_unfinished_tasks(singular: str, plural: str, group: RelatedTasks) -> str:
    tasks = group.unfinished_tasks
    names = ", ".join(f"{task.id} {task.name!r}" for task in tasks[:_MAX_NAMED_WAIT_COUNT])
    if group.unfinished_count == len(tasks) <= _MAX_NAMED_WAIT_COUNT:
        return f"{singular if len(tasks) == 1 else plural} {names}"
    description = f"{group.unfinished_count:,} of its {group.count:,} {plural}"
    return f"{description}, including {names}" if names else description


def _decode_json(text: str | None) -> Any:
    return msgspec.json.decode(text) if text else None
