"""Uses the recorded faults to determine when a guarantee's documented exceptions apply."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tests.chaos.intervals import Interval, IntervalSet
from tests.chaos.record import Effect, Fault, ProcessLifetime, Record, Run

FREEZE_EFFECTS = ("unresponsive", "child freeze")

# The fraction of a lease that may have elapsed since the last renewal when a fault starts.
_RENEWAL_LEASE_FRACTION = 1 / 4
_RECONNECT_SECONDS = 0.3  # Time that a worker may need between two faults to reconnect and renew.
# A worker that was frozen between its checks and a handler starts it within this time of resuming.
_RESUME_SECONDS = 1


class Recovery(NamedTuple):
    fault: Fault
    # From the fault to the last poll at which the affected worker had a running task.
    seconds: float
    # Seconds past the guaranteed time during which a worker could have recovered the tasks.
    overdue: float
    undisturbed: bool  # Whether the database was available throughout.


class Timeline:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._lease, self._tolerance = record.config.lease, record.config.tolerance
        self.outages = IntervalSet(
            interval
            for fault in record.faults
            for interval in ([(fault.start, fault.end)] if fault.blocks_database else fault.outages)
        )
        self._fault_intervals: dict[tuple[str, ...], IntervalSet] = {}
        workers = {lifetime.worker for lifetime in record.lifetimes}
        self._lease_lapses = {worker: self._find_lease_lapses(worker) for worker in workers}
        self._healthy_intervals = {
            lifetime.pid: self.find_healthy_intervals(lifetime) for lifetime in record.lifetimes
        }
        self._poison_crash_times = {
            event.pid: event.timestamp for event in record.filter_events("crash")
        }

    def has_lease_expired(self, run: Run, until: float) -> bool:
        """Return whether the worker was unresponsive past its lease, between `run` and `until`."""
        return self._lease_lapses[run.worker].has_overlap(run.start - _RESUME_SECONDS, until)

    def has_fault(self, worker: str, effects: Sequence[Effect], start: float, end: float) -> bool:
        """Return whether `worker` had a fault with one of `effects` between `start` and `end`."""
        return self._get_fault_intervals(worker, *effects).has_overlap(start, end)

    def has_crashed(self, run: Run, until: float) -> bool:
        """Return whether a fault or a poison task killed the process of `run` before `until`."""
        crashed_at = self._poison_crash_times.get(run.pid, math.inf)
        return crashed_at <= until or self.was_killed_by_fault(run, until)

    def was_killed_by_fault(self, run: Run, until: float) -> bool:
        """Return whether a fault killed the process of `run` before `until`."""
        # A child outlives its killed supervisor briefly.
        earliest_kill_at = self._record.last_event_times[run.pid] - self._tolerance
        return self.has_fault(run.worker, ("crash", "child crash"), earliest_kill_at, until)

    def was_frozen_before_start(self, run: Run) -> bool:
        """Return whether a freeze may have separated the worker's checks from the start."""
        return self.has_fault(run.worker, FREEZE_EFFECTS, run.start - _RESUME_SECONDS, run.start)

    def has_connection_fault(self, worker: str, start: float, end: float) -> bool:
        return self.outages.has_overlap(start, end) or self.has_fault(
            worker, ("disconnect", "unresponsive"), start, end
        )

    def find_expired_intervals(self, worker: str) -> IntervalSet:
        """Return the intervals in which the lease of `worker` had certainly expired."""
        faults = self._filter_faults(worker, "unresponsive")
        expiry_delay = self._lease + self._tolerance
        return IntervalSet(
            (fault.start + expiry_delay, fault.end)
            for fault in faults
            if fault.pid and fault.start + expiry_delay < fault.end
        )

    def has_worker_failure(self, start: float, end: float) -> bool:
        """Return whether any worker crashed or was unresponsive between `start` and `end`."""
        effects = "crash", "child crash", "unresponsive"
        return any(self.has_fault(worker, effects, start, end) for worker in self._lease_lapses)

    def find_recoveries(self) -> Iterator[Recovery]:
        """Yield a `Recovery` for each crash or long unresponsiveness of a worker with tasks."""
        child_claim_times = self._find_last_claim_times()
        for fault in self._record.faults:
            last_seen_times = [
                interval.last_seen_at
                for interval in self._record.claim_intervals
                # The observer may first see a process's tasks after that process has exited.
                if interval.pid == fault.pid
                and (interval.first_seen_at <= fault.start or fault.effect == "crash")
            ]
            until = max(last_seen_times, default=-math.inf)
            if fault.effect == "child crash":
                # The supervisor's other children, retired or isolated, keep their tasks.
                until = child_claim_times.get(fault.child_pid, -math.inf)
                due_at, recovery_intervals = fault.start, self._healthy_intervals[fault.pid]
                started_at, grace_period = fault.start, 0.0
            elif fault.effect == "crash" or (fault.effect == "unresponsive" and fault.pid):
                started_at = fault.end if fault.effect == "crash" else fault.start
                due_at, grace_period = started_at + self._lease, self._lease / 4
                recovery_intervals = self._find_recovery_intervals()
                if fault.effect == "unresponsive":
                    if fault.end < due_at + grace_period:
                        continue
                    until = min(until, fault.end)
            else:
                continue
            if until > started_at:
                delays = (
                    min(end, until) - max(start, due_at) - grace_period
                    for start, end in recovery_intervals
                )
                undisturbed = not self.outages.has_overlap(started_at, until)
                yield Recovery(fault, until - started_at, max([0, *delays]), undisturbed)

    def _find_last_claim_times(self) -> dict[int | None, float]:
        """Return by pid the last poll that saw a claim from which the process started a task."""
        record = self._record
        pids = {run.claim_token: run.pid for runs in record.runs.values() for run in runs}
        last_seen_times: dict[int | None, float] = {}
        for claims in record.task_claims.values():
            for claim_token in claims.keys() & pids.keys():
                pid, seen_at = pids[claim_token], claims[claim_token].last_seen_at
                last_seen_times[pid] = max(last_seen_times.get(pid, seen_at), seen_at)
        return last_seen_times

    def _filter_faults(self, worker: str, *effects: str) -> list[Fault]:
        return [
            fault
            for fault in self._record.faults
            if worker in fault.workers and fault.effect in effects
        ]

    def _get_fault_intervals(self, worker: str, *effects: str) -> IntervalSet:
        if (cache_key := (worker, *effects)) not in self._fault_intervals:
            self._fault_intervals[cache_key] = IntervalSet(
                (fault.start, fault.end) for fault in self._filter_faults(worker, *effects)
            )
        return self._fault_intervals[cache_key]

    def _find_lease_lapses(self, worker: str) -> IntervalSet:
        """Return the intervals in which `worker` was unresponsive long enough to lose its lease.

        A database outage does not count by itself, but extends an adjacent unresponsive interval.
        """
        worker_intervals = self._get_fault_intervals(worker, "unresponsive")
        min_duration = self._lease * (1 - _RENEWAL_LEASE_FRACTION)
        return IntervalSet(
            (start, end)
            for start, end in IntervalSet([*worker_intervals, *self.outages], _RECONNECT_SECONDS)
            if end - start >= min_duration and worker_intervals.has_overlap(start, end)
        )

    def find_healthy_intervals(self, lifetime: ProcessLifetime, *effects: Effect) -> list[Interval]:
        """Return the intervals in which the process was ready and could reach the database.

        Faults with one of `effects` are excluded too.
        """
        effects += "crash", "unresponsive", "disconnect"
        worker_intervals = self._get_fault_intervals(lifetime.worker, *effects)
        return [
            interval
            for gap in worker_intervals.find_gaps(lifetime.ready_at, lifetime.end)
            for interval in self.outages.find_gaps(*gap)
        ]

    def _find_recovery_intervals(self) -> list[Interval]:
        """Return the healthy intervals of the long-running workers, which perform recovery."""
        lifetimes = (lifetime for lifetime in self._record.lifetimes if lifetime.role != "cron")
        return [
            interval for lifetime in lifetimes for interval in self._healthy_intervals[lifetime.pid]
        ]
