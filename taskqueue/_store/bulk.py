"""Writing many rows with one statement. A value that all rows share is sent once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from taskqueue._database.dialects import Columns, Expression, PackedParameters, bind_new_value
from taskqueue._database.sql_executor import Parameters, SqlExecutor, Statement
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import Time

Names = tuple[str, ...]
# Returns the key columns, and the values to set on an existing row that has the same key.
OnConflict = Callable[[Store], tuple[list[sa.Column[Any]], dict[str, Any]]]

# Escaping can make text four times as long, and MariaDB limits a statement to 16 MiB.
MAX_CHUNK_BYTES = 1024 * 1024


def insert_many(
    executor: SqlExecutor,
    store: Store,
    table: sa.Table,
    columns: Columns,
    on_conflict: OnConflict | None = None,
) -> None:
    """Insert rows, in order. With `on_conflict`, a row whose key exists is locked instead."""
    if on_conflict and not store.queries.supports_upsert:
        (key,), values = on_conflict(store)
        columns = _lock_existing_rows(executor, store, columns, key, values)
        on_conflict = None
    if any(columns.values()):
        shared, per_row = _split_insert_columns(columns)
        insert = _build_insert(store, table, (*shared,), (*per_row,), on_conflict)
        parameters, pack = _name_parameters(shared), store.queries.pack_rows
        _execute_bulk_statement(executor, store, table, insert, parameters, per_row, pack)


def insert_rows(
    executor: SqlExecutor,
    store: Store,
    table: sa.Table,
    rows: Sequence[dict[str, Any]],
    on_conflict: OnConflict | None = None,
) -> None:
    """`insert_many` for one or more rows that have the same keys."""
    insert_many(executor, store, table, transpose_rows(rows), on_conflict)


def bind_new_values(table: sa.Table, names: Names) -> dict[str, Expression]:
    """Return a bind parameter `new_<name>` for each column name."""
    return {name: bind_new_value(table.c[name]) for name in names}


def build_update(store: Store, table: sa.Table, shared: Names, per_row: Names = ()) -> sa.Update:
    """Build an update for `send_update`. The first column of `per_row` identifies the row."""
    statement = sa.update(table).values(bind_new_values(table, shared))
    if per_row:
        statement = store.queries.build_bulk_update(statement, [table.c[name] for name in per_row])
    return store.queries.add_index_hint(statement, table, None)


def send_update(
    executor: SqlExecutor,
    store: Store,
    statement: Statement,
    shared: Parameters,
    per_row: Columns,
    extra_parameters: Parameters | None = None,
) -> int:
    """Execute an update and return its row count, which is meaningless with `per_row` columns."""
    parameters = {**_name_parameters(shared), **(extra_parameters or {})}
    table, pack = statement.core.table, store.queries.pack_changes
    return _execute_bulk_statement(executor, store, table, statement, parameters, per_row, pack)


def delete_rows(
    executor: SqlExecutor, store: Store, columns: Iterable[sa.Column[int]], values: Sequence[int]
) -> None:
    """From each column's table, delete the rows in which that column is one of `values`."""
    for column in columns:
        for batch in store.split_into_batches(values):
            executor.execute(
                _build_delete(store, column.table, column.name), store.bind_in_values(batch)
            )


def batch_by_size[T](
    items: Iterable[T], get_size: Callable[[T], int], max_count: int = 500
) -> Iterator[list[T]]:
    """Yield batches within `max_count` and `MAX_CHUNK_BYTES`. A larger item is yielded alone."""
    batch: list[T] = []
    batch_bytes = 0
    for item in items:
        item_bytes = get_size(item)
        if batch and (batch_bytes + item_bytes > MAX_CHUNK_BYTES or len(batch) == max_count):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(item)
        batch_bytes += item_bytes
    if batch:
        yield batch


def transpose_rows(rows: Sequence[dict[str, Any]]) -> Columns:
    """Convert rows that have the same keys to columns."""
    return {name: [row[name] for row in rows] for name in rows[0]}


def _execute_bulk_statement(
    executor: SqlExecutor,
    store: Store,
    table: sa.Table,
    statement: Statement,
    parameters: Parameters,
    per_row: Columns,
    pack: Callable[[list[Sequence[Any]]], PackedParameters],
) -> int:
    if not per_row:
        return executor.execute(statement, parameters)
    encode_time = store.dialect.encode_time
    columns = (
        [value and encode_time(value) for value in values]
        if isinstance(table.c[name].type, Time)
        else values
        for name, values in per_row.items()
    )
    if packed := pack(list(columns)):
        return executor.execute(statement, {**parameters, **packed})
    executor.execute_many(statement, parameters, _name_parameters(per_row))
    return 0


def _name_parameters(values: Parameters) -> Parameters:
    return {f"new_{name}": value for name, value in values.items()}


def _split_insert_columns(columns: Columns) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    shared, per_row = split_constant_columns(columns)
    first_name = next(iter(columns))
    # If all rows are identical, one column must still give their count.
    if not per_row and len(columns[first_name]) > 1:
        per_row[first_name] = columns[first_name]
        del shared[first_name]
    return shared, per_row


def split_constant_columns(columns: Columns) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """Return the single value of each constant column, and the columns whose values vary."""
    shared, per_row = {}, {}
    for name, values in columns.items():
        if values[0] == values[-1] and values.count(values[0]) == len(values):
            shared[name] = values[0]
        else:
            per_row[name] = values
    return shared, per_row


@cache_statement
def _build_insert(
    store: Store, table: sa.Table, shared: Names, per_row: Names, on_conflict: OnConflict | None
) -> sa.Insert:
    insert = store.queries.build_insert(table).inline()
    if per_row and store.queries.supports_packed_rows:
        rows = store.queries.build_unpack_query([table.c[name] for name in per_row])
        # With the column's default, SQLite would format the current time again for each row.
        default_time_names = (
            c.name for c in table.c if isinstance(c.type, Time) and c.server_default
        )
        now = sa.select(store.tables.now).scalar_subquery()
        default_times = {name: now for name in default_time_names if name not in per_row}
        values = default_times | bind_new_values(table, shared)
        insert = insert.from_select([*per_row, *values], rows.add_columns(*values.values()))
    else:
        insert = insert.values(bind_new_values(table, (*shared, *per_row)))
    return store.queries.build_upsert(insert, *on_conflict(store)) if on_conflict else insert


@cache_statement
def _build_delete(store: Store, table: sa.Table, id_column_name: str) -> sa.Delete:
    delete = sa.delete(table).where(store.queries.build_in_clause(table.c[id_column_name]))
    return store.queries.add_index_hint(delete, table, None)


def _lock_existing_rows(
    executor: SqlExecutor,
    store: Store,
    columns: Columns,
    key: sa.Column[Any],
    values: dict[str, Any],
) -> Columns:
    """Update the rows that exist, and return the others, for a database without upsert.

    If another transaction inserts one of those first, this one gets a conflict and is retried.
    """
    existing_keys = set()
    for keys in store.split_into_batches(columns[key.name]):
        executor.execute(sa.update(key.table).where(key.in_(keys)).values(values))
        existing_keys.update(executor.fetch_column(sa.select(key).where(key.in_(keys))))
    new_indexes = [
        index for index, value in enumerate(columns[key.name]) if value not in existing_keys
    ]
    return {name: [column[index] for index in new_indexes] for name, column in columns.items()}
