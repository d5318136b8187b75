"""Sending the last UPDATE of an application transaction together with its COMMIT."""

from typing import Any

from taskqueue._database.dialects.committer import Committer
from taskqueue._database.sql_executor import DbapiExecutor, Parameters, Query, SqlExecutor


class CommittingExecutor(DbapiExecutor):
    """Commits with its first UPDATE if that matches a row. Otherwise it is an ordinary executor."""

    def __init__(self, executor: SqlExecutor, committer: Committer) -> None:
        vars(self).update(vars(executor))  # Shares its cursor and its watch.
        self.has_committed = False
        self._committer: Committer | None = committer

    def execute(self, query: Query, parameters: Parameters | None = None) -> int:
        committer, self._committer = self._committer, None
        if committer:
            sql, values = self._get_compiled(query).bind_parameters(parameters or {})
            with self.watch:
                self.has_committed = committer.commit_if_matched(sql, values)
            if self.has_committed:
                return 1
        return super().execute(query, parameters)

    def _get_compiled(self, query: Query) -> Any:
        assert not self.has_committed, "A statement would run after its transaction's COMMIT."
        return super()._get_compiled(query)
