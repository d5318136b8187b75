"""Requeuing the tasks of runners whose leases have expired."""

import contextlib
import time
from datetime import datetime
from typing import NamedTuple

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._logging import logger
from taskqueue._model.claimed_task import Outcome
from taskqueue._model.errors import DatabaseError
from taskqueue._store import failure_hooks, leases, schema
from taskqueue._store.constraints.usage import has_buckets
from taskqueue._store.promotion import find_revived_tasks
from taskqueue._store.store import Store
from taskqueue._store.suspects import requeue_suspects
from taskqueue._store.transitions import TaskState, transition_tasks
lazy from taskqueue._store.constraints import releases
lazy from taskqueue._store.constraints.buckets import find_held_buckets
lazy from taskqueue._store.workflows.propagation import propagate_changes
lazy from taskqueue._worker.maintenance.run_recorder import RunRecorder

# The fraction of a lease for which it must stay expired. With the interval between checks, this
# keeps recovery within 1.25 leases.
_GRACE_PERIOD_FRACTION = 1 / 5
_CHECKS_PER_GRACE_PERIOD = 5


class _GracePeriod(NamedTuple):
    renewed_at: datetime | None  # Of the expired lease. A renewal starts a new grace period.
    checked_at: float
    remaining_seconds: float
    check_interval: float
    locked_check_count: int = 0  # Consecutive checks that found the lease locked.


