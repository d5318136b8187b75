"""Ending a MariaDB application transaction in one round trip, with a compound statement."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from taskqueue._database.dialects.committer import Committer
from taskqueue._database.dialects.mysql.error_codes import get_error_code
from taskqueue._database.dialects.savepoints import SavepointSql
from taskqueue._database.dialects.types import DbapiConnection

_SIGNAL_CODE = 1644
_GUARD_SQL = "IF ROW_COUNT() = 0 THEN SIGNAL SQLSTATE '45000'; END IF"


class MariaDbCommitter(Committer):
    """Also creates the next savepoint. That begins no transaction: it takes no snapshot or lock."""

    def __init__(
        self, connection: DbapiConnection, savepoint: SavepointSql, *, is_direct: bool
    ) -> None:
        super().__init__(connection, savepoint)
        self._is_direct = is_direct  # A savepoint would pin a proxy's shared session.
        self._commit_sql = f"{savepoint.release}; COMMIT"
        if is_direct:
            self._commit_sql += f"; {savepoint.create}"

    def begin_transaction(self, send_begin: Callable[[], None]) -> None:
        if not (self._is_direct and self._take_recent_commit()):
            send_begin()

    def can_commit(self) -> bool:
        return not self._connection.get_autocommit()

    def commit(self) -> None:
        self._execute_block(self._commit_sql, None)

    def commit_if_matched(self, update_sql: str, values: Any) -> bool:
        try:
            self._execute_block(f"{update_sql}; {_GUARD_SQL}; {self._commit_sql}", values)
        except Exception as error:
            if get_error_code(error) != _SIGNAL_CODE:
                raise
            return False
        return True

    def _execute_block(self, sql: str, values: Any) -> None:
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(f"BEGIN NOT ATOMIC {sql}; END", values)
