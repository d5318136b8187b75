"""The stored cursors, in one row for all runners that serve the same names and types.

Runners that serve other routes would move a shared cursor past keys that they cannot claim.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.text import hash_to_integer
from taskqueue._store import bulk
from taskqueue._store.fairness.turns import Turn
from taskqueue._store.index_columns import KEYS_PER_PRIORITY
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store, cache_statement

_MAX_PRIORITY_COUNT = 64  # The cursors of the priorities that were used least recently are dropped.
_UNUSED_ROW_LIFETIME = timedelta(days=35)  # Longer than the interval of a monthly job.


@dataclass
class Cursors:
    selection_hash: int
    positions: dict[int, dict[str, int]]  # By priority and ring name.
    is_stored: bool = False
    # If another claim has the row locked, the token of the claim that last wrote it.
    contended_token: int | None = None

    def align_ring(self, ring_name: str) -> dict[int, int]:
        """Return a ring's cursors by priority, each moved to within one round of the leading ring.

        Otherwise a ring would accumulate turns while it is empty or its limit is exhausted.
        """
        for turns in self.positions.values():
            leader = max(turns.values())
            if (turn := turns.get(ring_name, leader - KEYS_PER_PRIORITY)) < leader:
                turns[ring_name] = leader - 1 - (leader - 1 - turn) % KEYS_PER_PRIORITY
        return {priority: turns[ring_name] for priority, turns in self.positions.items()}

    def advance_to(self, taken_turns: Iterable[Turn]) -> None:
        last_turns = {(-turn.negated_priority, turn.ring_name): turn for turn in taken_turns}
        for (priority, ring_name), turn in last_turns.items():
            self.positions[priority] = self.positions.pop(priority, {}) | {ring_name: turn.number}
        self.positions = dict([*self.positions.items()][-_MAX_PRIORITY_COUNT:])


def lock_cursors(executor: SqlExecutor, store: Store, selection: Selection) -> Cursors:
    """Read the cursors of `selection`, and lock them unless another claim has."""
    selection_hash = _compute_selection_hash(store, selection)
    parameters = {"selection": selection_hash}
    for positions, _ in executor.fetch_all(_build_row_query(store, True), parameters):
        return Cursors(selection_hash, _decode_positions(positions), True)
    for positions, claim_token in executor.fetch_all(_build_row_query(store, False), parameters):
        return Cursors(selection_hash, _decode_positions(positions), True, claim_token)
    return Cursors(selection_hash, {})


def read_cursors(executor: SqlExecutor, store: Store, selection: Selection) -> Cursors:
    """Read the cursors of `selection` or, if it has none, those that were written last."""
    selection_hash = _compute_selection_hash(store, selection)
    positions = executor.fetch_scalar(
        _build_row_query(store, False), {"selection": selection_hash}
    ) or executor.fetch_scalar(_build_latest_row_query(store))
    return Cursors(selection_hash, _decode_positions(positions or "{}"))


def write_cursors(
    executor: SqlExecutor, store: Store, cursors: Cursors, claim_token: int, now: datetime
) -> None:
    if cursors.contended_token:
        return
    table = store.tables.cursors
    positions = msgspec.json.encode(cursors.positions).decode()
    values = {"positions": positions, "claim_token": claim_token, "updated_at": now}
    if cursors.is_stored:
        update = _build_row_update(store, (*values,))
        bulk.send_update(executor, store, update, values, {}, {"selection": cursors.selection_hash})
        return
    # A deploy that changes the handlers leaves a row behind.
    unused_query = sa.select(table.c.selection_hash).where(
        table.c.app == store.app, table.c.updated_at < now - _UNUSED_ROW_LIFETIME
    )
    for selection_hash in executor.fetch_column(unused_query):
        executor.execute(sa.delete(table).where(table.c.selection_hash == selection_hash))
    row = {"selection_hash": cursors.selection_hash, "app": store.app} | values
    bulk.insert_rows(executor, store, table, [row], _keep_on_conflict)


def _compute_selection_hash(store: Store, selection: Selection) -> int:
    filters = [values and sorted({*values}) for values in (selection.names, selection.types)]
    return hash_to_integer(store.app, msgspec.json.encode(filters).decode())


def _decode_positions(positions: str) -> dict[int, dict[str, int]]:
    return msgspec.json.decode(positions, type=dict[int, dict[str, int]])


def _keep_on_conflict(store: Store) -> tuple[list[sa.Column[Any]], dict[str, Any]]:
    c = store.tables.cursors.c
    return [c.selection_hash], {"claim_token": c.claim_token}


@cache_statement
def _build_row_query(store: Store, locks_row: bool) -> Select:
    table, c = store.tables.cursors, store.tables.cursors.c
    query = sa.select(c.positions, c.claim_token)
    query = query.where(c.selection_hash == sa.bindparam("selection"))
    query = store.queries.add_row_lock(query, skip=True) if locks_row else query
    return store.queries.add_index_hint(query, table, None)


@cache_statement
def _build_latest_row_query(store: Store) -> Select:
    c = store.tables.cursors.c
    return sa.select(c.positions).where(c.app == store.app).order_by(c.updated_at.desc()).limit(1)


@cache_statement
def _build_row_update(store: Store, column_names: bulk.Names) -> sa.Update:
    table = store.tables.cursors
    update = bulk.build_update(store, table, column_names)
    return update.where(table.c.selection_hash == sa.bindparam("selection"))
