"""Checks that a task runs again only for a documented cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from taskqueue._model.claimed_task import MAX_INTERRUPTION_COUNT
from tests.chaos.config import POISON_MAX_RETRIES
from tests.chaos.ledger import LEDGER_HANDLERS
from tests.chaos.record import Record, Run, TaskRow
from tests.chaos.timeline import FREEZE_EFFECTS, Timeline
from tests.chaos.workload import TIMEOUT_HANDLERS


def check_at_most_once(record: Record, timeline: Timeline) -> Iterator[str]:
    """No task with `max_retries=0` starts twice."""
    for row in record.rows.values():
        if row.name == "at_most_once" and len(runs := record.runs.get(row.id, ())) > 1:
            yield f"Task {row.id} has max_retries=0, and started {len(runs)} times."


def check_repeated_runs(record: Record, timeline: Timeline) -> Iterator[str]:
    """Only its own outcome, a crash, a lost lease or a broken connection repeats a task."""
    for row, run, next_run, stopped_run in _find_unexplained_repeats(record, timeline):
        if not stopped_run:
            yield f"A {row.name!r} task was repeated without cause: {run}, then {next_run}."


def check_stop_isolation(record: Record, timeline: Timeline) -> Iterator[str]:
    """No timeout or cancel repeats another task."""
    for row, run, next_run, stopped_run in _find_unexplained_repeats(record, timeline):
        if stopped_run:
            yield f"Stopping {stopped_run} repeated a {row.name!r} task: {run}, then {next_run}."


def check_crash_isolation(record: Record, timeline: Timeline) -> Iterator[str]:
    """A task that kills its worker exhausts its own attempts, and uses none of another task's."""
    crashes = record.filter_events("crash")
    for task_id, count in Counter(crash.subject_id for crash in crashes).items():
        runs = record.runs[task_id]
        # Interruptions beside other tasks are not counted, nor any that a fault may have caused.
        uncounted_attempts = MAX_INTERRUPTION_COUNT + sum(
            timeline.was_killed_by_fault(run, run.start) for run in runs
        )
        if count > uncounted_attempts + 1 + POISON_MAX_RETRIES:
            yield f"Task {task_id} killed its worker {count} times."
    crashed_pids = {crash.pid for crash in crashes}
    for row in record.rows.values():
        runs = record.get_runs(row)
        if row.name in ("poison", *TIMEOUT_HANDLERS):
            continue  # These use their own attempts in runs that may have no end event.
        # A failed attempt or a suspension resets the task's crash history.
        if all(run.outcome in (None, "returned") for run in runs):
            if (
                count := sum(run.pid in crashed_pids and not run.end for run in runs)
            ) > MAX_INTERRUPTION_COUNT:
                yield f"Task {row.id} ({row.name}) was interrupted by {count} poison crashes."
            was_counted = count == 1 and len(runs) == 2 and row.attempts > 1
            if was_counted and not timeline.has_worker_failure(runs[0].start, runs[1].start):
                yield f"Task {row.id} ({row.name}) lost an attempt to another task's crash."


def _find_unexplained_repeats(
    record: Record, timeline: Timeline
) -> Iterator[tuple[TaskRow, Run, Run, Run | None]]:
    """Yield the task, both runs, and any run that was being stopped in the same process."""
    cancelled_ids = {operation.task_id for operation in record.filter_operations("cancel")}
    stopped_runs: dict[int, list[Run]] = defaultdict(list)  # By pid.
    for row in record.rows.values():
        if row.name in TIMEOUT_HANDLERS or row.id in cancelled_ids:
            for run in record.get_runs(row):
                stopped_runs[run.pid].append(run)
    for row in record.rows.values():
        if row.name in TIMEOUT_HANDLERS:
            continue
        for run, next_run in pairwise(record.get_runs(row)):
            if run.outcome in ("raised", "suspended") or _has_fault_cause(
                record, timeline, row, run, next_run
            ):
                continue
            concurrent_runs = [
                other
                for other in stopped_runs[run.pid]
                if other.task_id != row.id
                and other.start < next_run.start
                and record.get_end_time(other) >= run.start
            ]
            if not any(
                _may_repeat(record, timeline, other, run, next_run) for other in concurrent_runs
            ):
                yield row, run, next_run, next(iter(concurrent_runs), None)


def _has_fault_cause(
    record: Record, timeline: Timeline, row: TaskRow, run: Run, next_run: Run
) -> bool:
    until = next_run.start
    if timeline.has_crashed(run, until) or any(
        timeline.has_lease_expired(candidate, until) for candidate in (run, next_run)
    ):
        return True
    if row.name not in LEDGER_HANDLERS:
        return False
    # Galera aborts a transaction that conflicts with one on another node.
    return record.engine == "galera" or timeline.has_connection_fault(run.worker, run.start, until)


def _may_repeat(
    record: Record, timeline: Timeline, stopped_run: Run, run: Run, next_run: Run
) -> bool:
    """Return whether the guarantees allow the stop of `stopped_run` to repeat `run`."""
    if stopped_run.dispatched_at == run.dispatched_at:
        return True  # They share a batch.
    # A supervisor kills a child that does not respond to a stop, or that can't roll back.
    was_killed = stopped_run.end is None or record.last_event_times[run.pid] < next_run.start
    interval = stopped_run.start, next_run.start
    return was_killed and (
        timeline.has_fault(run.worker, FREEZE_EFFECTS, *interval)
        or (
            record.rows[stopped_run.task_id].name in LEDGER_HANDLERS
            and timeline.has_connection_fault(run.worker, *interval)
        )
    )
