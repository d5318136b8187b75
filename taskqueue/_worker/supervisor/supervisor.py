"""The supervisor: it runs no task code, renews its children's leases, and enforces timeouts.

While it has children, its main thread only starts, stops and kills them, so a slow database never
delays a timeout. Everything that uses the database then runs in a periodic thread.
"""

import contextlib
import math
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic

from taskqueue._handlers import Registry
from taskqueue._model.task import Summary, add_summaries
from taskqueue._store.store import Store
from taskqueue._worker.config import RunnerConfig, SupervisorConfig
from taskqueue._worker.maintenance.periodic import PeriodicFunction, PeriodicThread
from taskqueue._worker.maintenance.recovery import Recovery
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.reporting import warn_about_unhandled_names
from taskqueue._worker.supervisor.child_handle import ChildHandle
from taskqueue._worker.supervisor.child_pool import ChildPool
from taskqueue._worker.supervisor.drain_monitor import CHECK_INTERVAL_SECONDS, DrainMonitor
from taskqueue._worker.supervisor.processes import install_stop_handler, reap_orphans
from taskqueue._worker.supervisor.reconciler import Reconciler
from taskqueue._worker.supervisor.shutdown import Shutdown
from taskqueue._worker.wakeup import WakeupEvent

_TICK_SECONDS, _IDLE_TICK_SECONDS = 0.1, 0.25
# How long a stopped worker waits for its last writes. After that, recovery requeues its tasks.
_FINAL_WRITE_TIMEOUT_SECONDS = 1.0


