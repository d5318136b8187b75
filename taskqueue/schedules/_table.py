"""Reads, locks and writes the rows of the schedules table."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import Status
from taskqueue._store import bulk
from taskqueue._store.store import Store, cache_statement, generate_token

MODULE_SOURCE_PREFIX = "module:"  # The prefix of a decorated schedule's source.


class ScheduleRow(NamedTuple):
    name: str
    revision: int
    source: str | None
    paused: int
    removed_at: datetime | None
    next_run_at: datetime | None
    last_scheduled_for: datetime | None
    last_run_at: datetime | None
    last_task_id: int | None
    last_status: Status | None
    definition: str

    @classmethod
    def create_placeholder(cls, name: str) -> ScheduleRow:
        return cls(name, 0, None, 0, None, None, None, None, None, None, "")

    def resolve_last_status(self, task_status: Status | None) -> Status | None:
        """Return the last task's status. `task_status` is `None` if that task was deleted."""
        # Only `delete_on_success` deletes a task without setting the row's `last_status`.
        return task_status or self.last_status or ("completed" if self.last_task_id else None)


_DATA_COLUMNS = tuple(name for name in ScheduleRow._fields if name not in ("name", "revision"))


def is_declared(source: str | None) -> bool:
    """Return whether `source` identifies a decorated schedule."""
    return source is not None and source.startswith(MODULE_SOURCE_PREFIX)


def build_select(store: Store, *extra_columns: Expression) -> Select:
    """Select the app's rows: the columns of `ScheduleRow`, then `extra_columns`."""
    c = store.tables.schedules.c
    return sa.select(*(c[name] for name in ScheduleRow._fields), *extra_columns).where(
        c.app == store.app
    )


def build_retry_error_subquery(store: Store) -> Expression:
    """Select the error of a schedule's last task, or NULL unless that task is pending."""
    c = store.tasks.c
    return _build_last_task_subquery(store, sa.case((c.status == "pending", c.error)))


def build_last_status_subquery(store: Store, *conditions: Expression) -> Expression:
    return _build_last_task_subquery(store, store.tasks.c.status, *conditions)


def _build_last_task_subquery(
    store: Store, column: Expression, *conditions: Expression
) -> Expression:
    """Select `column` of a schedule's last task, or NULL if no task matches `conditions`.

    With a join instead, a query planner could scan the tasks table, or sort.
    """
    is_last_task = store.tasks.c.id == store.tables.schedules.c.last_task_id
    query = sa.select(column).where(is_last_task, *conditions)
    return query.correlate(store.tables.schedules).scalar_subquery()


def read_by_names(
    executor: SqlExecutor, store: Store, names: Iterable[str]
) -> dict[str, ScheduleRow]:
    """Return the rows with `names`, including tombstones."""
    query = _build_names_query(store)
    return {
        row.name: row
        for batch in store.split_into_batches(list(names))
        for row in map(ScheduleRow._make, executor.fetch_all(query, {"names": batch}))
    }


def read_by_source(executor: SqlExecutor, store: Store, source: str) -> dict[str, ScheduleRow]:
    c = store.tables.schedules.c
    query = build_select(store).where(c.source.in_([source]), c.removed_at.is_(None))
    # Some databases compare long text case-insensitively.
    return {
        row.name: row
        for row in map(ScheduleRow._make, executor.fetch_all(query))
        if row.source == source
    }


def read_declared(executor: SqlExecutor, store: Store) -> dict[str, ScheduleRow]:
    """Return the rows of decorated schedules, whichever program declares them."""
    c = store.tables.schedules.c
    query = build_select(store).where(
        c.source.like(MODULE_SOURCE_PREFIX + "%"), c.removed_at.is_(None)
    )
    return {
        row.name: row
        for row in map(ScheduleRow._make, executor.fetch_all(query))
        if is_declared(row.source)
    }


def lock_rows(executor: SqlExecutor, store: Store, names: Iterable[str]) -> dict[str, ScheduleRow]:
    """Lock the rows with `names` until the transaction ends, and return them. It may block."""
    names = sorted(names)
    for batch in store.split_into_batches(names):
        executor.execute(_build_lock_update(store), {"names": batch})
    return read_by_names(executor, store, names)


