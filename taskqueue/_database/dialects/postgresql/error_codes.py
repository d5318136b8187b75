"""Classifies the errors of PostgreSQL and its drivers."""

import re

from taskqueue._database.dialects.types import (
    ErrorCategory,
)

_CONFLICT_CODES = ("40001", "40P01", "55P03")
_NO_SCHEMA_CODES = ("42P01", "42703", "3F000")
# Lost connections, exhausted resources, shutdowns, statement timeouts, I/O errors, a standby, and
# transaction timeouts.
_UNAVAILABLE_CODES = ("08", "28", "3D", "53", "57", "58", "25006", "25P03", "25P04")
# libpq reports no SQLSTATE for a rejected connection. The last is PgBouncer's message.
CONNECTION_LIMIT_MESSAGE = re.compile("too many|connection slots|no more connections")


def get_sqlstate(error: BaseException) -> str | None:
    if error.args and isinstance(fields := error.args[0], dict):  # pg8000.
        return fields.get("C")
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def classify_sqlstate(sqlstate: str) -> ErrorCategory | None:
    if sqlstate in _CONFLICT_CODES:
        return ErrorCategory.CONFLICT
    if sqlstate in _NO_SCHEMA_CODES:
        return ErrorCategory.NO_SCHEMA
    return ErrorCategory.UNAVAILABLE if sqlstate.startswith(_UNAVAILABLE_CODES) else None
