"""Tasks as an operator saw them, so that an action skips those that have changed since."""

import base64
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import Annotated, Self

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Expression
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.task import STATUSES, Status, Task
from taskqueue._store.read import is_possible_id
from taskqueue._store.store import Store
from taskqueue.admin._filter import TaskFilter, build_match_queries

_MAX_DECODED_BYTES = 64 * 2**20  # About 30 million tasks.
_NEVER = datetime(1970, 1, 1, tzinfo=UTC)

# `seen_at`, the differences between the sorted ids, and each task's index in `STATUSES`.
_EncodedSelection = tuple[Annotated[datetime, msgspec.Meta(tz=True)], list[int], bytes]


@dataclass(frozen=True, slots=True)
class TaskSelection:
    """A fixed set of tasks, with the status of each by id. `len()` is the number of tasks.

    An action skips a task that has another status, or has started or finished after `seen_at`.
    """

    statuses: Mapping[int, Status] = field(repr=False)
    seen_at: datetime

    def __len__(self) -> int:
        return len(self.statuses)

    @classmethod
    def from_tasks(cls, tasks: Collection[Task]) -> Self:
        """Select `tasks` in the state in which they were read."""
        times = (time for task in tasks for time in (task.started_at, task.finished_at) if time)
        return cls({task.id: task.status for task in tasks}, max(times, default=_NEVER))

    def encode(self) -> str:
        """Return compact, URL-safe text for `decode`, such as the value of a hidden form field."""
        task_ids = sorted(self.statuses)
        differences = [following - previous for previous, following in pairwise([0, *task_ids])]
        status_indexes = bytes(STATUSES.index(self.statuses[task_id]) for task_id in task_ids)
        data = msgspec.msgpack.encode((self.seen_at, differences, status_indexes))
        return base64.urlsafe_b64encode(zlib.compress(data)).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        """Reverse `encode`. Raises `InvalidSetting` for any other text."""
        try:
            compressed_data = base64.urlsafe_b64decode(text)
            data = zlib.decompressobj().decompress(compressed_data, _MAX_DECODED_BYTES)
            seen_at, differences, indexes = msgspec.msgpack.decode(data, type=_EncodedSelection)
            pairs = zip(accumulate(differences), indexes, strict=True)
            statuses = {id: STATUSES[index] for id, index in pairs if is_possible_id(id)}
            return cls(statuses, seen_at.astimezone(UTC))
        except ValueError, IndexError, OverflowError, zlib.error, msgspec.DecodeError:
            raise InvalidSetting(
                "The selection of tasks is missing or invalid, so nothing was changed."
            ) from None


def select_tasks(
    executor: SqlExecutor, store: Store, task_filter: TaskFilter, limit: int | None
) -> TaskSelection:
    c, statuses = store.tasks.c, dict[int, Status]()
    for query in build_match_queries(store, task_filter, c.id, c.status):
        rows = executor.fetch_all(query.limit(limit and limit - len(statuses)))
        statuses.update((task_id, status) for task_id, status in rows)
        if len(statuses) == limit:
            break
    return TaskSelection(statuses, store.get_now(executor))


def build_unchanged_conditions(store: Store, selection: TaskSelection) -> list[Expression]:
    """Exclude the tasks that have run again, which may have returned to the same status."""
    c = store.tasks.c
    return [
        sa.or_(column.is_(None), column <= selection.seen_at)
        for column in (c.started_at, c.finished_at)
    ]
