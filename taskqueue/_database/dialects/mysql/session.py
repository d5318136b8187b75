"""Control of a MySQL or MariaDB session from another connection."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from taskqueue._database.dialects.dbapi import execute, fetch_rows
from taskqueue._database.dialects.session import ProbeFactory, Session
from taskqueue._database.dialects.types import DbapiConnection

_SESSIONS_SQL = "SELECT id, host, command FROM information_schema.processlist"


class MySqlSession(Session):
    _id: int | None = None  # `None` behind a proxy that shares sessions between clients.
    _client_address: object = None
    _identified_at = 0.0

    @property
    def is_direct(self) -> bool:
        return self._id is not None

    def read_session_id(self) -> None:
        connection = self.connection
        with suppress(Exception):  # Some compatible servers have no process list.
            [(session_id, self._client_address, _)] = fetch_rows(
                connection, f"{_SESSIONS_SQL} WHERE id = CONNECTION_ID()"
            )
            reported_id = getattr(connection, "connection_id", None) or connection.thread_id()
            if session_id == reported_id:
                self._id, self._identified_at = session_id, time.monotonic()

    def cancel_statement(self, open_probe: ProbeFactory) -> bool:
        if self._id is None:
            return False
        with open_probe() as probe:
            return self._kill_session(probe)

    def is_executing(self, probe: DbapiConnection) -> bool:
        if self._id is None:  # Any slow statement may be this session's.
            return bool(fetch_rows(probe, f"{_SESSIONS_SQL} WHERE command = 'Query' AND time > 0"))
        return any(command != "Sleep" for _, _, command in self._find_session(probe))

    def terminate_session(self, probe: DbapiConnection) -> None:
        self._kill_session(probe)

    def _kill_session(self, probe: DbapiConnection) -> bool:
        if self._id is None or not self._find_session(probe):
            return False
        execute(probe, f"KILL CONNECTION {self._id}")
        return True

    def _find_session(self, probe: DbapiConnection) -> list[Sequence[Any]]:
        """A restarted server, or another node behind a load balancer, reuses the same ids."""
        age_seconds = time.monotonic() - self._identified_at
        [(_, uptime_seconds)] = fetch_rows(probe, "SHOW GLOBAL STATUS LIKE 'Uptime'")
        if int(uptime_seconds) + 2 < age_seconds * 0.99:  # Allows for rounding and clock drift.
            return []
        rows = fetch_rows(probe, f"{_SESSIONS_SQL} WHERE id = {self._id}")
        return [row for row in rows if row[1] == self._client_address]
