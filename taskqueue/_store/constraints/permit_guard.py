"""Granting permits to a claim's candidates: all that a task needs, or none.

Tasks that one slot runs in order form a sequence, and share their concurrency permits. That is how
a claim takes more tasks than a limit has permits.
"""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask, Permit
from taskqueue._model.errors import UnreadablePayload
from taskqueue._model.payload import decode_payload
from taskqueue._store.candidates import iterate_payloads
from taskqueue._store.constraints.base import ClaimContext
from taskqueue._store.constraints.buckets import Bucket, BucketName, Holder, LockedBuckets
from taskqueue._store.constraints.lock_order import read_key_orders
from taskqueue._store.constraints.waiters import (
    add_waiter,
    record_turn,
    unblock_tasks,
    unblock_waiters,
)
from taskqueue._store.store import Store
from taskqueue._store.tables import READY_GROUP
lazy from taskqueue._store.constraints.limit_definitions import compute_bucket_hash

_RESERVATION_SECONDS = 30.0  # Long enough for an isolated process to import the user's module.


class _Sequence(msgspec.Struct):
    index: int
    remaining_length: int
    permits: dict[int, Permit]  # Its concurrency permits, by bucket hash.


class _Supply(msgspec.Struct):
    """A bucket during one claim."""

    bucket: Bucket
    free_count: int
    granted_count: int = 0
    sequences: deque[_Sequence] = msgspec.field(default_factory=deque)  # Those that hold a permit.
    next_ids: deque[int] | None = None  # For a lock key, the tasks that may start, in order.


