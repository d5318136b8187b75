"""The migrations between schema versions.

DDL commits on MySQL, so each step checks whether an interrupted run has already done it. Changes
to rows come last: they commit together with the new version number.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.schema import CreateColumn

from taskqueue._database.dialects import Dialect, Select
from taskqueue._database.sql_executor import Row
from taskqueue._store.constraints.base import compute_group_id
from taskqueue._store.constraints.buckets import Holder
from taskqueue._store.index_columns import clamp_priority, compute_sort_key
from taskqueue._store.rows import scope_key_hash
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP, Tables

# Version 1 reads the schema version only at start-up. Its inserts and claims all use `lane`, so
# renaming that column first stops every such process that is still running.
_RENAMED_COLUMNS = {  # By table suffix.
    "": {
        "lane": "pending_group",
        "size": "payload_size",
        "expiry": "pending_expires_at",
        "open_start": "attempt_state",
        "cancelling": "cancel_requested",
        "claim": "claim_token",
        "runner": "runner_id",
        "worker": "worker_name",
    },
    "_history": {"claim": "claim_token", "worker": "worker_name"},
    "_logs": {"claim": "claim_token"},
    "_leases": {"runner": "runner_id", "worker": "worker_name", "milliseconds": "duration_ms"},
    "_locks": {"lanes": "blocked_groups"},
    "_schedules": {"last_slot": "last_scheduled_for"},
}
_WORKFLOW_COLUMNS = (
    "is_linked",
    "is_retained",
    "is_awaited",
    "unfinished_count",
    "failed_count",
    "retained_count",
    "next_subtask_ordinal",
    "cancelled_by",
    "awaited_signal",
)
_BATCH_ROW_COUNT = 5000


class _SchemaEditor:
    """Idempotent DDL. A missing table is skipped: `install` creates it after the migration."""

    def __init__(self, connection: sa.Connection, dialect: Dialect, schema: str | None) -> None:
        self._connection = connection
        self._dialect = dialect
        self._schema = schema
        # The inspector and textual SQL ignore `schema_translate_map`.
        self._translated_schema = dialect.translate_schema(schema)
        self._preparer = connection.dialect.identifier_preparer

    def has_table(self, table_name: str) -> bool:
        return sa.inspect(self._connection).has_table(table_name, self._translated_schema)

    def create_table(self, table: sa.Table) -> None:
        if not self.has_table(table.name):
            table.create(self._connection)

    def drop_table(self, table_name: str) -> None:
        if self.has_table(table_name):
            sa.Table(table_name, sa.MetaData(), schema=self._schema).drop(self._connection)

    def rename_columns(self, table_name: str, new_names: dict[str, str]) -> None:
        column_names = self._get_column_names(table_name)
        for old_name, new_name in new_names.items():
            if old_name in column_names:
                sql = self._dialect.build_rename_sql(
                    self._quote_table(table_name), self._preparer.quote(old_name), new_name
                )
                self._connection.exec_driver_sql(sql)

    def add_columns(self, table: sa.Table, *column_names: str) -> None:
        existing_names = self._get_column_names(table.name)
        for name in column_names:
            if existing_names and name not in existing_names:
                column = CreateColumn(table.c[name]).compile(dialect=self._connection.dialect)
                self._connection.exec_driver_sql(
                    f"ALTER TABLE {self._quote_table(table.name)} ADD {column}"
                )

    def drop_column(self, table_name: str, column_name: str) -> None:
        """Drop a nullable column, or leave it unused where the database can't."""
        if self._dialect.queries.supports_drop_column and column_name in self._get_column_names(
            table_name
        ):
            self._connection.exec_driver_sql(
                f"ALTER TABLE {self._quote_table(table_name)} DROP COLUMN {column_name}"
            )

    def create_index(self, index: sa.Index) -> None:
        if index.table is not None and self.has_table(index.table.name):
            index.create(self._connection, checkfirst=True)

    def drop_index(self, table_name: str, index_name: str) -> None:
        if sa.inspect(self._connection).has_index(table_name, index_name, self._translated_schema):
            table = sa.Table(table_name, sa.MetaData(), sa.Column("id"), schema=self._schema)
            sa.Index(index_name, table.c.id).drop(self._connection)

    def _get_column_names(self, table_name: str) -> set[str]:
        if not self.has_table(table_name):
            return set()
        columns = sa.inspect(self._connection).get_columns(table_name, self._translated_schema)
        return {column["name"] for column in columns}

    def _quote_table(self, table_name: str) -> str:
        return self._preparer.format_table(sa.table(table_name, schema=self._translated_schema))


