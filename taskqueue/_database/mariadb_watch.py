"""Waiting inside MariaDB until the result of a query changes.

MariaDB has no notifications. A loop in the server replaces them: each of its checks costs no round
trip, no parsing and no client time, and reads a new snapshot.
"""

from collections.abc import Iterator
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from taskqueue._database.dialects.types import Expression
from taskqueue._database.sql_executor import SqlExecutor, Statement

# "slow": one check took long, so it was the last.
WatchResult = Literal["changed", "unchanged", "slow"]

CHECK_INTERVAL_SECONDS = 0.05
_MAX_WAIT_SECONDS = 0.9  # `MySqlSession.is_executing` takes any longer statement for its own.
_SLOW_CHECK_SECONDS = 0.02

# An external Engine's connection has the application's settings. A wait is not a slow query.
_SESSION_SQL = "SET SESSION autocommit = 1, sql_mode = '', long_query_time = 3600, @watched = NULL"
# SELECT INTO takes no locks. In a SET statement, a subquery would lock the rows that it reads.
_LOOP_SQL = """BEGIN NOT ATOMIC
DECLARE remaining_count INT DEFAULT {check_count};
DECLARE started_at DECIMAL(20, 6);
DECLARE result TEXT;
REPEAT
  DO SLEEP({interval});
  SET started_at = UNIX_TIMESTAMP(NOW(6)), remaining_count = remaining_count - 1;
  SELECT {expression} INTO result;
  SET @watch_result = CASE
    WHEN UNIX_TIMESTAMP(NOW(6)) - started_at > {slow_seconds} THEN 'slow'
    WHEN result <=> @watched THEN 'unchanged' ELSE 'changed' END;
UNTIL @watch_result <> 'unchanged' OR remaining_count = 0 END REPEAT;
SET @watched = result;
END"""


class _WatchLoop(sa.Executable, sa.ClauseElement):
    inherit_cache = False

    def __init__(self, expression: Expression, check_count: int) -> None:
        self.expression = expression
        self.check_count = check_count


@compiles(_WatchLoop)
def _compile_loop(loop: _WatchLoop, compiler: SQLCompiler, **options: Any) -> str:
    return _LOOP_SQL.format(
        check_count=loop.check_count,
        interval=CHECK_INTERVAL_SECONDS,
        expression=compiler.process(loop.expression, **options),
        slow_seconds=_SLOW_CHECK_SECONDS,
    )


def watch_values(
    executor: SqlExecutor, values: list[Expression], max_seconds: float
) -> Iterator[WatchResult]:
    """Yield after each wait of at most `max_seconds`. The session can't be reused afterwards."""
    check_count = max(int(min(max_seconds, _MAX_WAIT_SECONDS) / CHECK_INTERVAL_SECONDS), 1)
    loop = Statement(_WatchLoop(sa.func.json_array(*values), check_count))
    result_query = Statement(sa.select(sa.literal_column("@watch_result")))
    executor.execute(sa.text(_SESSION_SQL))
    while True:
        executor.execute(loop)
        yield executor.fetch_scalar(result_query)
