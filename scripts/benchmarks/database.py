"""The benchmark's own connection to a target's database."""

import os
from typing import Any, Self

import psutil
import sqlalchemy as sa

from tests.support.servers import create_raw_engine


class Database:
    def __init__(self, name: str, url: str) -> None:
        self.name = name
        self.url = url
        self._engine = create_raw_engine(url)

    def __enter__(self) -> Self:
        # With autocommit, each poll sees current data, and no old snapshot slows the worker.
        self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._engine.dispose()

    @property
    def version(self) -> str:
        return ".".join(map(str, self._engine.dialect.server_version_info[:3]))

    def execute(self, statement: str) -> list[Any]:
        result = self._connection.exec_driver_sql(statement)
        return list(result) if result.returns_rows else []

    def get_insertable_columns(self, table: str, *, excluded_name: str) -> list[str]:
        """Return the quoted names of the columns, except generated ones and `excluded_name`."""
        return [
            self._engine.dialect.identifier_preparer.quote(column["name"])
            for column in sa.inspect(self._connection).get_columns(table)
            if column["name"] != excluded_name and "computed" not in column
        ]

    def analyze(self) -> None:
        if self.name == "mariadb":
            tables = ", ".join(table for (table,) in self.execute("SHOW TABLES"))
            self.execute(f"ANALYZE TABLE {tables}")
        else:
            self.execute("ANALYZE")

    def count_connections(self, process: psutil.Process) -> int:
        """Return the number of connections that `process` has open to this database."""
        url = sa.make_url(self.url)
        if self.name == "sqlite":
            path = os.path.realpath(url.database)
            return sum(file.path == path for file in process.open_files())
        return sum(url.port in socket.raddr for socket in process.net_connections("tcp"))
