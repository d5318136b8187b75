"""Beginning and committing an application transaction without round trips of their own."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from taskqueue._database.dialects.savepoints import SavepointSql
from taskqueue._database.dialects.types import DbapiConnection

# An idle connection may have been black-holed. A separate begin detects that, whereas a handler's
# statement has no deadline.
_MAX_IDLE_SECONDS = 0.25


class Committer(ABC):
    """Serves one internal connection, whose transactions each begin with `savepoint`.

    Each commit first releases the savepoint, and so fails if the transaction has been rolled back.
    """

    def __init__(self, connection: DbapiConnection, savepoint: SavepointSql) -> None:
        self._connection = connection
        self._savepoint = savepoint
        self._committed_at = float("-inf")

    @abstractmethod
    def begin_transaction(self, send_begin: Callable[[], None]) -> None:
        """Call `send_begin`, or have the transaction begin together with another statement."""

    def flush_begin(self) -> None:  # noqa: B027
        """Send a deferred begin now. Call this before exposing the driver's connection."""

    def discard_begin(self) -> None:  # noqa: B027
        """Drop a deferred begin. Call this before a rollback."""

    def record_commit(self) -> None:
        self._committed_at = time.monotonic()

    def _take_recent_commit(self) -> bool:
        """Whether the previous transaction has just been committed by this object."""
        committed_at, self._committed_at = self._committed_at, float("-inf")
        return time.monotonic() - committed_at < _MAX_IDLE_SECONDS

    @abstractmethod
    def can_commit(self) -> bool: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def commit_if_matched(self, update_sql: str, values: Any) -> bool:
        """Execute an UPDATE, and commit only if it matches a row. The server checks that.

        Returns false, with the transaction unchanged and still open, if it has not committed.
        """
