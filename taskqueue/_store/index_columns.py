"""The derived columns by which the indexes find and order a pending task.

The functions take Python values, for an insert or a merge, or SQL expressions, for an update.
"""

from collections.abc import Iterable, Mapping
from typing import Any
lazy import zlib

import msgspec
import sqlalchemy as sa

from taskqueue._model.options import MAX_INTEGER
from taskqueue._store.tables import SCHEDULED_GROUP

# Each priority has a range of this many values of `sort_key`, one for each `fairness_hash`. So the
# claim indexes serve fairness keys with no further column.
KEYS_PER_PRIORITY = 2**31


class IndexColumns(msgspec.Struct, frozen=True, gc=False):
    pending_group: int
    sort_key: Any


INDEX_COLUMN_NAMES = IndexColumns.__struct_fields__
# NULL for a task that is not pending, which takes its row out of the partial indexes.
PENDING_ONLY_COLUMN_NAMES = ("pending_group", "pending_expires_at", "pending_lock_hash")


def compute_index_columns(group_id: int, priority: Any, fairness_hash: Any = None) -> IndexColumns:
    """Return the index columns of a task in the group `group_id`."""
    if group_id == SCHEDULED_GROUP:  # Ordered by `scheduled_at` alone.
        return IndexColumns(group_id, 0)
    return IndexColumns(group_id, compute_sort_key(priority, fairness_hash))


def clamp_priority(priority: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
    """Return a stored priority as a BIGINT in the 32-bit range, so that `sort_key` can't overflow.

    On SQLite, plain SQL can store any number or text in an INTEGER column.
    """
    value = sa.cast(priority, sa.BigInteger())
    minimum, maximum = (
        sa.literal_column(str(bound), sa.BigInteger()) for bound in (-MAX_INTEGER - 1, MAX_INTEGER)
    )
    return sa.case((value < minimum, minimum), (value > maximum, maximum), else_=value)


def compute_sort_key(priority: Any, fairness_hash: Any = None) -> Any:
    """The priority is negated so that an ascending index gives the claim order on every database.

    Tasks without a fairness key come last in their priority. So if the first tasks in the index
    have no key, no key competes with them.
    """
    sort_key = -priority * KEYS_PER_PRIORITY
    return sort_key if fairness_hash is None else sort_key - fairness_hash


def get_priority(sort_key: int) -> int:
    return -sort_key // KEYS_PER_PRIORITY


def has_fairness_key(sort_keys: Iterable[int]) -> bool:
    return any(sort_key % KEYS_PER_PRIORITY for sort_key in {*sort_keys})


def compute_fairness_hash(key: str | bytes) -> int:
    """Return a positive hash. A collision only makes two keys share their turns."""
    return zlib.crc32(key.encode() if isinstance(key, str) else key) % (KEYS_PER_PRIORITY - 1) + 1


def compute_lock_column[T](group_id: int, lock_hash: T) -> T | None:
    """Return `pending_lock_hash`. A task that is not due has no position under its lock key."""
    return None if group_id == SCHEDULED_GROUP else lock_hash


def compute_expiry_column[T](columns: Mapping[str, T]) -> dict[str, T]:
    """Return `pending_expires_at` for a write of `columns` to a pending task, if it changes."""
    return {"pending_expires_at": columns["expires_at"]} if "expires_at" in columns else {}
