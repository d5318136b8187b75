"""The rules by which an add with a `unique_key` changes the task that waits with that key."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from taskqueue._model.times import resolve_time
from taskqueue._store.rows import REPLACE, TIME_COLUMNS, NewRow


@dataclass(frozen=True, slots=True)
class WaitingTask:
    """The values that a duplicate can change."""

    priority: int
    scheduled_at: datetime
    expires_at: datetime | None
    created_at: datetime
    content: NewRow | None = None  # The add whose payload and options it takes, if any.

    @classmethod
    def from_row(cls, row: NewRow, now: datetime) -> WaitingTask:
        columns = row.optional_columns
        assert columns
        scheduled_at, expires_at = (
            resolve_time(columns[name], now) if name in columns else None for name in TIME_COLUMNS
        )
        scheduled_at = _apply_max_delay(scheduled_at or now, now, columns)
        return cls(row.priority, scheduled_at, expires_at, now, row)

    def is_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def merge_duplicate(self, row: NewRow, now: datetime) -> WaitingTask:
        """Return this task after a duplicate add."""
        duplicate, columns = WaitingTask.from_row(row, now), row.optional_columns
        assert columns
        if duplicate.is_expired(now):
            return self
        priority = max(self.priority, duplicate.priority)
        scheduled_at = min(self.scheduled_at, duplicate.scheduled_at)
        if REPLACE in columns:
            # With no time given, a due task keeps its position, or constant adds would starve it.
            if "scheduled_at" in columns:
                scheduled_at = _apply_max_delay(duplicate.scheduled_at, self.created_at, columns)
            return WaitingTask(priority, scheduled_at, duplicate.expires_at, self.created_at, row)
        # One run serves both adds, so it must not expire before either would have.
        expires_at = None
        if self.expires_at and duplicate.expires_at:
            expires_at = max(self.expires_at, duplicate.expires_at)
        return WaitingTask(priority, scheduled_at, expires_at, self.created_at, self.content)

    def to_row(self, now: datetime) -> NewRow:
        """Return the row to insert for a task that is not stored yet."""
        assert self.content
        given_columns = self.content.optional_columns
        assert given_columns
        columns = {
            column: value
            for column, value in given_columns.items()
            if column not in (REPLACE, *TIME_COLUMNS)
        }
        if self.scheduled_at != now:
            columns["scheduled_at"] = self.scheduled_at
        if self.expires_at:
            columns["expires_at"] = self.expires_at
        return replace(self.content, priority=self.priority, optional_columns=columns)


def _apply_max_delay(time: datetime, first_add_at: datetime, columns: dict[str, Any]) -> datetime:
    max_delay = columns.get(REPLACE)
    return time if max_delay is None else min(time, first_add_at + timedelta(seconds=max_delay))
