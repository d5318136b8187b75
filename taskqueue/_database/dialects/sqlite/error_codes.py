"""Classifies the errors of SQLite."""

import sqlite3

from taskqueue._database.dialects.types import (
    ErrorCategory,
)

_CONFLICT_CODES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_UNAVAILABLE_CODES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
)


def classify_error(error: BaseException) -> ErrorCategory | None:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _CONFLICT_CODES:
        return ErrorCategory.CONFLICT
    if code in _UNAVAILABLE_CODES:
        return ErrorCategory.UNAVAILABLE
    is_missing = any(phrase in str(error) for phrase in ("no such", "has no column"))
    return ErrorCategory.NO_SCHEMA if is_missing else None
