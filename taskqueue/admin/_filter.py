"""`TaskFilter`, and its translation to SQL conditions and indexed queries."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._handlers import BaseHandler
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.options import TaskOptions, check_options
from taskqueue._model.task import STATUSES, NewTask, Status
from taskqueue._model.text import format_value, validate_label
from taskqueue._model.times import TimeSpec, resolve_time, validate_time
from taskqueue._store.rows import compute_lock_hash, to_stored_key
from taskqueue._store.store import Store
from taskqueue._store.task_queries import select_running
from taskqueue.admin._exception_names import build_exception_condition

_KEY_FIELDS = ("unique_key", "lock_key", "fairness_key")


@dataclass(frozen=True)
class TaskFilter:
    """Selects the tasks that match every given field. Raises `InvalidSetting` for a bad value.

    `status` is one status or a collection. `type`, `name`, `schedule` and the keys match exactly,
    and `name` may be a handler. `text` is a case-insensitive substring of the name, type, keys,
    payload, result or error. `since` (inclusive) and `until` (exclusive) bound the finish time or,
    for an unfinished task, the creation time. Each is an aware datetime, or a negative timedelta
    from now. `exception` is that of a `FailureGroup`, such as `"ValueError"`.
    """

    status: str | Collection[str] | None = None
    type: str | None = None
    name: str | BaseHandler | None = None
    schedule: str | None = None
    text: str | None = None
    since: TimeSpec | None = None
    until: TimeSpec | None = None
    unique_key: str | None = None
    lock_key: str | None = None
    fairness_key: str | int | None = None
    exception: str | None = None

    def __post_init__(self) -> None:
        for field, value in vars(self).items():
            if value is not None:
                validate = _VALIDATORS.get(field, validate_label)
                object.__setattr__(self, field, validate(field, value, InvalidSetting))

    @property
    def statuses(self) -> tuple[Status, ...]:
        """The matching statuses: all of them if `status` is `None`."""
        selected = [self.status] if isinstance(self.status, str) else self.status or STATUSES
        return tuple(status for status in STATUSES if status in selected)

    def _resolve_relative_times(self, now: datetime) -> Self:
        """Return a copy with absolute times, so that every statement uses the same bounds."""
        since, until = (
            None if bound is None else resolve_time(bound, now)
            for bound in (self.since, self.until)
        )
        return replace(self, since=since, until=until)


def _validate_status(_: str, value: object, error: type[InvalidSetting]) -> object:
    statuses = isinstance(value, list | tuple | set | frozenset) and tuple(value)
    for status in statuses or [value]:
        if status not in STATUSES:
            raise error(
                f"{format_value(status)} is not a status. Use one of: {', '.join(STATUSES)}."
            )
    return statuses or value


def _validate_time_bound(field: str, value: object, error: type[InvalidSetting]) -> object:
    bound = validate_time(field, value, error)
    # If a caller meant `until=timedelta(days=30)` as an age, `delete` would remove every task.
    if isinstance(bound, timedelta) and bound > timedelta(0):
        raise error(f"{field}={bound!r} lies in the future. Negate it for a time in the past.")
    return bound


def _validate_name(field: str, value: Any, error: type[InvalidSetting]) -> object:
    is_handler = isinstance(value, BaseHandler) or hasattr(value, "get_task_defaults")
    return validate_label(field, NewTask(value).name if is_handler else value, error)


def _validate_key(field: str, value: object, error: type[InvalidSetting]) -> object:
    return check_options({field: value}, TaskOptions, error)[field]


_VALIDATORS = {
    **dict.fromkeys(_KEY_FIELDS, _validate_key),
    "name": _validate_name,
    "status": _validate_status,
    "since": _validate_time_bound,
    "until": _validate_time_bound,
}


def build_conditions(store: Store, task_filter: TaskFilter) -> list[Expression]:
    """Return the conditions for every field except `text`. None of them selects an index.

    The times of `task_filter` must be absolute.
    """
    c = store.tasks.c
    exact_matches = (
        (c.payload_type, task_filter.type),
        (c.name, task_filter.name),
        (c.schedule, task_filter.schedule),
    )
    field_conditions = [column == value for column, value in exact_matches if value is not None]
    if task_filter.status:
        field_conditions.append(sa.or_(*(c.status == status for status in task_filter.statuses)))
    if task_filter.exception is not None:
        field_conditions.append(build_exception_condition(store, task_filter.exception))
    return [
        store.app_filter,
        *field_conditions,
        *_build_key_conditions(store, task_filter),
        *_build_time_conditions(sa.func.coalesce(c.finished_at, c.created_at), task_filter),
    ]


def build_text_conditions(store: Store, task_filter: TaskFilter) -> list[Expression]:
    """Return the conditions for `task_filter.text`, which are expensive to evaluate."""
    if task_filter.text is None:
        return []
    c = store.tasks.c
    json_escaped_text = msgspec.json.encode(task_filter.text).decode()[1:-1]
    text_columns = (c.name, c.payload_type, c.unique_key, c.lock_key, c.error, c.payload, c.result)
    searches = [(column, task_filter.text) for column in text_columns]
    if json_escaped_text != task_filter.text:  # The stored JSON escapes quotes and backslashes.
        searches += [(c.payload, json_escaped_text), (c.result, json_escaped_text)]
    return [sa.or_(*(column.icontains(text, autoescape=True) for column, text in searches))]


def build_match_queries(
    store: Store, task_filter: TaskFilter, *columns: Expression
) -> list[Select]:
    """Return unordered queries that together select exactly the matches of `task_filter`."""
    conditions = (*build_conditions(store, task_filter), *build_text_conditions(store, task_filter))
    queries = build_index_queries(store, task_filter, *columns)
    return [query.where(*conditions).order_by(None) for query in queries]


def build_index_queries(
    store: Store, task_filter: TaskFilter, *columns: Expression
) -> list[Select]:
    """Return queries that each read one index, and together cover every possible match."""
    if task_filter.schedule is None:
        return [
            build_status_query(store, status, task_filter, *columns)
            for status in task_filter.statuses
        ]
    c = store.tasks.c
    query = sa.select(*columns).where(store.app_filter, c.schedule == task_filter.schedule)
    query = query.order_by(c.id.desc())
    return [store.queries.add_index_hint(query, store.tasks, store.tables.by_schedule)]


def build_status_query(
    store: Store, status: Status, task_filter: TaskFilter, *columns: Expression
) -> Select:
    """Select the tasks in `status` through that status's index.

    Finished tasks are ordered by descending finish time, which keeps query planners on the index.
    """
    tables, c = store.tables, store.tasks.c
    if status == "running":
        return select_running(store, *columns)
    if status == "pending":
        return build_pending_query(store, *columns)
    finished_conditions = (
        c.status == status,
        c.finished_at.is_not(None),
        *_build_time_conditions(c.finished_at, task_filter),
    )
    query = (
        sa.select(*columns)
        .where(store.app_filter, *finished_conditions)
        .order_by(c.finished_at.desc())
    )
    return store.queries.add_index_hint(query, store.tasks, tables.by_finish)


def build_pending_query(store: Store, *columns: Expression) -> Select:
    """Select the app's pending tasks, of every pending group."""
    c = store.tasks.c
    query = sa.select(*columns).where(
        c.status == "pending",
        c.pending_group.is_not(None),
        c.finished_at.is_(None),
        store.app_filter,
    )
    # Elsewhere the index hint suffices, and with ORDER BY the planner sorts every pending task.
    if store.queries.supports_partial_indexes:
        query = query.order_by(c.pending_group, c.sort_key, c.scheduled_at)
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_pending_group)


def _build_key_conditions(store: Store, task_filter: TaskFilter) -> list[Expression]:
    """Compare the stored text, since the indexes of the keys' hashes hold only waiting tasks."""
    c = store.tasks.c
    conditions = [
        store.dialect.build_exact_match(c[field], to_stored_key(key))
        for field in _KEY_FIELDS
        if (key := getattr(task_filter, field))
    ]
    if (lock_key := task_filter.lock_key) and to_stored_key(lock_key) != lock_key:
        conditions.append(c.lock_hash == compute_lock_hash(store.app, lock_key))
    return conditions


def _build_time_conditions(time_column: Expression, task_filter: TaskFilter) -> list[Expression]:
    since = [] if task_filter.since is None else [time_column >= task_filter.since]
    return since if task_filter.until is None else [*since, time_column < task_filter.until]