class Supervisor:
    """Each of `maintenance_jobs`, such as firing schedules, gets a thread of that name."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        config: RunnerConfig,
        supervisor_config: SupervisorConfig,
        maintenance_jobs: Mapping[str, PeriodicFunction] = frozendict(),
        on_progress: Callable[[Summary], None] | None = None,
    ) -> None:
        self._config = supervisor_config
        self._on_progress = on_progress
        self._wakeup = WakeupEvent()
        self._shutdown = Shutdown(config, supervisor_config, self._wakeup)
        self._outage = OutageTracker(config.lease)
        self._recovery = Recovery(store, config.lease)
        self._pool = ChildPool(store, config, supervisor_config)
        slot_count = supervisor_config.processes * config.concurrency
        self._reconciler = Reconciler(store, self._pool, slot_count, self._wakeup.set)
        self._drain_monitor = DrainMonitor(
            store,
            registry,
            config,
            self._pool,
            self._recovery,
            list(maintenance_jobs.values()),
            self.get_summary,
            self._wakeup.set,
        )
        self._jobs: dict[str, PeriodicFunction] = {"recovery": self._recovery.check_leases} | dict(
            maintenance_jobs
        )
        self._check_names = partial(warn_about_unhandled_names, store, registry, config.selection)
        self._threads: dict[str, PeriodicThread] = {}
        # A child that has exited is replaced only if a later check finds a due task.
        self._due_check_count_at_last_exit = 0

    def run(self) -> Summary:
        with contextlib.ExitStack() as stack:
            stack.callback(install_stop_handler(self._shutdown.record_signal))
            # The first calls are made here, so that an unusable database is an error.
            first_delays = {name: job() for name, job in self._jobs.items()}
            has_due_tasks = self._drain_monitor.check_for_due_tasks()
            self._check_names()
            has_other_work = self._recovery.is_in_progress or 0 in first_delays.values()
            if has_due_tasks or has_other_work or self._config.run_forever:
                stack.callback(self._stop_children_and_threads)
                self._start_threads(first_delays)
                self._supervise_children()
                self._wait_for_final_writes()
        if self._shutdown.errors:
            raise self._shutdown.errors[0]
        return self.get_summary()

    def get_summary(self) -> Summary:
        expired = Summary(expired=self._drain_monitor.expired_count)
        return add_summaries([self._pool.get_summary(), self._reconciler.summary, expired])

    def get_unresolved_task_ids(self) -> list[int]:
        """Return the tasks that await their retry rule, unless a signal asked for a fast exit."""
        return [] if self._shutdown.signal_count else list(self._reconciler.unresolved_task_ids)

    def _start_threads(self, first_delays: dict[str, float]) -> None:
        functions: dict[str, PeriodicFunction] = self._jobs | {
            "unhandled-names": self._check_names,
            "lease-renewal": self._renew_leases,
            "reconciler": self._reconciler.reconcile_children,
        }
        if not self._config.run_forever:
            monitor, shutdown = self._drain_monitor, self._shutdown
            functions["drain-monitor"] = lambda: monitor.check_if_drained(shutdown.has_begun)
        delays = first_delays | {"drain-monitor": CHECK_INTERVAL_SECONDS}
        on_error = self._shutdown.record_error
        for name, function in functions.items():
            self._threads[name] = PeriodicThread(
                name, function, self._outage, on_error, first_delay=delays.get(name, 0)
            )

    def _supervise_children(self) -> None:
        """Returns once no child is left, and none will be started."""
        pool, shutdown = self._pool, self._shutdown
        while True:
            shutdown.begin_if_due(self._drain_monitor.is_drained)
            for child in pool.children:
                self._update_child(child)
            reap_orphans({pid for c in pool.children if c.process for pid in c.process.own_pids})
            shutdown.begin_if_due(pool.has_reached_limit)
            if not shutdown.has_begun:
                self._add_children()
            pool.share_slots()
            is_busy = any(child.get_slot_use().running_count for child in pool.children)
            shutdown.check_progress(self._outage.reason, is_busy=is_busy)
            if self._on_progress:
                self._on_progress(self.get_summary())
            if shutdown.has_begun and not pool.children:
                return
            is_idle = pool.children and all(child.is_idle for child in pool.children)
            self._wakeup.wait(
                _IDLE_TICK_SECONDS if is_idle and not shutdown.has_begun else _TICK_SECONDS
            )

    def _add_children(self) -> None:
        has_due_tasks = self._drain_monitor.due_check_count > self._due_check_count_at_last_exit
        was_added = self._pool.add_isolated_children()
        if self._config.run_forever or has_due_tasks:
            was_added |= self._pool.add_missing_children()
        if was_added:
            self._threads["lease-renewal"].wake()

    def _update_child(self, child: ChildHandle) -> None:
        shutdown = self._shutdown
        if shutdown.signal_count > 1 or shutdown.has_timed_out:
            child.kill_process()
        elif shutdown.is_forced:
            child.stop(timeout=self._config.grace)
        elif shutdown.has_begun:
            child.stop()
        if child.has_exited:
            self._reap_child(child)
            return
        if child.process:
            child.enforce_timeouts(self._reconciler.stop_reasons)
        elif child.state.runner.lease_deadline:  # Its lease is written, so the database is up.
            child.start_process(on_exit=self._wakeup.set)
        if reason := child.state.get_outage_reason():
            self._outage.report_failure(child, reason)
        else:
            self._outage.report_recovery(child)

    def _reap_child(self, child: ChildHandle) -> None:
        self._pool.reap_child(child)
        self._due_check_count_at_last_exit = self._drain_monitor.due_check_count
        self._threads["reconciler"].wake()
        self._outage.report_recovery(child)
        is_unexpected = child.has_crashed and not self._shutdown.signal_count
        if is_unexpected and (error := self._pool.check_crash(child)):
            self._shutdown.record_error(error)

    def _renew_leases(self) -> float:
        children = [*self._pool.children, *self._pool.exited_children.copy()]
        delay = min((child.renewer.renew_if_due() for child in children), default=math.inf)
        self._wakeup.set()  # A child's process starts once its lease is written.
        return delay

    def _wait_for_final_writes(self) -> None:
        """Wait for the last outcomes, and for a recovery that is in progress."""
        shutdown, deadline = self._shutdown, math.inf
        while self._pool.exited_children or (
            self._recovery.is_in_progress and not shutdown.signal_count
        ):
            # A recovery takes as long as the other worker's lease requires.
            is_recovering = not (self._pool.exited_children or self._outage.reason)
            shutdown.check_progress(self._outage.reason, is_busy=is_recovering)
            if shutdown.is_forced:
                deadline = min(deadline, monotonic() + _FINAL_WRITE_TIMEOUT_SECONDS)
            if monotonic() > deadline or shutdown.has_timed_out:
                return
            self._wakeup.wait(_TICK_SECONDS)

    def _stop_children_and_threads(self) -> None:
        for child in self._pool.children:  # There are some only after an unexpected error.
            child.kill_process()
        deadline = monotonic() + _IDLE_TICK_SECONDS
        for thread in self._threads.values():
            thread.stop(timeout=max(deadline - monotonic(), 0))
