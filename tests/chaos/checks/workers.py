"""Checks of the recovery and the exits of workers."""

import math
from collections.abc import Iterator

from tests.chaos.record import ProcessLifetime, Record
from tests.chaos.timeline import Timeline


def check_recovery_time(record: Record, timeline: Timeline) -> Iterator[str]:
    """Tasks are recovered within 1.25 leases, or immediately if the supervisor saw the crash."""
    for recovery in timeline.find_recoveries():
        if recovery.overdue > record.config.tolerance:
            yield (
                f"Recovery took {recovery.seconds:.2f} s, {recovery.overdue:.2f} s over the limit: "
                f"{recovery.fault}."
            )


def check_worker_exits(record: Record, timeline: Timeline) -> Iterator[str]:
    """A worker that has started exits only when a fault terminates it, or `process` gives up."""
    for lifetime in record.lifetimes:
        if lifetime.role == "cron" and _may_give_up(timeline, lifetime):
            continue
        if lifetime.ready_at < math.inf and lifetime.exit_code and not lifetime.was_terminated:
            yield f"{lifetime.worker} exited with code {lifetime.exit_code}:\n{lifetime.log_tail}"


def _may_give_up(timeline: Timeline, lifetime: ProcessLifetime) -> bool:
    """Return whether `process` ended with one of its documented errors, and had a cause for it."""
    if "Error: Another transaction has locked" in lifetime.log_tail:
        return True  # The record has no row locks of live workers.
    errors = "Error: Can't use the database", "Error: The worker was still not ready to exit"
    return any(error in lifetime.log_tail for error in errors) and timeline.has_connection_fault(
        lifetime.worker, lifetime.ready_at, lifetime.end
    )
