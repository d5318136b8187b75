"""Deciding when `taskqueue process` has run everything that is due."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import NamedTuple

from taskqueue._handlers import Registry
from taskqueue._model.task import Summary
from taskqueue._store.promotion import check_for_work
from taskqueue._store.store import Store
from taskqueue._worker.abandoned_hooks import find_abandoned_call
from taskqueue._worker.config import RunnerConfig
from taskqueue._worker.limit_waits import should_wait_for_limits
from taskqueue._worker.maintenance.periodic import PeriodicFunction
from taskqueue._worker.maintenance.recovery import Recovery
from taskqueue._worker.supervisor.child_pool import ChildPool

CHECK_INTERVAL_SECONDS = 0.02
_BUSY_CHECK_INTERVAL_SECONDS = 0.1


class _Wakeup(NamedTuple):
    """The last time that idle children were told of due tasks."""

    sent_at: float
    summary: Summary


class DrainMonitor:
    """A maintenance job that returns 0 has more to do, which keeps the worker from ending."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        config: RunnerConfig,
        pool: ChildPool,
        recovery: Recovery,
        maintenance_jobs: Sequence[PeriodicFunction],
        get_summary: Callable[[], Summary],
        on_change: Callable[[], None],
    ) -> None:
        self.is_drained = False
        self.due_check_count = 0  # How many checks have found a due task.
        self.expired_count = 0
        self._store = store
        self._registry = registry
        self._config = config
        self._selection = config.selection
        self._pool = pool
        self._recovery = recovery
        self._maintenance_jobs = maintenance_jobs
        self._get_summary = get_summary
        self._on_change = on_change
        self._last_wakeup: _Wakeup | None = None

    def check_for_due_tasks(self) -> bool:
        has_work, expired_count = check_for_work(self._store, self._selection)
        self.expired_count += expired_count
        has_work = has_work or bool(
            find_abandoned_call(self._store, self._registry, self._selection)
        )
        has_work = has_work or should_wait_for_limits(self._store, self._registry, self._config)
        self.due_check_count += has_work
        return has_work

    def check_if_drained(self, is_ending: bool) -> float:
        """Set `is_drained` if so, and return the seconds until the next check."""
        children, now, wakeup = self._pool.children, monotonic(), self._last_wakeup
        idle_since = min((child.state.runner.idle_since for child in children), default=now)
        pool = self._pool
        # Checked in this order, since the main thread may be adding or removing a child.
        are_all_idle = bool(idle_since) and not (
            pool.has_unassigned_suspects or pool.exited_children or pool.children != children
        )
        if is_ending or self.is_drained or not (are_all_idle or self._pool.missing_child_count):
            return CHECK_INTERVAL_SECONDS
        if wakeup and 0 < idle_since < wakeup.sent_at:
            return CHECK_INTERVAL_SECONDS  # Some child has not polled since it was woken.
        job_delays = [job() for job in self._maintenance_jobs if are_all_idle]
        has_other_work = self._recovery.is_in_progress or 0 in job_delays
        has_due_tasks = self.check_for_due_tasks()
        # Due tasks that the woken children could not claim are locked by another transaction.
        made_no_progress = bool(children and wakeup and wakeup.summary == self._get_summary())
        if are_all_idle and not has_other_work and (not has_due_tasks or made_no_progress):
            self.is_drained = True
        elif are_all_idle and has_due_tasks and children:
            self._last_wakeup = _Wakeup(now, self._get_summary())
            for child in children:
                child.wake()
        self._on_change()
        is_nearly_drained = are_all_idle and not has_other_work
        return CHECK_INTERVAL_SECONDS if is_nearly_drained else _BUSY_CHECK_INTERVAL_SECONDS
