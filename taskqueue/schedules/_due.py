"""Finds the schedules that are due, and are not blocked by an unfinished task."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.store import Store, cache_statement
from taskqueue.schedules import _definition, _table
from taskqueue.schedules._table import ScheduleRow


class DueScheduleReader:
    """Reads the rows that can fire.

    A due schedule is blocked while its last task is unfinished, unless its definition has
    `allow_overlap`. A definition contains a payload and can be large, so the reader caches the
    revisions that it found blocked, and does not fetch their definitions again.
    """

    def __init__(self) -> None:
        # Replaced as a whole, so concurrent calls need no lock.
        self._blocked_revisions: dict[str, int] = {}

    def read_rows(
        self,
        executor: SqlExecutor,
        store: Store,
        now: datetime,
        overdue_by: timedelta = timedelta(),
    ) -> list[ScheduleRow]:
        """Return the unblocked rows that were due at `now - overdue_by`, earliest first."""
        parameters = {"now": now, "due_at": now - overdue_by}
        blocked_revisions = {}
        candidates = []
        for name, revision, unfinished_status in executor.fetch_all(
            _build_due_query(store), parameters
        ):
            if unfinished_status and self._blocked_revisions.get(name) == revision:
                blocked_revisions[name] = revision
            else:
                candidates.append((name, revision, unfinished_status))

        rows = _table.read_by_names(executor, store, [name for name, _, _ in candidates])
        due_rows = []
        for name, revision, unfinished_status in candidates:
            row = rows.get(name)
            if row is None or row.revision != revision:
                continue  # Another process fired or edited it between the two queries.
            if unfinished_status and not _definition.decode_allow_overlap(row.definition):
                blocked_revisions[name] = revision
            else:
                due_rows.append(row)
        self._blocked_revisions = blocked_revisions
        return due_rows


def build_unfinished_status_subquery(store: Store, now: Expression) -> Expression:
    """Select the status of a schedule's last task if that is unfinished, or NULL."""
    tasks = store.tasks.c
    # A task past its `expires_at` will never start, even if no worker has marked it expired yet.
    may_start = sa.and_(
        tasks.status == "pending", sa.or_(tasks.expires_at.is_(None), tasks.expires_at > now)
    )
    return _table.build_last_status_subquery(store, sa.or_(tasks.status == "running", may_start))


@cache_statement
def _build_due_query(store: Store) -> Select:
    """Select each due row's name and revision, and its last task's status if that is unfinished."""
    schedules = store.tables.schedules.c
    now, due_at = (sa.bindparam(name, type_=store.tables.now.type) for name in ("now", "due_at"))
    status = build_unfinished_status_subquery(store, now)
    return (
        sa.select(schedules.name, schedules.revision, status)
        .where(schedules.app == store.app, schedules.next_run_at <= due_at)
        .order_by(schedules.next_run_at)
    )
