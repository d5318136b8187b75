"""SQLite."""

from taskqueue._database.dialects.sqlite.dialect import Sqlite

DIALECT = Sqlite
