"""Putting tasks in the order of their turns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from taskqueue._database.sql_executor import Row
from taskqueue._store.fairness.key_scan import KeyScan
from taskqueue._store.index_columns import KEYS_PER_PRIORITY, get_priority

_MIN_FETCH_COUNT = 100


class Turn(msgspec.Struct, frozen=True, order=True, gc=False):
    """Sorts in claim order."""

    negated_priority: int
    number: int
    ring_name: str
    task_id: int


class Ring(NamedTuple):
    """Tasks whose keys share one cursor for each priority."""

    name: str
    scan: KeyScan
    cursors: Mapping[int, int]  # By priority.
    max_count: int


def fetch_in_turn_order(
    rings: Sequence[Ring], count: int, fetch_rows: Callable[[list[int]], Iterable[Row]]
) -> tuple[list[Turn], list[Row]]:
    """Return the next `count` turns, and their rows. A row starts with its task's id.

    `fetch_rows` may omit tasks, such as those that another transaction has locked.
    """
    rows: dict[int, Row] = {}
    omitted_ids: set[int] = set()
    while True:
        extra_count = 2 * len(omitted_ids)  # Doubling passes a long run of them in a few steps.
        turns_by_ring = (_list_turns(ring, ring.max_count + extra_count) for ring in rings)
        turns = sorted(chain.from_iterable(turns_by_ring))[: count + extra_count]
        task_ids = [turn.task_id for turn in turns]
        new_ids = [id for id in task_ids if id not in rows and id not in omitted_ids]
        previous_omitted_count = len(omitted_ids)
        # Fetching locks, so it stops early. Otherwise concurrent claims would each skip the others'
        # rows and lock twice as many, until they held the whole backlog.
        while new_ids and (missing_count := count - len(rows.keys() & task_ids)) > 0:
            fetch_count = max(missing_count, _MIN_FETCH_COUNT)
            fetched_ids, new_ids = new_ids[:fetch_count], new_ids[fetch_count:]
            rows |= {row[0]: row for row in fetch_rows(sorted(fetched_ids))}
            omitted_ids |= {*fetched_ids} - rows.keys()
        turns = [turn for turn in turns if turn.task_id in rows][:count]
        if len(turns) == count or len(omitted_ids) == previous_omitted_count:
            return turns, [rows[turn.task_id] for turn in turns]


def _list_turns(ring: Ring, count: int) -> list[Turn]:
    turns = []
    for sort_key, task_ids in ring.scan.read_next_tasks(ring.cursors, count).items():
        priority = get_priority(sort_key)
        start = ring.cursors.get(priority, 0) + 1
        number = start + (sort_key - start) % KEYS_PER_PRIORITY
        for task_id in task_ids:
            turns.append(Turn(-priority, number, ring.name, task_id))
            number += KEYS_PER_PRIORITY
    return sorted(turns)[:count]
