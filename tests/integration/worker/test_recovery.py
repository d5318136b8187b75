"""The duration of lease recovery, on a simulated clock."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from taskqueue._runtime import get_runtime
from taskqueue._store import leases
from taskqueue._store.claim import ClaimRequest, claim_tasks
from taskqueue._store.selection import Selection
from taskqueue._worker.maintenance import recovery

LEASE_SECONDS = 3600  # Long enough to make the test's real duration negligible.
DEAD_RUNNER_ID = 7


class SimulatedCrash:
    """A runner claimed a task, renewed its lease, and died at second 0."""

    def __init__(self, queue, monkeypatch):
        self.seconds = 0.0
        self._queue, self._store = queue, get_runtime(queue).store
        self._task_id = queue.add_task("a")
        self.renew_lease()
        request = ClaimRequest(
            Selection(), DEAD_RUNNER_ID, "dead", claim_token=1, count=1, window=1
        )
        self._store.write(lambda executor: claim_tasks(executor, self._store, request))
        monkeypatch.setattr(recovery, "time", SimpleNamespace(monotonic=lambda: self.seconds))

    @property
    def is_recovered(self):
        return self._queue.get_task(self._task_id).status == "pending"

    def renew_lease(self):
        self._store.write(
            lambda executor: leases.renew_lease(
                executor, self._store, DEAD_RUNNER_ID, "dead", LEASE_SECONDS
            )
        )

    def advance_clock(self, seconds):
        """The database's clock cannot be advanced, so backdate the lease until it has expired."""
        self.seconds += seconds
        store = self._store
        for lease in store.read(lambda executor: leases.get_leases(executor, store)):
            if lease.seconds_left >= 0:
                earlier = lease.renewed_at - timedelta(seconds=seconds)
                update = sa.update(store.tables.leases).values(renewed_at=earlier)
                store.write(lambda executor, update=update: executor.execute(update))

    def measure_recovery_seconds(self, recoverer):
        while (delay := recoverer.check_leases()) and not self.is_recovered:
            self.advance_clock(max(delay, 0.001))  # A real clock always advances.
            assert self.seconds < 10 * LEASE_SECONDS
        assert self.is_recovered
        return self.seconds


@pytest.fixture
def crash(queue, monkeypatch):
    return SimulatedCrash(queue, monkeypatch)


@pytest.mark.parametrize("first_check_seconds", [0, 0.37 * LEASE_SECONDS, 0.99 * LEASE_SECONDS])
def test_crash_is_recovered_between_one_and_one_and_a_quarter_leases(
    queue, crash, first_check_seconds
):
    crash.advance_clock(first_check_seconds)
    recoverer = recovery.Recovery(get_runtime(queue).store, LEASE_SECONDS)
    assert LEASE_SECONDS < crash.measure_recovery_seconds(recoverer) <= 1.25 * LEASE_SECONDS


def test_late_recovery_waits_grace_period_of_one_fifth_of_lease(queue, crash):
    crash.advance_clock(5 * LEASE_SECONDS)
    recoverer = recovery.Recovery(get_runtime(queue).store, LEASE_SECONDS)
    assert crash.measure_recovery_seconds(recoverer) == pytest.approx(5.2 * LEASE_SECONDS)


def test_database_outage_does_not_count_toward_grace_period(queue, crash):
    recoverer = recovery.Recovery(get_runtime(queue).store, LEASE_SECONDS)
    crash.advance_clock(2 * LEASE_SECONDS)
    recoverer.check_leases()
    crash.advance_clock(2 * LEASE_SECONDS)
    recoverer.check_leases()
    assert recoverer.is_in_progress

    crash.renew_lease()
    recoverer.check_leases()
    assert (recoverer.is_in_progress, crash.is_recovered) == (False, False)


@pytest.mark.only("postgresql", "mysql", reason="needs row locks")
def test_concurrent_recovery_does_not_reset_grace_period(queue, crash):
    store, recoverer = (
        get_runtime(queue).store,
        recovery.Recovery(get_runtime(queue).store, LEASE_SECONDS),
    )

    def check_while_lease_is_locked(executor):
        assert leases.lock_leases(executor, store, [DEAD_RUNNER_ID])
        recoverer.check_leases()

    crash.advance_clock(2 * LEASE_SECONDS)
    for _ in range(8):
        crash.advance_clock(min(recoverer.check_leases(), LEASE_SECONDS / 25))
        if crash.is_recovered:
            break
        store.write(check_while_lease_is_locked)
        crash.advance_clock(LEASE_SECONDS / 25)
    assert crash.is_recovered
