"""SQL Server: the generic path, with its own row locks, clock and column types."""

import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from taskqueue._database.dialects.dialect import Dialect
from taskqueue._database.dialects.query_builder import QueryBuilder
from taskqueue._database.dialects.types import Select
from taskqueue._model.text import MAX_LABEL_LENGTH


class SqlServerQueries(QueryBuilder):
    def add_row_lock(
        self, query: Select, *, skip: bool = False, limit: int | None = None
    ) -> Select:
        """Use a table hint, because SQLAlchemy omits FOR UPDATE on SQL Server."""
        query = super().add_row_lock(query, limit=limit)
        for table in query.get_final_froms():
            query = query.with_hint(table, "WITH (UPDLOCK, ROWLOCK)", "mssql")
        return query


class SqlServer(Dialect):
    queries = SqlServerQueries()
    name = "mssql"

    # The default collations ignore case.
    label_type = sa.Unicode(MAX_LABEL_LENGTH, collation="Latin1_General_100_BIN2")
    text_type = sa.Unicode()  # NVARCHAR(max). NTEXT works with no string function.
    time_type = mssql.DATETIME2(precision=6)  # type: ignore[no-untyped-call]
    now_sql = "SYSUTCDATETIME()"  # CURRENT_TIMESTAMP is the server's local time.
    stores_naive_times = True

    def check_server(self, connection: sa.Connection) -> None:
        """The generic checks do not apply: this class supplies the locks and the clock."""

    def build_rename_sql(self, table_name: str, old_name: str, new_name: str) -> str:
        return f"EXEC sp_rename '{table_name}.{old_name}', '{new_name}', 'COLUMN'"


DIALECT = SqlServer