def lock_or_insert_row(executor: SqlExecutor, store: Store, name: str) -> ScheduleRow:
    """Lock and return the row `name`, which is a new placeholder if there was none."""
    while not (rows := lock_rows(executor, store, [name])):
        insert_placeholders(executor, store, [name])
    return rows[name]


def lock_unchanged_rows(
    executor: SqlExecutor, store: Store, rows: Sequence[ScheduleRow]
) -> set[str]:
    """Lock the `rows` whose revision is unchanged, skipping locked ones. Return their names."""
    if store.queries.locks_rows_on_select():
        locked_rows = executor.fetch_all(
            _build_revisions_query(store), {"names": [row.name for row in rows]}
        )
        revisions = {name: revision for name, revision in locked_rows}  # noqa: C416
        return {row.name for row in rows if revisions.get(row.name) == row.revision}
    compare_and_set = _build_compare_and_set(store)
    return {
        row.name
        for row in rows
        if executor.execute(compare_and_set, {"key": row.name, "expected_revision": row.revision})
    }


def insert_placeholders(executor: SqlExecutor, store: Store, names: Iterable[str]) -> None:
    """Insert an empty row to lock for each name, unless a concurrent transaction has done so."""
    on_conflict = _build_no_op_upsert if store.queries.supports_upsert else None
    for batch in store.split_into_batches(sorted(names)):
        rows = [{"name": name, "app": store.app, "definition": ""} for name in batch]
        bulk.insert_rows(executor, store, store.tables.schedules, rows, on_conflict)


def save_rows(
    executor: SqlExecutor,
    store: Store,
    rows: Iterable[ScheduleRow],
    column_names: Sequence[str] = (),
) -> None:
    """Write locked `rows`: their `column_names`, or by default all their columns."""
    for batch in bulk.batch_by_size(rows, lambda row: len(row.definition)):
        columns = {
            name: [getattr(row, name) for row in batch] for name in column_names or _DATA_COLUMNS
        }
        constant_columns, varying_columns = bulk.split_constant_columns(columns)
        # The revision is random, since a counter would restart when a name is deleted and added.
        constant_columns["revision"] = generate_token()
        varying_columns = {"name": [row.name for row in batch], **varying_columns}
        bulk.send_update(
            executor,
            store,
            _build_row_update(store, (*constant_columns,), (*varying_columns,)),
            constant_columns,
            varying_columns,
        )


def delete_row(executor: SqlExecutor, store: Store, name: str) -> None:
    table = store.tables.schedules
    executor.execute(sa.delete(table).where(table.c.app == store.app, table.c.name == name))


def _build_no_op_upsert(store: Store) -> tuple[list[sa.Column[Any]], dict[str, Any]]:
    return [*store.tables.schedules.primary_key], {"app": store.app}


def _build_names_filter(store: Store) -> Expression:
    c = store.tables.schedules.c
    return sa.and_(c.app == store.app, c.name.in_(sa.bindparam("names", expanding=True)))


@cache_statement
def _build_names_query(store: Store) -> Select:
    return build_select(store).where(_build_names_filter(store))


@cache_statement
def _build_lock_update(store: Store) -> sa.Update:
    table = store.tables.schedules
    update = sa.update(table).where(_build_names_filter(store)).values(revision=table.c.revision)
    return store.queries.add_index_hint(update, table, None)


@cache_statement
def _build_revisions_query(store: Store) -> Select:
    table = store.tables.schedules
    query = sa.select(table.c.name, table.c.revision).where(_build_names_filter(store))
    return store.queries.add_index_hint(store.queries.add_row_lock(query, skip=True), table, None)


@cache_statement
def _build_compare_and_set(store: Store) -> sa.Update:
    c = store.tables.schedules.c
    unchanged = (
        c.app == store.app,
        c.name == sa.bindparam("key"),
        c.revision == sa.bindparam("expected_revision"),
    )
    return sa.update(store.tables.schedules).where(*unchanged).values(revision=c.revision + 1)


@cache_statement
def _build_row_update(
    store: Store, constant_columns: bulk.Names, varying_columns: bulk.Names
) -> sa.Update:
    table = store.tables.schedules
    return bulk.build_update(store, table, constant_columns, varying_columns).where(
        table.c.app == store.app
    )
