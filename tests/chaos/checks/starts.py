"""Checks that no task starts at a time when it must not."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tests.chaos.config import CONCURRENCY_LEVELS, PAUSED_TYPE
from tests.chaos.record import Record, TaskRow
from tests.chaos.timeline import Timeline


def check_dependencies(record: Record, timeline: Timeline) -> Iterator[str]:
    """No dependent or parent continues before the tasks it waits for, and none stays blocked."""
    for row in record.filter_rows("dependent", "parent"):
        prerequisites, runs = record.find_prerequisites(row), record.get_runs(row)
        if row.name == "parent":
            # The subtasks may finish during the run that adds them, so use the end of the handler.
            continue_times = [run.end for run in runs if run.outcome == "returned"]
        else:
            continue_times = [run.start for run in runs]
            may_run = row.payload["on_dependency_failure"] == "run" or all(
                dependency.status == "completed" for dependency in prerequisites
            )
            if row.status != ("completed" if may_run else "cancelled") or (runs and not may_run):
                yield f"{row} started {len(runs)} times. Its dependencies: {prerequisites}."
        for prerequisite in prerequisites if continue_times else ():
            if not _has_finished(record, timeline, prerequisite, min(continue_times)):
                yield f"Task {row.id} ({row.name}) ran before task {prerequisite.id} had finished."


def check_pauses(record: Record, timeline: Timeline) -> Iterator[str]:
    """No claim that begins during a pause takes a task of the paused type."""
    added_runs = [
        (call.start, run)
        for row in record.filter_rows(PAUSED_TYPE)
        if (call := record.accepted_calls.get(row.key))
        for run in record.get_runs(row)
    ]
    for pause, resume in record.find_pauses():
        claims = {
            (run.pid, run.claim_token)
            for added_at, run in added_runs
            if pause.end < added_at and run.start < resume.start
        }
        # One claim of each process may have read the paused types before the pause committed.
        for pid, claim_count in Counter(pid for pid, _ in claims).items():
            if claim_count > 1:
                yield f"Process {pid} made {claim_count} claims of a paused type after {pause}."


def check_expiry(record: Record, timeline: Timeline) -> Iterator[str]:
    """No task starts after its `expires_at`."""
    for row in record.filter_rows("expiring"):
        if call := record.accepted_calls.get(row.key):
            expires_at = call.end + row.payload["expires_after"]
            for run in record.get_runs(row):
                delay = run.dispatched_at - expires_at
                if delay > record.config.tolerance and not timeline.was_frozen_before_start(run):
                    yield f"{run} started {delay:.2f} s after its expires_at."


def check_lease_before_start(record: Record, timeline: Timeline) -> Iterator[str]:
    """A worker starts no task after its lease has expired."""
    expired_intervals = {
        worker: timeline.find_expired_intervals(worker)
        for worker in {lifetime.worker for lifetime in record.lifetimes}
    }
    start_times_by_claim: dict[tuple[str, int], list[float]] = defaultdict(list)
    for runs in record.runs.values():
        for run in runs:
            if not run.is_follower:
                start_times_by_claim[run.worker, run.claim_token].append(run.start)
            if expired_intervals[run.worker].has_overlap(run.start, run.start):
                yield f"{run} started with no lease."
    lease = record.config.lease
    long_faults = [
        fault
        for fault in record.faults
        if fault.effect == "unresponsive" and fault.end - fault.start > lease
    ]
    for (worker, claim_token), starts in start_times_by_claim.items():
        # Each execution slot may have been frozen between its lease check and the start of the
        # handler.
        for fault in long_faults if len(starts) > max(CONCURRENCY_LEVELS) else ():
            late_start_count = sum(start > fault.start + lease for start in starts)
            if (
                worker in fault.workers
                and min(starts) < fault.start
                and late_start_count > max(CONCURRENCY_LEVELS)
            ):
                yield (
                    f"{worker} started {late_start_count} tasks of claim {claim_token} "
                    f"after its lease expired: {fault}."
                )


def _has_finished(record: Record, timeline: Timeline, row: TaskRow, timestamp: float) -> bool:
    """Return whether the task's last valid run was over at `timestamp`."""
    # These tasks finish inside their handler's run, or with a crash.
    ends_during_run = row.name == "own_transaction" or row.status != "completed"
    runs = record.get_runs(row)
    has_final_run = any(
        run.start < timestamp
        if ends_during_run
        else run.outcome == "returned" and run.end < timestamp
        for run in runs
    )
    return has_final_run and all(
        timeline.has_lease_expired(run, run.start) for run in runs if run.start > timestamp
    )
