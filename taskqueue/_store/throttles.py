"""Database-backed throttle: at most one process acquires `(app, name)` per interval."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.store import Store

_NEVER_ACQUIRED = datetime(1900, 1, 1, tzinfo=UTC)


def acquire_throttle(store: Store, name: str, interval_seconds: float) -> float:
    """Acquire the throttle and return 0, or return the seconds until it can be acquired.

    Times are read from the database's clock. Exactly one of several concurrent callers succeeds.
    """
    throttles, queries, c = store.tables.throttles, store.queries, store.tables.throttles.c
    interval = timedelta(seconds=interval_seconds)
    matches_key = sa.and_(c.app == store.app, c.name == name)
    last_acquired_at = sa.select(c.acquired_at).where(matches_key).scalar_subquery()

    def try_acquire(executor: SqlExecutor) -> float:
        [(now, acquired_at)] = executor.fetch_all(sa.select(store.tables.now, last_acquired_at))
        if acquired_at is None:
            insert = queries.build_insert(throttles).values(
                app=store.app, name=name, acquired_at=_NEVER_ACQUIRED
            )
            if queries.supports_upsert:
                insert = queries.build_upsert(insert, [*throttles.primary_key], {"app": store.app})
            executor.execute(insert)
        elif abs(now - acquired_at) < interval:
            return min(float((acquired_at + interval - now).total_seconds()), interval_seconds)
        # An `acquired_at` far in the future means that the clock was set back, so it is ignored.
        is_available = sa.or_(c.acquired_at <= now - interval, c.acquired_at >= now + interval)
        update = sa.update(throttles).where(matches_key, is_available).values(acquired_at=now)
        return 0 if executor.execute(update) else interval_seconds

    return store.write(try_acquire)


def release_throttle(store: Store, name: str) -> None:
    """End the current interval, so that the next `acquire_throttle` succeeds."""
    throttles, c = store.tables.throttles, store.tables.throttles.c
    update = sa.update(throttles).where(c.app == store.app, c.name == name)
    store.write(lambda executor: executor.execute(update.values(acquired_at=_NEVER_ACQUIRED)))
