"""Beginning, renewing and ending one runner's lease."""

import math
import os
import platform
import threading
import time
from collections.abc import Callable

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import Outcome
from taskqueue._model.text import MAX_LABEL_LENGTH
from taskqueue._store import leases
from taskqueue._store.store import Store, generate_token
from taskqueue._worker.config import RunnerConfig, RunnerIdentity
from taskqueue._worker.shared_state import OutcomeResolver, SharedState
lazy from taskqueue._store.constraints.releases import release_runner_permits

_RENEWALS_PER_LEASE = 4


class LeaseRenewer:
    """Runs in the supervisor if there is one, so a handler that holds the GIL keeps its lease."""

    def __init__(self, store: Store, shared_state: SharedState, config: RunnerConfig) -> None:
        worker_name = f"{platform.node()}:{os.getpid()}"[-MAX_LABEL_LENGTH:]
        self.identity = RunnerIdentity(generate_token(), worker_name)
        self._store = store
        self._runner_fields = shared_state.runner
        self._lease_seconds = config.lease
        self._selection = config.selection
        self._next_renewal_at = -math.inf
        self._is_new = True
        self._write_lock = threading.Lock()  # A late renewal must not recreate an ended lease.

    def renew_if_due(self) -> float:
        """Begin or renew the lease when it is due, and return the seconds until it is due again."""
        with self._write_lock:
            if time.monotonic() >= self._next_renewal_at:
                sent_at = self._store.run(self._write_renewal, TransactionMode.RENEWAL)
                self._runner_fields.lease_deadline = sent_at + self._lease_seconds
                self._next_renewal_at = sent_at + self._lease_seconds / _RENEWALS_PER_LEASE
            return self._next_renewal_at - time.monotonic()

    def end_lease(
        self,
        resolve_outcome: OutcomeResolver | None,
        extra_write: Callable[[SqlExecutor], None] | None = None,
    ) -> list[Outcome]:
        """Write outcomes for the tasks that the runner still holds, and delete its lease.

        Pass `None` if the runner is known to hold no task and no permit. `extra_write` is called in
        the same transaction.
        """
        store, runner_id = self._store, self.identity.runner_id

        def finalize_and_end(executor: SqlExecutor) -> list[Outcome]:
            outcomes = []
            if resolve_outcome:
                outcomes = leases.finalize_claimed_tasks(
                    executor, store, runner_id, resolve_outcome, has_ended=True
                )
                release_runner_permits(executor, store, runner_id)
            if extra_write:
                extra_write(executor)
            leases.end_lease(executor, store, runner_id)
            return outcomes

        with self._write_lock:
            outcomes = store.run(finalize_and_end, TransactionMode.BACKGROUND)
            self._next_renewal_at = math.inf
            return outcomes

    def _write_renewal(self, executor: SqlExecutor) -> float:
        sent_at, (runner_id, worker_name) = time.monotonic(), self.identity
        is_new, self._is_new = self._is_new, False  # A failed insert may have committed.
        leases.renew_lease(
            executor,
            self._store,
            runner_id,
            worker_name,
            self._lease_seconds,
            self._selection,
            is_new=is_new,
        )
        return sent_at
