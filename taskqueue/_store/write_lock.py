"""Sharing a database's single write lock during a long series of transactions."""

import time

from taskqueue._store.store import Store

_CYCLE_SECONDS = 0.4
_PAUSE_SECONDS = 0.12  # Longer than a waiting writer sleeps between its attempts.


def yield_write_lock(store: Store) -> None:
    """Sleep during the last part of each cycle. Call this between two transactions.

    Cycles follow the wall clock, so the pauses of all processes coincide.
    """
    if not store.queries.allows_concurrent_writers() and store.queries.locks_rows_on_select():
        seconds_left = -time.time() % _CYCLE_SECONDS
        if seconds_left < _PAUSE_SECONDS:
            time.sleep(seconds_left)
