"""The types that the dialects and their callers share."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

DbapiConnection = Any
Expression = sa.ColumnElement[Any]
Select = sa.Select[*tuple[Any, ...]]
HintableStatement = Select | sa.Update | sa.Delete
Columns = Mapping[str, Sequence[Any]]  # The values of several rows, by column name.
# Several rows encoded as one statement's parameters. `None` means one execution per row.
PackedParameters = dict[str, object] | None
SchemaMap = Mapping[str | None, str | None]  # SQLAlchemy's `schema_translate_map`.


class DriverSpec(NamedTuple):
    name: str  # SQLAlchemy's `drivername`.
    paramstyle: str


class ErrorCategory(enum.Enum):
    CONFLICT = "the transaction was rolled back, and can be retried immediately"
    UNAVAILABLE = "the database is unreachable or not writable"
    NO_SCHEMA = "a required table or column is missing"


class TransactionMode(enum.Enum):
    """The type of an operation, which determines how its transaction begins."""

    READ = "read-only statements"
    SEARCH = "read-only statements that must use indexes regardless of the planner's statistics"
    STATEMENT = "a single write statement"
    RENEWAL = "a single write statement that must never wait for a pooled connection"
    WRITE = "a write transaction that blocks a caller"
    BACKGROUND = "a write transaction that yields to other writers"
    INSTALL = "a transaction that creates or alters tables"
    APPLICATION = "a transaction in which application code runs"

    @property
    def is_read_only(self) -> bool:
        return self in _READ_ONLY_MODES

    @property
    def is_single_write(self) -> bool:
        return self in _SINGLE_WRITE_MODES


_READ_ONLY_MODES = (TransactionMode.READ, TransactionMode.SEARCH)
_SINGLE_WRITE_MODES = (TransactionMode.STATEMENT, TransactionMode.RENEWAL)
