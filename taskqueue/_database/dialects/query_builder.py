"""The SQL constructs and capabilities that differ between databases."""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects.types import (
    Expression,
    HintableStatement,
    PackedParameters,
    Select,
)


class QueryBuilder:
    """Builds the SQL constructs that differ between databases. These use SQLAlchemy Core only."""

    max_batch_size = 500  # Keeps an IN list under every database's size limit.
    _supports_locking_reads = False
    _supports_concurrent_writers = False
    _may_be_multi_primary = False
    supports_partial_indexes = False
    supports_upsert = False
    supports_insert_or_skip = False
    supports_packed_rows = False
    supports_drop_column = False
    supports_update_in_cte = False
    # Whether a subquery in a recursive query seeks an index by a range on the previous row.
    supports_recursive_skip_scan = False
    statement_limit_query: Select | None = None  # Selects the maximum bytes of a statement.
    # In a transaction, the first makes lock waits fail after 1 s. The second undoes it.
    short_lock_timeout_sql: str | None = None
    default_lock_timeout_sql: str | None = None

    def allows_concurrent_writers(self) -> bool:
        """Whether two write transactions can make progress at once, and so can deadlock."""
        return self._supports_concurrent_writers

    def can_skip_locked_rows(self) -> bool:
        """Whether a locking read with `skip=True` omits rows that other transactions hold."""
        return self._supports_concurrent_writers and self._supports_locking_reads

    def must_write_before_reading(self) -> bool:
        """Whether a transaction that reads first may be unable to take the write lock later."""
        return not self._supports_concurrent_writers

    def locks_rows_on_select(self) -> bool:
        """Whether a locking read suffices to reserve rows. Otherwise, use compare-and-set."""
        return self._supports_locking_reads

    def needs_conflict_markers(self) -> bool:
        """Whether a row lock may hold on one cluster node only, so that only writes conflict."""
        return self._may_be_multi_primary

    def build_in_clause(self, column: Expression) -> Expression:
        """Match the values that `pack_values` encoded in the bind parameter `ids`."""
        # Without a type, SQLAlchemy consults its ORM, which another thread may be importing.
        return column.in_(sa.bindparam("ids", expanding=True, type_=column.type))

    def pack_values(self, values: Sequence[int | str]) -> object:
        return list(values)

    def add_row_lock(
        self, query: Select, *, skip: bool = False, limit: int | None = None
    ) -> Select:
        """Lock the rows of `query`, which reads one table.

        On the generic path, pass `limit` here: not every database can lock a query that has one.
        """
        if limit is not None:
            query = query.limit(limit)
        return query.with_for_update(skip_locked=skip and self._supports_locking_reads)

    def add_index_hint[Hinted: HintableStatement](
        self, statement: Hinted, table: sa.Table, index: sa.Index | None
    ) -> Hinted:
        """Force the planner to use `index`, or the primary key if `index` is `None`."""
        return statement

    def build_index_options(self, condition: Expression, *, unique: bool) -> dict[str, Any]:
        """Return the options of a partial index of the rows that match `condition`."""
        return {"mssql_where": condition} if unique else {}

    def build_insert(self, table: sa.Table) -> sa.Insert:
        return sa.insert(table)

    def build_upsert(
        self, insert: Any, key: Sequence[sa.Column[Any]], values: dict[str, Any]
    ) -> sa.Insert:
        """Make `insert` lock the existing row with the same `key`, and set `values` on it.

        Requires `supports_upsert`. PostgreSQL and SQLite share this syntax.
        """
        upsert: sa.Insert = insert.on_conflict_do_update(
            index_elements=key, index_where=key[0].is_not(None), set_=values
        )
        return upsert

    def ignore_conflict(self, insert: Any, key: sa.Column[Any]) -> sa.Insert:
        """Make `insert` skip a row whose `key` exists. Requires `supports_insert_or_skip`."""
        statement: sa.Insert = insert.on_conflict_do_nothing(
            index_elements=[key], index_where=key.is_not(None)
        )
        return statement

    def build_unpack_query(self, columns: Sequence[sa.Column[Any]]) -> Select:
        """Select the rows that `pack_rows` encoded. Requires `supports_packed_rows`."""
        raise NotImplementedError

    def pack_rows(self, columns: Sequence[Sequence[Any]]) -> PackedParameters:
        """Encode `columns` as the bind parameters of `build_unpack_query`."""
        if not self.supports_packed_rows:
            return None
        return {"each_row": msgspec.json.encode(list(zip(*columns, strict=True))).decode()}

    def build_bulk_update(self, update: sa.Update, columns: Sequence[sa.Column[Any]]) -> sa.Update:
        """Make `update` set different values on each row. `columns[0]` identifies the row."""
        key, *value_columns = columns
        return update.where(key == bind_new_value(key)).values(
            {column.name: bind_new_value(column) for column in value_columns}
        )

    def pack_changes(self, columns: Sequence[Sequence[Any]]) -> PackedParameters:
        """Encode `columns` as the bind parameters of `build_bulk_update`."""
        return None


def bind_new_value(column: sa.Column[Any]) -> Expression:
    return sa.bindparam(f"new_{column.name}", type_=column.type)
