"""Classifies the errors of MySQL, MariaDB and their drivers."""

from taskqueue._database.dialects.types import (
    ErrorCategory,
)

# MariaDB reports 1467 for a deadlock while an insert reserves auto-increment ids.
_CONFLICT_CODES = {1020, 1180, 1205, 1206, 1213, 1467, 3101}
_NO_SCHEMA_CODES = {1054, 1146, 1176}
CONNECTION_LIMIT_CODES = {1040, 1135, 1203, 1226}
_UNAVAILABLE_CODES = {
    *CONNECTION_LIMIT_CODES,
    *(1021, 1030, 1037, 1041, 1114, 3675),  # Full disks, I/O errors, and lack of memory.
    *(1044, 1045, 1049, 1129, 1130, 3118, 4151),  # Rejected logins, and locked accounts.
    *(1053, 1077, 1079, 3032),  # Shutdowns, and offline mode.
    *(1290, 1792, 1836, 1874, 3989),  # Read-only servers, sessions and schemas.
    *(1047, 3100),  # Cluster nodes that are not synchronized.
    *(1317, 1927, 3169, 1969, 3024),  # Killed statements and sessions, and statement timeouts.
    *(0, 1152, 1158, 1159, 1160, 1161, 1184, 4031),  # Broken connections.
}
FEATURE_PROHIBITED_CODES = {1105, 1235}  # Percona's strict mode, and MariaDB's Galera.
NO_SUCH_SAVEPOINT = 1305
_CLIENT_ERROR_CODES = range(2000, 3000)


def get_error_code(error: BaseException) -> int | None:
    code = error.args[0] if error.args else None
    # mysql-connector has -1 for an error without a code.
    return code if isinstance(code, int) and code >= 0 else None


def classify_code(code: int) -> ErrorCategory | None:
    if code in _CONFLICT_CODES:
        return ErrorCategory.CONFLICT
    if code in _NO_SCHEMA_CODES:
        return ErrorCategory.NO_SCHEMA
    is_unavailable = code in _UNAVAILABLE_CODES or code in _CLIENT_ERROR_CODES
    return ErrorCategory.UNAVAILABLE if is_unavailable else None
