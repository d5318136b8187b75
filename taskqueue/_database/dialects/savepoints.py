"""Savepoint statements as text, for connections that bypass SQLAlchemy's execution layer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import sqlalchemy as sa


class SavepointSql(NamedTuple):
    create: str
    release: str | None  # `None` where a savepoint lasts until its transaction ends.
    rollback: str


class _StatementRecorder:
    """Replaces the connection in a call of a SQLAlchemy dialect's savepoint method."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self.dialect = dialect
        self.statements: list[str] = []

    def execute(self, statement: sa.ClauseElement) -> None:
        self.statements.append(str(statement.compile(dialect=self.dialect)))

    def exec_driver_sql(self, statement: str) -> None:
        self.statements.append(statement)


def compile_savepoint_sql(dialect: sa.Dialect, name: str) -> SavepointSql:
    """Return the SQL that `dialect` executes for a savepoint called `name`."""

    def record_sql(method: Callable[[Any, str], None]) -> str:
        recorder = _StatementRecorder(dialect)
        method(recorder, name)
        return "; ".join(recorder.statements)

    return SavepointSql(
        record_sql(dialect.do_savepoint),
        record_sql(dialect.do_release_savepoint) or None,
        record_sql(dialect.do_rollback_to_savepoint),
    )
