"""The SQL constructs of MySQL and MariaDB."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from taskqueue._database.dialects.query_builder import QueryBuilder
from taskqueue._database.dialects.schema_maps import translate_schema
from taskqueue._database.dialects.types import (
    Expression,
    HintableStatement,
    PackedParameters,
    SchemaMap,
    Select,
)


class _IntegerList(sa.types.UserDefinedType[Sequence[int]]):
    """An integer list rendered as one literal. One parameter per value costs ten times as much."""

    cache_ok = True

    def literal_processor(self, dialect: sa.Dialect) -> Callable[[Any], str]:
        return lambda integers: f"({','.join(map(int.__repr__, integers))})"


class MySqlQueries(QueryBuilder):
    max_batch_size = 2000
    _supports_locking_reads = True
    _supports_concurrent_writers = True
    _may_be_multi_primary = True
    supports_upsert = True
    supports_packed_rows = True
    supports_drop_column = True
    statement_limit_query = sa.select(sa.literal_column("@@max_allowed_packet"))
    short_lock_timeout_sql = "SET SESSION innodb_lock_wait_timeout = 1"
    default_lock_timeout_sql = "SET SESSION innodb_lock_wait_timeout = DEFAULT"

    def __init__(self, schema_map: SchemaMap | None) -> None:
        self._schema_map = schema_map

    def build_in_clause(self, column: Expression) -> Expression:
        if not isinstance(column.type, sa.Integer):
            return super().build_in_clause(column)
        return column.bool_op("IN")(sa.bindparam("ids", type_=_IntegerList(), literal_execute=True))

    def add_index_hint[Hinted: HintableStatement](
        self, statement: Hinted, table: sa.Table, index: sa.Index | None
    ) -> Hinted:
        # A table scan would be slow, and would wait for the lock on each row that it reads.
        hint = f"FORCE INDEX (`{index.name}`)" if index is not None else "FORCE INDEX (PRIMARY)"
        hinted: Any = statement
        if isinstance(statement, sa.Select):
            return cast(Hinted, hinted.with_hint(table, hint))
        if isinstance(statement, sa.Delete):  # Only the multi-table DELETE accepts a hint.
            schema = translate_schema(self._schema_map, table.schema)
            hinted = hinted.prefix_with(
                ".".join(f"`{name}`" for name in (schema, table.name) if name)
            )
        return cast(Hinted, hinted.with_hint(hint, table))

    def build_index_options(self, condition: Expression, *, unique: bool) -> dict[str, Any]:
        return {}

    def build_insert(self, table: sa.Table) -> sa.Insert:
        return mysql.insert(table)

    def build_upsert(
        self, insert: Any, key: Sequence[sa.Column[Any]], values: dict[str, Any]
    ) -> sa.Insert:
        upsert: sa.Insert = insert.on_duplicate_key_update(values)
        return upsert

    def build_unpack_query(self, columns: Sequence[sa.Column[Any]]) -> Select:
        table, values = _build_json_table(columns)
        return sa.select(*values).select_from(sa.text(table))

    def build_bulk_update(self, update: sa.Update, columns: Sequence[sa.Column[Any]]) -> sa.Update:
        table, (key, *values) = _build_json_table(columns)
        changes = {column.name: value for column, value in zip(columns[1:], values, strict=True)}
        joined = update.prefix_with(sa.text(f"{table} STRAIGHT_JOIN"))
        return joined.where(columns[0] == key).values(changes)

    def pack_changes(self, columns: Sequence[Sequence[Any]]) -> PackedParameters:
        return self.pack_rows(columns)


def _build_json_table(columns: Sequence[sa.Column[Any]]) -> tuple[str, list[Expression]]:
    definitions = ", ".join(
        f"c{index} {_get_json_column_type(column)} PATH '$[{index}]'"
        for index, column in enumerate(columns)
    )
    values: list[Expression] = [
        sa.literal_column(f"given.c{index}") for index in range(len(columns))
    ]
    return f"JSON_TABLE(:each_row, '$[*]' COLUMNS ({definitions})) AS given", values


def _get_json_column_type(column: sa.Column[Any]) -> str:
    return "BIGINT" if isinstance(column.type, sa.Integer) else "LONGTEXT CHARACTER SET utf8mb4"
