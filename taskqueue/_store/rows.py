"""Validating a `NewTask` and converting it to the columns that every add inserts."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from taskqueue._model.errors import InvalidSetting, InvalidTask
from taskqueue._model.options import get_policy_options
from taskqueue._model.payload import MAX_BYTES, decode_payload, encode_if_exact
from taskqueue._model.task import HandlerLike, NewTask
from taskqueue._model.text import hash_strings, hash_to_integer, sanitize_text, validate_label
from taskqueue._model.times import validate_time
from taskqueue._store.index_columns import (
    INDEX_COLUMN_NAMES,
    compute_expiry_column,
    compute_fairness_hash,
    compute_index_columns,
    compute_lock_column,
)
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP
lazy from taskqueue._model.metadata import BeforeAddHook, build_metadata_column
lazy from taskqueue._model.payload_codec import encode_payload
lazy from taskqueue._store.workflows.graph import TaskGraph

# Marks a row with `on_duplicate="replace"`. Its value is `max_delay` in seconds, or `None`.
REPLACE = "replace"

TIME_COLUMNS = ("scheduled_at", "expires_at")

_MAX_STORED_KEY_BYTES = MAX_BYTES // 4

# An alias is evaluated lazily. The annotation of a field would trigger the lazy import.
type _OptionalGraph = TaskGraph | None


class NewRow(msgspec.Struct, frozen=True, gc=False):
    """A validated task, ready to insert."""

    name: str
    payload_type: str
    priority: int
    payload: str
    payload_size: int  # In bytes.
    # The columns that most tasks don't set. It may also hold `REPLACE`, which is not a column.
    optional_columns: dict[str, Any] | None
    graph: _OptionalGraph = None  # If it has dependencies. The graph's last node is this row.


class NewRowColumns(NamedTuple):
    """The fields of many `NewRow`s, in the same order."""

    names: list[str]
    payload_types: list[str]
    priorities: list[int]
    payloads: list[str]
    payload_sizes: list[int]
    optional_columns: list[dict[str, Any] | None]


class RowBuilder:
    def __init__(
        self,
        app: str,
        get_handler: Callable[[str], HandlerLike | None],
        before_add_hooks: Sequence[BeforeAddHook] = (),
    ) -> None:
        self._app = app
        self._before_add_hooks = before_add_hooks
        self._get_handler = get_handler
        # A bulk add repeats its names and types, so each is validated once.
        self._defaults_by_name: dict[str, tuple[str, str | None, int]] = {}
        self._validated_types: dict[str, str] = {}
        self._last_unset_fields: dict[str, list[str]] = {}
        self._last_unset_columns: dict[str, Any] = {}

    def build_row(self, task: NewTask) -> NewRow:
        """Return what `enqueue` needs to add `task` with its dependencies."""
        if "depends_on" not in task.options:
            return self.build_own_row(task)
        graph = TaskGraph(self)
        graph.add_root(task)
        return replace(graph.spool.last_row, graph=graph)

    def build_own_row(self, task: NewTask) -> NewRow:
        """Return the row for `task`, or raise `InvalidTask`. Relative times stay timedeltas."""
        try:
            name, task_type, priority = self._defaults_by_name[task.name]
        except KeyError, TypeError:
            name, task_type, priority = self._cache_handler_defaults(task.name)
        payload = {} if task.payload is None else task.payload
        payload_json = encode_if_exact(payload) if type(payload) is dict else None
        unset_fields = task.unset_fields
        if payload_json is None:
            try:
                handler = task.handler or self._get_handler(name)
                codec = handler.codec if handler else None
            except InvalidSetting:  # The worker reports the annotation if it fails there too.
                codec = None
            payload_json, unset_fields = encode_payload(payload, codec)
            # From here on, only the payload's "type" is read.
            payload = decode_payload(payload_json) if b'"type"' in payload_json else {}
        optional_columns = None
        if (
            task.options
            or task.scheduled_at is not None
            or task.expires_at is not None
            or self._before_add_hooks
        ):
            task_type = task.options.get("type", task_type)
            priority = task.options.get("priority", priority)
            optional_columns = self._build_optional_columns(task, name, unset_fields) or None
        elif unset_fields:
            if unset_fields != self._last_unset_fields:  # They repeat in a bulk add.
                self._last_unset_fields = unset_fields
                self._last_unset_columns = self._build_optional_columns(task, name, unset_fields)
            optional_columns = self._last_unset_columns
        if task_type is None:
            raw_type = payload.get("type")
            if raw_type and isinstance(raw_type, str):
                task_type = self._validate_payload_type(raw_type)
            else:
                task_type = "default"
        return NewRow(
            name, task_type, priority, payload_json.decode(), len(payload_json), optional_columns
        )

    def _cache_handler_defaults(self, raw_name: object) -> tuple[str, str | None, int]:
        name = validate_label("The task's name", raw_name, InvalidTask)
        handler = self._get_handler(name)
        options = handler.options if handler else {}
        defaults = name, options.get("type"), options.get("priority", 0)
        self._defaults_by_name[name] = defaults
        return defaults

    def _validate_payload_type(self, raw_type: str) -> str:
        if raw_type not in self._validated_types:
            parameter_name = 'payload["type"], which is the task\'s type unless you pass type=,'
            self._validated_types[raw_type] = validate_label(parameter_name, raw_type, InvalidTask)
        return self._validated_types[raw_type]

    def _build_optional_columns(
        self, task: NewTask, name: str, unset_fields: dict[str, list[str]] | None
    ) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        options = task.options
        run_options = get_policy_options(options) if options else {}
        if task.scheduled_at is not None:
            columns["scheduled_at"] = validate_time("scheduled_at", task.scheduled_at)
        if task.expires_at is not None:
            columns["expires_at"] = validate_time("expires_at", task.expires_at)
        if key := options.get("unique_key"):
            columns["unique_key"] = to_stored_key(key)
            columns["unique_hash"] = scope_key_hash(name, hash_strings(self._app, key))
            if options.get("on_duplicate") == "replace":
                columns[REPLACE] = options.get("max_delay")
        elif key := options.get("idempotency_key"):
            columns["idempotency_key"] = to_stored_key(key)
            columns["unique_hash"] = hash_strings("idempotency_key", self._app, name, key)
            run_options["delete_on_success"] = False  # Deleting the row would release the key.
        if key := options.get("lock_key"):
            columns["lock_key"] = to_stored_key(key)
            columns["lock_hash"] = compute_lock_hash(self._app, key)
        if key := options.get("fairness_key"):
            columns["fairness_key"] = key = to_stored_key(key)
            columns["fairness_hash"] = compute_fairness_hash(key)
        if (self._before_add_hooks or "metadata" in options) and (
            metadata := build_metadata_column(name, options.get("metadata"), self._before_add_hooks)
        ):
            columns["metadata"] = metadata
        if unset_fields:
            run_options["unset_fields"] = unset_fields
        if run_options:
            columns["options"] = msgspec.json.encode(run_options).decode()
        return columns


def to_stored_key(key: str) -> str:
    return sanitize_text(key, _MAX_STORED_KEY_BYTES)


def compute_lock_hash(app: str, key: str) -> int:
    """A collision only serializes the tasks of two keys, so 60 bits are enough."""
    return hash_to_integer(app, key)


def scope_key_hash(task_name: str, key_hash: str) -> str:
    """Return the `unique_hash` of a `unique_key`, from the hash of the app and the key.

    Schema version 1 stored `key_hash`. Its migration cannot start from `unique_key`, since that
    column truncates a long key.
    """
    return hash_strings("unique_key", key_hash, task_name)


def get_key_hash(row: NewRow) -> str | None:
    """Return the `unique_hash` of a row that has a `unique_key` or an `idempotency_key`."""
    return row.optional_columns.get("unique_hash") if row.optional_columns else None


def with_columns(row: NewRow, **columns: object) -> NewRow:
    """Return a copy of `row` with these optional columns."""
    return replace(row, optional_columns=(row.optional_columns or {}) | columns)


def with_schedule(row: NewRow, schedule_name: str, scheduled_for: datetime | None) -> NewRow:
    """Return a copy of `row` that belongs to an occurrence of a schedule."""
    return with_columns(row, schedule=schedule_name, scheduled_for=scheduled_for)


def estimate_row_bytes(row: NewRow) -> int:
    """Return about how many bytes `row` adds to a statement."""
    byte_count = row.payload_size
    for value in (row.optional_columns or {}).values():
        if type(value) is str:
            byte_count += 4 * len(value)
    return byte_count


def transpose_new_rows(rows: Sequence[NewRow]) -> NewRowColumns:
    return NewRowColumns(
        [row.name for row in rows],
        [row.payload_type for row in rows],
        [row.priority for row in rows],
        [row.payload for row in rows],
        [row.payload_size for row in rows],
        [row.optional_columns for row in rows],
    )


def build_insert_columns(
    rows: Sequence[NewRow], app: str, get_now: Callable[[], datetime]
) -> dict[str, Sequence[Any]]:
    """Transpose rows for a bulk insert. `get_now` is called only if some row has a time."""
    fields = transpose_new_rows(rows)
    columns: dict[str, Sequence[Any]] = {
        "name": fields.names,
        "app": [app] * len(rows),
        "payload_type": fields.payload_types,
        "priority": fields.priorities,
        "payload": fields.payloads,
        "payload_size": fields.payload_sizes,
    }
    columns |= _transpose_optional_columns(fields.optional_columns)
    columns |= _build_index_columns(
        fields, columns.get("scheduled_at"), columns.get("fairness_hash")
    )
    if "lock_hash" in columns:
        group_ids, lock_hashes = columns["pending_group"], columns["lock_hash"]
        columns["pending_lock_hash"] = [
            *map(compute_lock_column, group_ids, lock_hashes, strict=True)
        ]
        columns["lock_sort_key"] = [-priority for priority in fields.priorities]
    if time_names := [name for name in TIME_COLUMNS if name in columns]:
        now = get_now()
        for name in time_names:
            default = now if name == "scheduled_at" else None
            columns[name] = [
                now + time if isinstance(time, timedelta) else time or default
                for time in columns[name]
            ]
    return columns | compute_expiry_column(columns)


def _transpose_optional_columns(rows: list[dict[str, Any] | None]) -> dict[str, list[Any]]:
    if rows.count(rows[0]) == len(rows):  # As in most bulk adds.
        return {name: [value] * len(rows) for name, value in (rows[0] or {}).items()}
    names = sorted(set().union(*filter(None, rows)))
    return {name: [row.get(name) if row else None for row in rows] for name in names}


def _build_index_columns(
    fields: NewRowColumns,
    scheduled_times: Sequence[object] | None,
    fairness_hashes: Sequence[int | None] | None,
) -> dict[str, Sequence[Any]]:
    """A row with a `scheduled_at` starts in the scheduled group, and a worker promotes it."""
    priorities, row_count = fields.priorities, len(fields.names)
    if scheduled_times is None and fairness_hashes is None and len(set(priorities)) == 1:
        shared = compute_index_columns(READY_GROUP, priorities[0])
        return {name: [getattr(shared, name)] * row_count for name in INDEX_COLUMN_NAMES}
    group_ids = [
        READY_GROUP if time is None else SCHEDULED_GROUP
        for time in scheduled_times or [None] * row_count
    ]
    fairness_hashes = fairness_hashes or [None] * row_count
    rows = list(map(compute_index_columns, group_ids, priorities, fairness_hashes, strict=True))
    return {name: list(map(attrgetter(name), rows)) for name in INDEX_COLUMN_NAMES}
