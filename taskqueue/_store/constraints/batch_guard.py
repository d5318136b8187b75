"""Granting permits to one call of a batch handler."""

from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._store.constraints.buckets import Bucket
from taskqueue._store.constraints.permit_guard import PermitGuard
from taskqueue._store.constraints.waiters import compute_route_group_id, unblock_waiters
from taskqueue._store.tables import READY_GROUP


class BatchPermitGuard(PermitGuard):
    """The first task takes the limits' permits for the call. Each task takes its own lock key."""

    _first_task: ClaimedTask | None = None
    _refilled_bucket: Bucket | None = None

    def try_block(self, task: ClaimedTask) -> int | None:
        if self._refilled_bucket:
            return READY_GROUP
        if self._first_task is None:
            if (group_id := super().try_block(task)) is not None:
                return group_id
            self._refilled_bucket = self._find_bucket_to_refill(task)
            return READY_GROUP if self._refilled_bucket else None
        if self._first_task.claim_error or task.id in self._key_errors:
            return READY_GROUP
        if self._get_limit_buckets(task) != self._get_limit_buckets(self._first_task):
            return READY_GROUP
        self._supplies_by_task[task.id] = [
            supply
            for supply in self._supplies_by_task[task.id]
            if not supply.bucket.name.limit_name
        ]
        return super().try_block(task)

    def acquire(self, task: ClaimedTask) -> ClaimedTask:
        task = super().acquire(task)
        self._first_task = self._first_task or task
        return task

    def write_changes(self) -> bool:
        if bucket := self._refilled_bucket:
            counts = {bucket.hash: self._context.batch_size}
            unblock_waiters(self._executor, self._store, [bucket], counts)
        return super().write_changes() or bucket is not None

    def _find_bucket_to_refill(self, task: ClaimedTask) -> Bucket | None:
        """A free permit unblocks one waiter. Unblock a batch of them, for the next claim."""
        if len(self._context.candidates) < self._context.batch_size:
            for bucket in self._get_limit_buckets(task):
                if compute_route_group_id(bucket, task) in bucket.blocked_groups:
                    return bucket
        return None

    def _get_limit_buckets(self, task: ClaimedTask) -> list[Bucket]:
        supplies = self._supplies_by_task[task.id]
        return [supply.bucket for supply in supplies if supply.bucket.name.limit_name]
