"""PostgreSQL."""

from taskqueue._database.dialects.postgresql.dialect import Postgres

DIALECT = Postgres
