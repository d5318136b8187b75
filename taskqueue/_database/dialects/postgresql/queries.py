"""The SQL constructs of PostgreSQL."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from taskqueue._database.dialects.query_builder import QueryBuilder
from taskqueue._database.dialects.types import (
    Expression,
    Select,
)

_CONTROL_OR_BACKSLASHES = re.compile(r"\\(?:([bfnrt]|u....)|\\)")


class PostgresQueries(QueryBuilder):
    max_batch_size = 5000
    _supports_locking_reads = True
    _supports_concurrent_writers = True
    supports_partial_indexes = True
    supports_upsert = True
    supports_update_in_cte = True
    supports_insert_or_skip = True
    supports_packed_rows = True
    supports_recursive_skip_scan = True
    supports_drop_column = True

    def build_in_clause(self, column: Expression) -> Expression:
        element_type: Any = sa.BigInteger() if isinstance(column.type, sa.Integer) else sa.Text()
        ids = sa.cast(sa.bindparam("ids", type_=sa.Text()), postgresql.ARRAY(element_type))
        return column == sa.any_(ids)

    def pack_values(self, values: Sequence[int | str]) -> object:
        return _encode_array(values)

    def build_index_options(self, condition: Expression, *, unique: bool) -> dict[str, Any]:
        return {"postgresql_where": condition}

    def build_insert(self, table: sa.Table) -> sa.Insert:
        return postgresql.insert(table)

    def build_unpack_query(self, columns: Sequence[sa.Column[Any]]) -> Select:
        # Set-returning functions in one select list advance together, one row at a time.
        arrays = (sa.bindparam(f"each_{index}", type_=sa.Text()) for index in range(len(columns)))
        source = sa.select(
            *(
                sa.func.unnest(sa.cast(array, postgresql.ARRAY(sa.Text()))).label(f"c{index}")
                for index, array in enumerate(arrays)
            )
        ).subquery("given")
        return sa.select(
            *(sa.cast(value, column.type) for value, column in zip(source.c, columns, strict=True))
        )

    def pack_rows(self, columns: Sequence[Sequence[Any]]) -> dict[str, object]:
        return {f"each_{index}": _encode_array(values) for index, values in enumerate(columns)}

    def build_bulk_update(self, update: sa.Update, columns: Sequence[sa.Column[Any]]) -> sa.Update:
        """Look up values by key. With a join, the planner might rescan them for every row."""
        key, *value_columns = columns
        for index, column in enumerate(value_columns):
            values_by_key = sa.cast(
                sa.bindparam(f"each_{index}", type_=sa.Text()), postgresql.JSONB
            )
            value = sa.select(values_by_key).scalar_subquery().op("->>")(sa.cast(key, sa.Text()))
            update = update.values({column.name: sa.cast(value, column.type)})
        return update.where(self.build_in_clause(key))

    def pack_changes(self, columns: Sequence[Sequence[Any]]) -> dict[str, object]:
        keys, *value_columns = columns
        return {"ids": _encode_array(keys)} | {
            f"each_{index}": msgspec.json.encode(dict(zip(keys, values, strict=True))).decode()
            for index, values in enumerate(value_columns)
        }


def _encode_array(values: Sequence[object]) -> str:
    """Return an array literal: JSON, but with braces and with unescaped control characters."""
    items = msgspec.json.encode(values).decode()[1:-1]
    return "{" + _CONTROL_OR_BACKSLASHES.sub(_unescape_control, items) + "}"


def _unescape_control(match: re.Match[str]) -> str:
    return msgspec.json.decode(f'"{match[0]}"', type=str) if match[1] else match[0]