class PermitGuard:
    def __init__(self, executor: SqlExecutor, store: Store, context: ClaimContext) -> None:
        self._executor = executor
        self._store = store
        self._context = context
        self._bucket_names: dict[int, BucketName] = {}
        self._hashes_by_name: dict[tuple[str, str | None], int] = {}
        self._key_errors: dict[int, str] = {}  # By task id.
        hashes_by_task = dict(self._iterate_bucket_hashes())
        self._locked = LockedBuckets(executor, store, self._bucket_names, self._bucket_names)
        for bucket in self._locked.buckets.values():
            for task_id in (
                bucket.reservations.keys() & hashes_by_task.keys() if bucket.reservations else ()
            ):
                del bucket.reservations[task_id]
        self._supplies = {
            bucket_hash: _Supply(bucket, bucket.free_count)
            for bucket_hash, bucket in self._locked.buckets.items()
        }
        self._supplies_by_task = {
            task_id: [self._supplies[bucket_hash] for bucket_hash in hashes]
            for task_id, hashes in hashes_by_task.items()
        }
        self._blocked_head_ids = self._read_lock_orders()
        self._sequence_indexes = itertools.count(1)
        self._chosen_sequence: _Sequence | None = None

    def try_block(self, task: ClaimedTask) -> int | None:
        self._chosen_sequence = None
        if not (supplies := self._supplies_by_task.get(task.id)):
            return None
        shared_supplies, exhausted_supplies = [], []
        for supply in supplies:
            if owner_id := supply.bucket.owner_task_id:
                if owner_id != task.id:
                    return add_waiter(supply.bucket, task)
                if supply.bucket.holders:  # Its last run is about to release the permit.
                    return READY_GROUP
                continue
            if supply.next_ids is not None and not (
                supply.next_ids and supply.next_ids[0] == task.id
            ):
                return add_waiter(supply.bucket, task)
            # A runner takes no more permits than it has slots to use them in.
            if not supply.free_count or len(supply.sequences) >= self._context.slot_count:
                shared_supplies.append(supply)
                if not supply.sequences:
                    exhausted_supplies.append(supply)
        if not shared_supplies:
            return None
        if not exhausted_supplies:
            self._chosen_sequence = self._find_sequence(task, shared_supplies)
            if self._chosen_sequence:
                return None
        for supply in exhausted_supplies or shared_supplies:
            limit_name, key = supply.bucket.name
            if not supply.free_count and (limit_name is None or key is not None):
                return add_waiter(supply.bucket, task)
        return READY_GROUP

    def acquire(self, task: ClaimedTask) -> ClaimedTask:
        if not (supplies := self._supplies_by_task.get(task.id)):
            error = self._key_errors.get(task.id)
            return replace(task, claim_error=error) if error else task
        sequence, permits = self._chosen_sequence, []
        for supply in supplies:
            bucket = supply.bucket
            if bucket.name.key is not None:
                record_turn(bucket, task)
            if bucket.period:
                permits.append(self._grant_permit(supply))
                continue
            if sequence is None:
                max_length = self._context.sequence_lengths.get(task.name, 1)
                sequence = _Sequence(next(self._sequence_indexes), max_length, {})
            if (permit := sequence.permits.get(bucket.hash)) is None:
                permit = sequence.permits[bucket.hash] = self._grant_permit(supply)
                supply.sequences.append(sequence)
            permits.append(permit)
            if supply.next_ids:
                supply.next_ids.popleft()
        if sequence is None:
            return replace(task, permits=(*permits,))
        sequence.remaining_length -= 1
        return replace(task, permits=(*permits,), sequence_index=sequence.index)

    def reserve_permits(self, task: ClaimedTask) -> None:
        """Otherwise later tasks would take each permit before the isolated process starts."""
        for supply in self._supplies_by_task.get(task.id, ()):
            if supply.bucket.name.limit_name and supply.free_count:  # A lock key keeps its order.
                supply.free_count -= 1
                supply.bucket.reservations[task.id] = self._locked.now + _RESERVATION_SECONDS

    def write_changes(self) -> bool:
        executor, store, context = self._executor, self._store, self._context
        for supply in self._supplies.values():
            if supply.granted_count:
                holder = Holder(context.runner_id, supply.granted_count)
                supply.bucket.holders[context.claim_token] = holder
        # A task that was unblocked for one bucket may just have been blocked on another.
        buckets = [bucket for bucket in self._locked.buckets.values() if bucket.name.limit_name]
        has_unblocked = unblock_waiters(executor, store, buckets, {})
        has_unblocked |= unblock_tasks(executor, store, self._blocked_head_ids)
        self._locked.write_changes()
        return has_unblocked

    def _grant_permit(self, supply: _Supply) -> Permit:
        supply.free_count -= 1
        supply.granted_count += 1
        return Permit(supply.bucket.hash, supply.granted_count, bool(supply.bucket.period))

    def _find_sequence(self, task: ClaimedTask, supplies: Sequence[_Supply]) -> _Sequence | None:
        """Return a sequence that holds a permit of each supply, taking them in turn."""
        sequences = supplies[0].sequences
        if len(supplies) > 1:
            sequences = min((supply.sequences for supply in supplies), key=len)
        if self._context.sequence_lengths.get(task.name, 1) == 1:  # It may be slow.
            return None
        for _ in range(len(sequences)):
            sequence = sequences[0]
            sequences.rotate(-1)
            if sequence.remaining_length > 0 and (
                len(supplies) == 1 or all(each.bucket.hash in sequence.permits for each in supplies)
            ):
                return sequence
        return None

    def _iterate_bucket_hashes(self) -> Iterator[tuple[int, list[int]]]:
        """Yield the id of each candidate, with the buckets that it needs a permit of."""
        candidates, limits_by_handler = self._context.candidates, self._context.limits_by_handler
        keyed_names = {
            name for name, limits in limits_by_handler.items() if any(each.key for each in limits)
        }
        keyed_tasks = [task for task in candidates if task.name in keyed_names]
        payloads = iterate_payloads(self._executor, self._store, keyed_tasks)
        for task in candidates:
            payload_json = next(payloads) if task.name in keyed_names else None
            hashes = []
            if task.lock_hash is not None:
                hashes.append(task.lock_hash)
                self._bucket_names[task.lock_hash] = BucketName(None, None)
            # With an `attempt_state`, the claim only records an outcome, and starts no handler.
            if task.name in limits_by_handler and not task.attempt_state:
                hashes += self._get_limit_hashes(task, payload_json)
            yield task.id, hashes

    def _get_limit_hashes(self, task: ClaimedTask, payload_json: str | bytes | None) -> list[int]:
        limits, hashes = self._context.limits_by_handler[task.name], []
        try:
            payload = decode_payload(payload_json)
        except UnreadablePayload:  # The run raises it again, before it calls the handler.
            return []
        for limit in limits:
            key = limit.key and limit.get_key_text(payload)
            if limit.key and key is None:
                self._key_errors[task.id] = (
                    f"The payload has no value for {limit.key!r}, the key of "
                    f"{limit.format_definition()}."
                )
                return []
            if (bucket_hash := self._hashes_by_name.get((limit.name, key))) is None:
                bucket_hash = compute_bucket_hash(self._store, limit.name, key)
                self._hashes_by_name[limit.name, key] = bucket_hash
                self._bucket_names[bucket_hash] = BucketName(limit.name, key)
            hashes.append(bucket_hash)
        return hashes

    def _read_lock_orders(self) -> list[int]:
        """Set `next_ids` for each free lock key. Returns their first tasks that are blocked."""
        ids_by_key: dict[int, list[int]] = {}
        for task in self._context.candidates:
            if task.lock_hash is not None and self._supplies[task.lock_hash].free_count:
                ids_by_key.setdefault(task.lock_hash, []).append(task.id)
        selection = self._context.snapshot.selection
        if not ids_by_key or selection.task_id is not None:
            return []
        head_ids = []
        orders = read_key_orders(self._executor, self._store, selection, ids_by_key)
        for lock_hash, (next_ids, other) in orders.items():
            supply = self._supplies[lock_hash]
            supply.next_ids = next_ids
            if other and not next_ids and other.pending_group in supply.bucket.blocked_groups:
                head_ids.append(other.id)
        return head_ids