def migrate_to_version_2(connection: sa.Connection, dialect: Dialect, tables: Tables) -> None:
    tasks = tables.tasks
    editor = _SchemaEditor(connection, dialect, tasks.schema)
    for suffix, new_names in _RENAMED_COLUMNS.items():
        editor.rename_columns(tasks.name + suffix, new_names)
    editor.drop_table(f"{tasks.name}_turns")  # It holds only each throttled job's last run time.
    editor.create_table(tables.throttles)
    editor.create_table(tables.hook_calls)
    for table in tables.metadata.tables.values():
        dialect.upgrade_table_options(connection, table)
    editor.add_columns(
        tasks,
        "idempotency_key",
        "pending_lock_hash",
        "lock_sort_key",
        "fairness_hash",
        *_WORKFLOW_COLUMNS,
        "fairness_key",
        "metadata",
    )
    editor.add_columns(
        tables.locks,
        "conflict_marker",
        "limit_name",
        "limit_key",
        "holders",
        "start_counts",
        "reservations",
        "check_at",
        "fairness_cursors",
        "owner_task_id",
    )
    editor.add_columns(tables.leases, "selection")
    editor.drop_column(tables.locks.name, "claim")
    for table in (
        tables.limits,
        tables.cursors,
        tables.dependencies,
        tables.propagations,
        tables.steps,
        tables.signals,
        tables.statistics,
    ):
        editor.create_table(table)
    for index in (
        tables.by_dependent,
        tables.by_dependency,
        tables.by_check_time,
        tables.by_lock_key,
        tables.by_pending_group,
        tables.by_route,
    ):
        editor.create_index(index)
    editor.drop_index(tasks.name, f"{tasks.name}_by_lane")
    editor.drop_index(tasks.name, f"{tasks.name}_by_type")
    editor.drop_column(tasks.name, "ready_type")
    if not dialect.can_use_uncommitted_tables:
        dialect.commit(connection.connection.dbapi_connection)

    _scope_unique_keys_to_names(connection, tasks)
    if editor.has_table(tables.pauses.name):
        _unblock_paused_tasks(connection, tables)
    if editor.has_table(tables.locks.name):
        _convert_lock_keys(connection, tables)
    _scale_sort_keys(connection, tasks)
    if editor.has_table(tables.schedules.name):
        _rename_saved_run_key(connection, tables.schedules)


def _update_in_batches(
    connection: sa.Connection,
    query: Select,
    update: sa.Update,
    compute_values: Callable[[Row], dict[str, Any]],
) -> None:
    """Update each row of `query`, whose first column is the primary key, in constant memory."""
    key = query.selected_columns[0]
    update = update.where(key == sa.bindparam("row_key"))
    batch_query = query = query.order_by(key).limit(_BATCH_ROW_COUNT)
    while rows := connection.execute(batch_query).all():
        connection.execute(update, [{"row_key": row[0]} | compute_values(row) for row in rows])
        batch_query = query.where(key > rows[-1][0])


def _scope_unique_keys_to_names(connection: sa.Connection, tasks: sa.Table) -> None:
    def compute_values(row: Row) -> dict[str, Any]:
        _, name, unique_hash = row
        return {"unique_hash": scope_key_hash(name, unique_hash)}

    c = tasks.c
    query = sa.select(c.id, c.name, c.unique_hash).where(c.unique_hash.is_not(None))
    _update_in_batches(connection, query, sa.update(tasks), compute_values)


def _unblock_paused_tasks(connection: sa.Connection, tables: Tables) -> None:
    """Make ready the tasks of paused types, which version 1 kept in one group for each type."""
    for app, task_type in connection.execute(sa.select(tables.pauses)).all():
        c, group_id = tables.tasks.c, compute_group_id("paused", task_type)
        update = sa.update(tables.tasks).where(
            c.app == app,
            c.status == "pending",
            c.finished_at.is_(None),
            c.pending_group == group_id,
        )
        connection.execute(update.values(pending_group=READY_GROUP))


def _convert_lock_keys(connection: sa.Connection, tables: Tables) -> None:
    """Give each key's running task a permit, and each of its due tasks a position."""
    tasks, locks = tables.tasks, tables.locks
    c, has_key = tasks.c, tasks.c.lock_hash.is_not(None)
    is_due = sa.and_(c.status == "pending", c.pending_group != SCHEDULED_GROUP)
    update = sa.update(tasks).where(has_key, is_due)
    connection.execute(update.values(pending_lock_hash=c.lock_hash, lock_sort_key=c.sort_key))
    running = sa.select(c.lock_hash, c.claim_token, c.runner_id).where(
        has_key, c.status == "running", c.runner_id.is_not(None)
    )
    holders = {
        lock_hash: msgspec.json.encode({claim_token: Holder(runner_id, 1)}).decode()
        for lock_hash, claim_token, runner_id in connection.execute(running)
    }

    def compute_values(row: Row) -> dict[str, Any]:
        lock_hash, groups_json = row
        # Version 1 stored its conflict marker among the groups, as a negative number.
        group_ids = [entry for entry in msgspec.json.decode(groups_json or "[]") if entry > 0]
        return {
            "blocked_groups": msgspec.json.encode(group_ids).decode() if group_ids else None,
            "holders": holders.get(lock_hash),
        }

    query = sa.select(locks.c.lock_hash, locks.c.blocked_groups)
    update = sa.update(locks).values(check_at=tables.now)
    _update_in_batches(connection, query, update, compute_values)


def _scale_sort_keys(connection: sa.Connection, tasks: sa.Table) -> None:
    """Version 1 stored the negated priority, with no range for fairness keys."""
    c = tasks.c
    update = sa.update(tasks).where(c.status == "pending", c.sort_key != 0)
    connection.execute(update.values(sort_key=compute_sort_key(clamp_priority(-c.sort_key))))


def _rename_saved_run_key(connection: sa.Connection, schedules: sa.Table) -> None:
    c = schedules.c
    definition = sa.func.replace(c.definition, '"kept_run":', '"saved_next_run_at":')
    update = sa.update(schedules).where(c.removed_at.is_not(None))
    connection.execute(update.values(definition=definition))
