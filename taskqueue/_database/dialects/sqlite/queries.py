"""The SQL constructs of SQLite."""

import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from taskqueue._database.dialects.query_builder import QueryBuilder
from taskqueue._database.dialects.types import (
    Expression,
    Select,
)


class SqliteQueries(QueryBuilder):
    max_batch_size = 5000
    _supports_locking_reads = True  # The transaction holds the only write lock.
    supports_partial_indexes = True
    supports_upsert = True
    supports_insert_or_skip = sqlite3.sqlite_version_info >= (3, 35)
    supports_packed_rows = True
    supports_recursive_skip_scan = True
    supports_drop_column = sqlite3.sqlite_version_info >= (3, 35)

    def build_in_clause(self, column: Expression) -> Expression:
        ids = sa.func.json_each(sa.bindparam("ids", type_=sa.Text())).table_valued("value")
        return column.in_(sa.select(ids.c.value))

    def pack_values(self, values: Sequence[int | str]) -> object:
        return msgspec.json.encode(values).decode()

    def build_index_options(self, condition: Expression, *, unique: bool) -> dict[str, Any]:
        return {"sqlite_where": condition}

    def build_insert(self, table: sa.Table) -> sa.Insert:
        return sqlite.insert(table)

    def build_unpack_query(self, columns: Sequence[sa.Column[Any]]) -> Select:
        paths = (f"json_extract(value, '$[{index}]')" for index in range(len(columns)))
        rows: Select = sa.select(*map(sa.literal_column, paths))
        # Without a WHERE, an upsert's ON would be parsed as a join condition.
        return rows.select_from(sa.text("json_each(:each_row)")).where(sa.true())
