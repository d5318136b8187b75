"""Oracle: the generic path, with its own limited row locks, clock and time columns."""

import sqlalchemy as sa

from taskqueue._database.dialects.dialect import Dialect
from taskqueue._database.dialects.query_builder import QueryBuilder
from taskqueue._database.dialects.types import Select


class OracleQueries(QueryBuilder):
    def add_row_lock(
        self, query: Select, *, skip: bool = False, limit: int | None = None
    ) -> Select:
        """Apply `limit` in a subquery, because Oracle rejects FETCH FIRST with FOR UPDATE."""
        if limit is not None:
            (table,) = query.get_final_froms()
            (key,) = table.primary_key
            query = query.where(key.in_(query.with_only_columns(key).limit(limit).correlate(None)))
        return super().add_row_lock(query, skip=skip)


class Oracle(Dialect):
    queries = OracleQueries()
    name = "oracle"

    time_type = sa.TIMESTAMP()  # SQLAlchemy's DateTime is a DATE, which has whole seconds.
    now_sql = "SYS_EXTRACT_UTC(SYSTIMESTAMP)"  # CURRENT_TIMESTAMP is in the session's time zone.
    stores_naive_times = True


DIALECT = Oracle
