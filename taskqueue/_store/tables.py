"""The table and index definitions. `docs/tables.md` describes the public columns."""

import re
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from taskqueue._database.dialects import Dialect, Expression
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.text import format_value

# The values of `pending_group`. Claims read only the ready group, so no other row slows them.
SCHEDULED_GROUP = 0
READY_GROUP = 1
SUSPECT_GROUP = 2  # See `suspects.py`.
DEPENDENT_GROUP = 3  # Waits for dependencies or subtasks.
SIGNAL_GROUP = 4  # Waits for a signal, with no timeout.
FIRST_BLOCKED_GROUP = 2  # This and every higher group holds tasks that a constraint blocks.

TABLE_SUFFIXES = (
    "",
    "_schema",
    "_history",
    "_logs",
    "_leases",
    "_locks",
    "_pauses",
    "_schedules",
    "_throttles",
    "_hook_calls",
    "_limits",
    "_cursors",
    "_dependencies",
    "_propagations",
    "_steps",
    "_signals",
    "_statistics",
)

_MAX_TABLE_NAME_LENGTH = 40  # With a suffix, a name must fit PostgreSQL's 63 characters.


class Time(sa.TypeDecorator[datetime]):
    """An aware datetime in Python, and UTC in the database."""

    impl = sa.types.NullType
    cache_ok = True

    def __init__(self, queue_dialect: Dialect) -> None:
        super().__init__()
        self.queue_dialect = queue_dialect
        self.impl = self.impl_instance = queue_dialect.time_type  # type: ignore[assignment]

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> object:
        return None if value is None else self.queue_dialect.encode_time(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else self.queue_dialect.decode_time(value)


class EpochSeconds(Time):
    """A time column that is read as seconds since 1970, where the database can't convert it."""

    cache_ok = True

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return self.queue_dialect.decode_time(value).timestamp()


def validate_table_names(table: object, schema: object) -> None:
    if not (
        isinstance(table, str)
        and len(table) <= _MAX_TABLE_NAME_LENGTH
        and re.fullmatch(r"(?!sqlite_)[a-z_][a-z0-9_]*", table)
    ):
        raise InvalidSetting(
            f"table={format_value(table)} is not a usable name. "
            f"Use up to {_MAX_TABLE_NAME_LENGTH} lower-case letters, digits and underscores, "
            "with no digit first. Name a schema with schema=."
        )
    if schema is not None and not (
        isinstance(schema, str) and re.fullmatch(r"[\w-]{1,63}", schema)
    ):
        raise InvalidSetting(
            f"schema={format_value(schema)} is not a usable name. "
            "Use up to 63 letters, digits, hyphens and underscores."
        )


class Tables:
    """The tables and indexes for one `table=` setting and one dialect."""

    def __init__(self, dialect: Dialect, name: str, schema: str | None) -> None:
        self.metadata = sa.MetaData(schema=schema)
        self._dialect = dialect
        self._name = name
        time = Time(dialect)
        self.now: Expression = sa.literal_column(dialect.now_sql, time)
        label, text = dialect.label_type, dialect.text_type
        integer, bigint, smallint = sa.Integer(), sa.BigInteger(), sa.SmallInteger()
        enum_text = sa.String(16)
        zero, now = sa.text("0"), sa.text(dialect.now_sql)

        # Created first, so that the tables of an interrupted install are recognized as taskqueue's.
        self.schema = self._define_table(
            "_schema",
            _define_key_column("version", integer),
            _define_required_column("oldest_code", integer),
        )
        self.tasks = self._define_table(
            "",
            sa.Column("id", dialect.id_type, *dialect.build_id_options(), primary_key=True),
            _define_required_column("app", label, "default"),
            _define_required_column("name", label),
            _define_required_column("payload_type", label, "default"),
            _define_required_column("status", enum_text, "pending"),
            _define_required_column("priority", integer, zero),
            _define_required_column("attempts", integer, zero),
            _define_required_column("scheduled_at", time, now),
            sa.Column("expires_at", time),
            _define_required_column("created_at", time, now),
            sa.Column("started_at", time),
            sa.Column("finished_at", time),
            # Derived columns: see `index_columns.py`. A NULL takes the row out of the partial
            # index on that column.
            sa.Column("pending_group", bigint, server_default=zero),
            _define_required_column("sort_key", bigint, zero),
            sa.Column("pending_expires_at", time),
            sa.Column("unique_hash", sa.String(32)),
            # The current or last claim, and the state of its attempt.
            sa.Column("runner_id", bigint),
            sa.Column("claim_token", bigint),
            sa.Column("attempt_state", smallint),
            _define_required_column("interrupted", smallint, zero),
            _define_required_column("cancel_requested", smallint, zero),
            sa.Column("lock_hash", bigint),
            sa.Column("payload_size", integer),
            sa.Column("worker_name", label),
            sa.Column("schedule", label),
            sa.Column("scheduled_for", time),
            # Long text columns come last, since SQLite reads a row from its start.
            *(sa.Column(name, text) for name in ("options", "progress", "unique_key", "lock_key")),
            *(sa.Column(name, text) for name in ("error", "result", "payload")),
            sa.Column("idempotency_key", text),
            sa.Column("pending_lock_hash", bigint),
            sa.Column("lock_sort_key", bigint),
            sa.Column("fairness_hash", integer),
            # See `workflows/`. They are NULL for a task that has no part in a workflow.
            *(sa.Column(name, smallint) for name in ("is_linked", "is_retained", "is_awaited")),
            *(
                sa.Column(name, integer)
                for name in ("unfinished_count", "failed_count", "retained_count")
            ),
            sa.Column("next_subtask_ordinal", integer),
            sa.Column("cancelled_by", bigint),
            sa.Column("awaited_signal", label),
            sa.Column("fairness_key", text),
            sa.Column("metadata", text),
        )
        self.history = self._define_table(
            "_history",
            _define_key_column("task_id", bigint),
            _define_key_column("claim_token", bigint),
            _define_required_column("attempt", integer),
            _define_required_column("outcome", enum_text),
            sa.Column("worker_name", label),
            sa.Column("started_at", time),
            _define_required_column("finished_at", time),
            sa.Column("error", text),
            sa.Column("traceback", text),
        )
        self.logs = self._define_table(
            "_logs",
            _define_key_column("task_id", bigint),
            _define_key_column("claim_token", bigint),
            _define_key_column("line", integer),
            _define_required_column("attempt", integer),
            _define_required_column("logged_at", time),
            _define_required_column("level", integer),
            _define_required_column("message", text),
        )
        self.leases = self._define_table(
            "_leases",
            _define_key_column("runner_id", bigint),
            _define_required_column("app", label),
            _define_required_column("worker_name", label),
            _define_required_column("duration_ms", bigint),
            _define_required_column("started_at", time),
            _define_required_column("renewed_at", time),
            sa.Column("selection", text),  # JSON: the handlers and types that the runner serves.
        )
        self.locks = self._define_table(
            "_locks",
            _define_key_column("lock_hash", bigint),
            _define_required_column("app", label),
            sa.Column("blocked_groups", text),  # A JSON array of `pending_group` values.
            sa.Column("conflict_marker", bigint),
            # See `constraints/buckets.py`.
            sa.Column("limit_name", label),
            sa.Column("limit_key", text),
            *(sa.Column(name, text) for name in ("holders", "start_counts", "reservations")),
            sa.Column("check_at", time),
            sa.Column("fairness_cursors", text),
            sa.Column("owner_task_id", bigint),
        )
        self.cursors = self._define_table(  # See `fairness/cursors.py`.
            "_cursors",
            _define_key_column("selection_hash", bigint),
            _define_required_column("app", label),
            _define_required_column("claim_token", bigint),
            _define_required_column("updated_at", time),
            _define_required_column("positions", text),
        )
        self.limits = self._define_table(
            "_limits",
            _define_key_column("bucket_hash", bigint),
            _define_required_column("app", label),
            _define_required_column("name", label),
            sa.Column("override_count", integer),
            sa.Column("limit_key", text),
            sa.Column("definitions", text),
        )
        self.pauses = self._define_table(
            "_pauses", _define_key_column("app", label), _define_key_column("payload_type", label)
        )
        self.schedules = self._define_table(
            "_schedules",
            _define_key_column("app", label),
            _define_key_column("name", label),
            sa.Column("source", text),
            _define_required_column("revision", bigint, zero),
            _define_required_column("paused", smallint, zero),
            sa.Column("removed_at", time),
            sa.Column("next_run_at", time),
            sa.Column("last_scheduled_for", time),
            sa.Column("last_run_at", time),
            sa.Column("last_task_id", bigint),
            sa.Column("last_status", enum_text),
            _define_required_column("definition", text),
        )
        self.throttles = self._define_table(
            "_throttles",
            _define_key_column("app", label),
            _define_key_column("name", label),
            _define_required_column("acquired_at", time),
        )
        self.hook_calls = self._define_table(
            "_hook_calls",
            _define_key_column("task_id", bigint),
            _define_key_column("claim_token", bigint),
            _define_required_column("app", label),
            _define_required_column("name", label),
            _define_required_column("payload_type", label),
            _define_required_column("call_count", integer),
            sa.Column("runner_id", bigint),
            sa.Column("held_until", time),  # For a caller that has no lease.
        )
        self.dependencies = self._define_table(
            "_dependencies",
            sa.Column("id", dialect.id_type, *dialect.build_id_options(), primary_key=True),
            _define_required_column("task_id", bigint),
            _define_required_column("ordinal", integer),
            _define_required_column("dependency_id", bigint),
            _define_required_column("kind", smallint),
            _define_required_column("state", smallint),
        )
        self.by_dependent = self._define_index(
            "dependent", self.dependencies.c, "task_id", "ordinal"
        )
        self.by_dependency = self._define_index(
            "dependency", self.dependencies.c, "dependency_id", "state"
        )
        self.propagations = self._define_table(
            "_propagations",
            _define_key_column("task_id", bigint),
            _define_required_column("app", label),
            _define_required_column("next_ordinal", integer),
        )
        self.steps = self._define_table(
            "_steps",
            _define_key_column("task_id", bigint),
            _define_key_column("name", label),
            _define_required_column("kind", enum_text),
            _define_required_column("state", enum_text),
            _define_required_column("created_at", time, now),
            sa.Column("deadline", time),
            sa.Column("result", text),
        )
        self.signals = self._define_table(
            "_signals",
            _define_key_column("task_id", bigint),
            _define_key_column("name", label),
            _define_required_column("sent_at", time, now),
            _define_required_column("payload", text),
        )
        self.statistics = self._define_table(  # See `run_statistics.py`.
            "_statistics",
            sa.Column("id", dialect.id_type, *dialect.build_id_options(), primary_key=True),
            _define_required_column("app", label),
            _define_required_column("recorded_at", time),
            _define_required_column("totals", text),
        )
        self._define_task_indexes()
        self._define_index(
            "next_run", self.schedules.c, "app", "next_run_at", not_null="next_run_at"
        )
        self.by_check_time = self._define_index(
            "check", self.locks.c, "app", "check_at", not_null="check_at"
        )
        dialect.add_time_constraints(self.tasks, ("scheduled_at", "expires_at"), "payload_size")

    def _define_task_indexes(self) -> None:
        c = self.tasks.c
        order = ("sort_key", "scheduled_at", "id")
        self.claim_order = tuple(c[name] for name in order)
        route_order = ("name", "payload_type", *order)
        self.route_order = tuple(c[name] for name in route_order)
        self.is_unblocked = c.pending_group < sa.literal_column(str(FIRST_BLOCKED_GROUP))
        if self._dialect.queries.supports_partial_indexes:
            # A query for a route omits `finished_at`, so no planner can use this index for it.
            is_pending = sa.and_(c.pending_group.is_not(None), c.finished_at.is_(None))
            self.by_pending_group = self._define_index(
                "pending_group", c, "app", "pending_group", *order, where=is_pending
            )
            self.by_runner = self._define_index(
                "runner", c, "app", "runner_id", not_null="runner_id"
            )
            self.by_finish = self._define_index(
                "finish", c, "app", "status", "finished_at", not_null="finished_at"
            )
        else:
            # Without partial indexes each index has every row, so one replaces these three.
            state = self._define_index(
                "state", c, "app", "status", "finished_at", "pending_group", *order
            )
            self.by_pending_group = self.by_runner = self.by_finish = state
        # It has the public columns, not a hash of them, so it also finds rows from plain SQL.
        self.by_route = self._define_index(
            "route", c, "app", "pending_group", *route_order, where=self.is_unblocked
        )
        self.by_expiry = self._define_index(
            "expiry", c, "app", "pending_expires_at", not_null="pending_expires_at"
        )
        self.by_lock_key = self._define_index(
            "lock_key",
            c,
            "pending_lock_hash",
            "lock_sort_key",
            "scheduled_at",
            "id",
            not_null="pending_lock_hash",
        )
        self.by_unique_key = self._define_index(
            "unique", c, "unique_hash", not_null="unique_hash", unique=True
        )
        self.by_schedule = self._define_index(
            "schedule", c, "app", "schedule", "id", not_null="schedule"
        )

    def _define_table(self, suffix: str, *columns: sa.Column[Any]) -> sa.Table:
        options = {} if suffix else self._dialect.high_churn_table_options
        return sa.Table(
            self._name + suffix, self.metadata, *columns, **self._dialect.table_options, **options
        )

    def _define_index(
        self,
        suffix: str,
        columns: Any,
        *names: str,
        not_null: str | None = None,
        where: Expression | None = None,
        unique: bool = False,
    ) -> sa.Index:
        """Define an index. Where supported, the column `not_null` or `where` makes it partial."""
        queries = self._dialect.queries
        where = columns[not_null].is_not(None) if not_null else where
        options = {} if where is None else queries.build_index_options(where, unique=unique)
        indexed = (columns[name] for name in names)
        return sa.Index(f"{self._name}_by_{suffix}", *indexed, unique=unique, **options)


def _define_key_column(name: str, column_type: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, primary_key=True, autoincrement=False)


def _define_required_column(name: str, column_type: Any, default: Any = None) -> sa.Column[Any]:
    return sa.Column(name, column_type, nullable=False, server_default=default)
