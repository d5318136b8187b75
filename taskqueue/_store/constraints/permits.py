"""Limits and lock keys as a constraint. A lock key is a concurrency limit of 1."""

from collections.abc import Sequence

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import FINAL_STATUSES
from taskqueue._store.constraints.base import ClaimContext, ClaimGuard
from taskqueue._store.store import Store
from taskqueue._store.transitions import StatusChange
lazy from taskqueue._store.constraints.batch_guard import BatchPermitGuard
lazy from taskqueue._store.constraints.permit_guard import PermitGuard
lazy from taskqueue._store.constraints.releases import check_buckets


class PermitConstraint:
    def begin_claim(
        self, executor: SqlExecutor, store: Store, context: ClaimContext
    ) -> ClaimGuard | None:
        limited_names = context.limits_by_handler
        if any(
            task.lock_hash is not None or task.name in limited_names for task in context.candidates
        ):
            guard_class = BatchPermitGuard if context.batch_size else PermitGuard
            return guard_class(executor, store, context)
        return None

    def release_tasks(
        self, executor: SqlExecutor, store: Store, changes: Sequence[StatusChange]
    ) -> None:
        """A running task's permits are released by its runner, or with that runner's lease.

        But a pending task that ends may be the one that was unblocked for its lock key, and a
        linked task may own its key.
        """
        lock_hashes, new_owner_ids, finished_ids = set[int](), {}, set[int]()
        for change in changes:
            is_finished = change.delete or (change.state and change.state.value in FINAL_STATUSES)
            for task in (
                change.tasks if change.from_status == "pending" or change.linked_ids else ()
            ):
                if task.lock_hash is None:
                    continue
                lock_hashes.add(task.lock_hash)
                if is_finished:
                    finished_ids.add(task.id)
                elif change.keeps_lock_key:
                    new_owner_ids[task.lock_hash] = task.id
        if lock_hashes:
            check_buckets(executor, store, lock_hashes, new_owner_ids, finished_ids)
