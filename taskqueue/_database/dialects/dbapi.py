"""Operations on a DB-API connection that are the same for every driver."""

import select
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from taskqueue._database.dialects.types import DbapiConnection


def execute(connection: DbapiConnection, sql: str) -> None:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)


def fetch_rows(connection: DbapiConnection, sql: str) -> list[Sequence[Any]]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


def is_readable(descriptor: int, timeout_seconds: float = 0) -> bool:
    """Whether `descriptor` has data or has reached end of file within `timeout_seconds`."""
    if not hasattr(select, "poll"):
        return bool(select.select([descriptor], [], [], timeout_seconds)[0])
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(1000 * timeout_seconds))
