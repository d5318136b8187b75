"""Checks of the tasks and the writes that the database holds at the end of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from tests.chaos.config import FAILING_MAX_RETRIES
from tests.chaos.ledger import LEDGER_HANDLERS, LEDGER_STEPS, build_entry_key
from tests.chaos.record import Record, TaskRow
from tests.chaos.timeline import Timeline
from tests.chaos.workload import TIMEOUT_HANDLERS

# By behavior. Any other task must complete.
_EXPECTED_STATUSES = {
    **dict.fromkeys(("poison", "failing", "batch_fail", "batch_raise"), ("failed",)),
    **dict.fromkeys(TIMEOUT_HANDLERS, ("failed",)),
    **dict.fromkeys(("cancel_running", "cancel_pending"), ("cancelled",)),
    **dict.fromkeys(("cancel_race", "batch_cancel"), ("completed", "cancelled")),
    "at_most_once": ("completed", "failed"),
    "expiring": ("completed", "expired"),
    "expiring_retry": ("expired",),
}


def check_no_lost_tasks(record: Record, timeline: Timeline) -> Iterator[str]:
    """An accepted enqueue is stored exactly once, and no enqueue is stored partially."""
    allowed_counts = {"accepted": [{1}], "rolled back": [{0}], "unknown": [{0}, {1}]}
    for call in record.enqueue_calls:
        counts = {record.key_counts[key] for key in call.keys}
        if call.entry:
            counts.add(record.entries[call.entry])
        if counts and counts not in allowed_counts[call.outcome]:
            yield f"{call} has row counts {counts}."
    for task_id in record.runs.keys() - record.rows.keys():
        yield f"Task {task_id} ran, but is not in the table."


def check_unique_keys(record: Record, timeline: Timeline) -> Iterator[str]:
    """Duplicates of a unique key are merged, and a run with that key starts after each add."""
    last_start_times: dict[str, float] = defaultdict(float)
    for row in record.filter_rows("unique"):
        unique_key = row.payload["unique_key"]
        for run in record.get_runs(row):
            last_start_times[unique_key] = max(last_start_times[unique_key], run.start)
    for call in record.enqueue_calls:
        for key, unique_key in call.unique_keys.items():
            if (row_count := record.key_counts[key]) > (call.outcome != "rolled back"):
                yield f"The duplicates {key!r} ({call.outcome}) have {row_count} rows."
            if call.outcome == "accepted" and last_start_times[unique_key] < call.start:
                yield f"No task with unique_key={unique_key!r} started after the add of {key!r}."


def check_final_statuses(record: Record, timeline: Timeline) -> Iterator[str]:
    """Each task reaches the final status that its handler implies."""
    for row in record.rows.values():
        # `mark_completed` commits before the handler returns.
        has_returned = any(
            run.outcome == "returned" or row.name == "own_transaction"
            for run in record.get_runs(row)
        )
        if row.status == "completed" and not has_returned:
            yield f"Task {row.id} ({row.name}) is completed, but its handler never returned."
        elif row.name == "dependent":
            continue  # Its status depends on other tasks: see `check_dependencies`.
        elif row.status not in _EXPECTED_STATUSES.get(row.behavior, ["completed"]):
            yield f"Task {row.id} ({row.behavior}) is {row.status}. Its error: {row.error}"
        elif row.name == "failing" and row.attempts != FAILING_MAX_RETRIES + 1:
            yield f"Task {row.id} failed with attempts={row.attempts}."


def check_exactly_once_writes(record: Record, timeline: Timeline) -> Iterator[str]:
    """Writes and enqueues in a task's transaction exist once if it completed, else never."""
    for row in record.filter_rows(*LEDGER_HANDLERS - {"batch_write"}):
        yield from _check_entry_count(record, row)
        follow_up_count = record.key_counts[build_entry_key(row.id)]
        if row.name == "chain" and follow_up_count != (row.status == "completed"):
            yield f"Task {row.id} is {row.status}, and added {follow_up_count} tasks."


def check_step_and_batch_writes(record: Record, timeline: Timeline) -> Iterator[str]:
    """The writes of each step, and of each completed task of a batch, exist exactly once."""
    for row in record.filter_rows("batch_write"):
        yield from _check_entry_count(record, row)
    for row in record.filter_rows(*LEDGER_STEPS):
        for step_name in LEDGER_STEPS[row.name]:
            yield from _check_entry_count(record, row, step_name)
    for row in record.filter_rows("parent"):
        counts = [record.key_counts[key] for key in row.payload["subtask_keys"]]
        if row.status == "completed" and set(counts) != {1}:
            yield f"The subtasks of task {row.id} have row counts {counts}."


def check_failure_hooks(record: Record, timeline: Timeline) -> Iterator[str]:
    """Each final failure reaches its `on_failure` hook, and no other task does."""
    reported_ids = {event.subject_id for event in record.filter_events("failure hook")}
    for row in record.rows.values():
        if (row.status == "failed") != (was_called := row.id in reported_ids):
            yield f"Task {row.id} ({row.name}) is {row.status}, with hook called={was_called}."


def check_schedule_occurrences(record: Record, timeline: Timeline) -> Iterator[str]:
    """No occurrence fires twice, and a schedule with `catch_up` misses none."""
    fire_counts = Counter(
        (row.schedule, row.scheduled_for) for row in record.rows.values() if row.schedule
    )
    for (schedule, scheduled_for), count in fire_counts.items():
        if count > 1:
            yield f"Schedule {schedule!r} fired occurrence {scheduled_for:.0f} {count} times."
    timestamps = sorted(timestamp for name, timestamp in fire_counts if name == "catch_up")
    for earlier, later in pairwise(timestamps):
        if round(later - earlier) != 1:
            yield f"Schedule 'catch_up' fired nothing between {earlier:.0f} and {later:.0f}."


def _check_entry_count(record: Record, row: TaskRow, step_name: str = "") -> Iterator[str]:
    entry = build_entry_key(row.id, step_name)
    if (count := record.entries[entry]) != (row.status == "completed"):
        yield f"Task {row.id} ({row.name}) is {row.status}, with {count} entries {entry!r}."
