"""Reading rows as public `Task` objects."""

from collections.abc import Sequence
from dataclasses import fields

import msgspec

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._model.errors import InvalidSetting, UnreadablePayload
from taskqueue._model.payload import decode_payload
from taskqueue._model.task import Status, Task
from taskqueue._model.text import format_value
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import select_by_ids
lazy from taskqueue._model.metadata import decode_metadata

_FIELD_NAMES = [field.name for field in fields(Task)]


def is_possible_id(task_id: object) -> bool:
    """Return whether `task_id` is in range. Raises `InvalidSetting` for a non-integer."""
    if not isinstance(task_id, int) or isinstance(task_id, bool):
        raise InvalidSetting(f"A task id must be an integer, not {format_value(task_id)}.")
    return 0 <= task_id < 2**63


def build_task_columns(store: Store) -> list[Expression]:
    """Return the columns of the rows that `to_task` converts."""
    c = store.tasks.c
    special_columns = {
        "type": c.payload_type,
        "payload": store.dialect.build_undecoded_text(c.payload),
        "metadata": store.dialect.build_undecoded_text(c.metadata),
    }
    return [special_columns[name] if name in special_columns else c[name] for name in _FIELD_NAMES]


def to_task(row: Row, payload_errors: dict[int, UnreadablePayload] | None = None) -> Task:
    """Convert a row. An unreadable payload becomes `{}`, with an entry in `payload_errors`."""
    values = dict(zip(_FIELD_NAMES, row, strict=False))
    try:
        values["payload"] = decode_payload(values["payload"])
    except UnreadablePayload as error:
        values["payload"] = {}
        if payload_errors is not None:
            payload_errors[values["id"]] = error
    result, progress = values["result"], values["progress"]
    values["result"] = msgspec.json.decode(result) if result else None
    values["progress"] = tuple(msgspec.json.decode(progress)) if progress else None
    values["metadata"] = decode_metadata(values["metadata"]) if values["metadata"] else {}
    return Task(**values)


def get_id_and_status(row: Row) -> tuple[int, Status]:
    """Read these two columns of a row, without the decoding that `to_task` does."""
    return row[_FIELD_NAMES.index("id")], row[_FIELD_NAMES.index("status")]


def get_rows(executor: SqlExecutor, store: Store, task_ids: Sequence[int]) -> list[Row]:
    return store.fetch_in_batches(executor, _build_tasks_query(store), task_ids)


def read_task(store: Store, task_id: int) -> Task | None:
    """`get_task` in a transaction of its own."""
    return store.read(lambda executor: get_task(executor, store, task_id))


def get_task(executor: SqlExecutor, store: Store, task_id: int) -> Task | None:
    return next(map(to_task, get_rows(executor, store, [task_id])), None)


def get_unreadable_payload(executor: SqlExecutor, store: Store, task_id: int) -> str | None:
    """Return the stored text of a payload that `to_task` replaces with `{}`."""
    for row in get_rows(executor, store, [task_id]):
        try:
            decode_payload(stored := row[_FIELD_NAMES.index("payload")])
        except UnreadablePayload:
            is_binary = isinstance(stored, bytes)
            return str(stored.decode(errors="backslashreplace") if is_binary else stored)
    return None


@cache_statement
def _build_tasks_query(store: Store) -> Select:
    return select_by_ids(store, *build_task_columns(store)).where(store.app_filter)
