"""Sharing `--concurrency` when there are more children than `--processes`. No I/O."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# Each costs an import of the user's module. After a crash in one, its tasks are split again.
MAX_CHILDREN_PER_SPLIT = 4


class SlotUse(NamedTuple):
    slot_count: int
    running_count: int
    is_claiming: bool
    is_isolated: bool


def allocate_slots(total_count: int, children: Sequence[SlotUse]) -> list[int]:
    """Return how many slots each child may use. Isolated children come before ordinary ones."""
    shares = [child.slot_count if child.is_claiming else child.running_count for child in children]
    ordinary_indexes = [
        index for index, child in enumerate(children) if child.is_claiming and not child.is_isolated
    ]
    excess_count = sum(shares) - total_count
    for position, index in enumerate(ordinary_indexes):
        reduction = math.ceil(max(excess_count, 0) / (len(ordinary_indexes) - position))
        reduction = min(reduction, shares[index])
        shares[index] -= reduction
        excess_count -= reduction

    # A child gets its share only as the tasks that others already run have ended.
    free_count = max(total_count - sum(child.running_count for child in children), 0)
    for index in sorted(range(len(children)), key=lambda index: not children[index].is_isolated):
        running_count = children[index].running_count
        shares[index] = min(shares[index], running_count + free_count)
        free_count -= max(shares[index] - running_count, 0)
    return shares


def split_suspects(suspect_count: int, free_count: int, max_slot_count: int) -> list[int]:
    """Return the slot count of each isolated child to start for these suspects."""
    slot_count = min(suspect_count, free_count)
    child_count = min(slot_count, MAX_CHILDREN_PER_SPLIT)
    return [
        min((slot_count + index) // child_count, max_slot_count) for index in range(child_count)
    ]