class Recovery:
    """Requeues a runner's tasks once its lease has stayed expired for a grace period.

    A lease may have expired only because the database was unavailable. The grace period counts
    only time in which the database takes writes, so a live runner can renew first.
    """

    def __init__(self, store: Store, lease_seconds: float) -> None:
        self._store = store
        self._lease_seconds = lease_seconds
        self._grace_periods: dict[int, _GracePeriod] = {}  # By runner id.

    @property
    def is_in_progress(self) -> bool:
        """Whether some expired lease is in its grace period."""
        return bool(self._grace_periods)

    def check_leases(self) -> float:
        """Check every lease once, and return the seconds until the next check."""
        try:
            return self._check_leases()
        except BaseException:
            self._grace_periods = {}
            raise

    def _check_leases(self) -> float:
        store = self._store
        all_leases = store.read(lambda executor: leases.get_leases(executor, store))
        leased_ids = {lease.runner_id for lease in all_leases}
        expired_ids = {lease.runner_id for lease in all_leases if lease.seconds_left < 0}
        expired_ids |= self._grace_periods.keys() - leased_ids
        if store.try_acquire_throttle(self._lease_seconds, "repair orphans"):
            expired_ids |= self._repair_orphans(leased_ids)
        if expired_ids:
            self._grace_periods, recoveries = store.run(
                lambda executor: self._recover_runners(executor, expired_ids, leased_ids),
                TransactionMode.BACKGROUND,
            )
            for worker_name, outcomes in recoveries:
                logger.warning(
                    "Worker %r stopped responding. Requeued %d task(s).", worker_name, len(outcomes)
                )
                # A claim is a batch. Only a committed attempt shows that its task had started.
                started = (outcome for outcome in outcomes if outcome.task.attempt_state)
                RunRecorder(store).write_lost_runs(started, durations={})
        else:
            self._grace_periods = {}
            if store.try_acquire_throttle(self._lease_seconds, "drop statistics"):
                with contextlib.suppress(DatabaseError):  # Only speed depends on it.
                    schema.drop_statistics(store.database, store.tables)
        delays = [self._lease_seconds / 4]
        delays += (min(p.check_interval, p.remaining_seconds) for p in self._grace_periods.values())
        delays += (max(lease.seconds_left, lease.duration_seconds / 50) for lease in all_leases)
        return min(delays)

    def _repair_orphans(self, leased_ids: set[int]) -> set[int]:
        """Handle the rare states that cost more to find. Returns the runners that lack a lease."""
        store = self._store
        runner_ids, held_buckets, bucket_hashes, revived_ids = store.read(
            lambda executor: (
                leases.find_runners_without_lease(executor, store),
                *self._read_bucket_states(executor),
                find_revived_tasks(executor, store),
            )
        )

        def requeue_orphans(executor: SqlExecutor) -> None:
            transition_tasks(executor, store, revived_ids, TaskState.SCHEDULED, cancel_requested=0)
            if revived_ids:
                propagate_changes(executor, store, revived_ids)
            releases.check_buckets(executor, store, bucket_hashes)

        if revived_ids or bucket_hashes:
            store.run(requeue_orphans, TransactionMode.BACKGROUND)
        requeue_suspects(store, only_orphans=True)
        if holder_ids := held_buckets.keys() - leased_ids:  # Their leases may be newer than that.
            new_leases = store.read(lambda executor: leases.get_leases(executor, store))
            holder_ids -= {lease.runner_id for lease in new_leases}
        return {*runner_ids, *holder_ids}

    def _read_bucket_states(self, executor: SqlExecutor) -> tuple[dict[int, set[int]], list[int]]:
        """Return the buckets that each runner holds, and the buckets that need a check."""
        store = self._store
        if not has_buckets(executor, store):
            return {}, []
        return (
            find_held_buckets(executor, store),
            releases.find_buckets_to_check(executor, store, only_due=False),
        )

    def _recover_runners(
        self, executor: SqlExecutor, expired_ids: set[int], leased_ids: set[int]
    ) -> tuple[dict[int, _GracePeriod], list[tuple[str, list[Outcome]]]]:
        """Return the grace periods that continue, and each recovered worker's outcomes."""
        store, grace_periods, recoveries = self._store, {}, []
        locked_leases = {
            lease.runner_id: lease
            for lease in leases.lock_leases(executor, store, sorted(expired_ids))
        }
        for runner_id in expired_ids:
            lease = locked_leases.get(runner_id)
            if lease and lease.seconds_left >= 0:
                continue  # It was renewed.
            if not lease and runner_id in leased_ids:
                # Another process's recovery probably has it locked. If that restarted the grace
                # period, two processes could keep restarting each other's.
                period = self._grace_periods.get(runner_id)
                if period and period.locked_check_count < _CHECKS_PER_GRACE_PERIOD:
                    grace_periods[runner_id] = period._replace(
                        checked_at=time.monotonic(),
                        locked_check_count=period.locked_check_count + 1,
                    )
                continue
            if failure_hooks.has_tasks_or_calls(executor, store, runner_id):
                period = self._advance_grace_period(runner_id, lease)
                if period.remaining_seconds > 0:
                    grace_periods[runner_id] = period
                    continue
                worker_name = lease.worker_name if lease else "unknown"
                if outcomes := self._requeue_tasks(executor, runner_id, worker_name):
                    recoveries.append((worker_name, outcomes))
            releases.release_runner_permits(executor, store, runner_id)
            leases.end_lease(executor, store, runner_id)
        return grace_periods, recoveries

    def _requeue_tasks(
        self, executor: SqlExecutor, runner_id: int, worker_name: str
    ) -> list[Outcome]:
        reason = (
            f"Its worker ({worker_name}) died, or stopped responding for longer than its lease."
        )
        return leases.finalize_claimed_tasks(
            executor, self._store, runner_id, lambda task: task.build_crash_outcome(reason)
        )

    def _advance_grace_period(self, runner_id: int, lease: leases.Lease | None) -> _GracePeriod:
        now = time.monotonic()
        renewed_at = lease.renewed_at if lease else None
        period = self._grace_periods.get(runner_id)
        if period is None or period.renewed_at != renewed_at:
            seconds = (
                lease.duration_seconds if lease else self._lease_seconds
            ) * _GRACE_PERIOD_FRACTION
            return _GracePeriod(renewed_at, now, seconds, seconds / _CHECKS_PER_GRACE_PERIOD)
        # A long gap means that the database was unresponsive, for the runner as well.
        elapsed = min(now - period.checked_at, 1.5 * period.check_interval)
        return period._replace(
            checked_at=now,
            remaining_seconds=period.remaining_seconds - elapsed,
            locked_check_count=0,
        )
