"""Each check detects a record that violates its invariant, and no other check reports it."""

from collections import Counter
from itertools import chain

import pytest

from tests.chaos.checks import CHECKS, find_violations
from tests.chaos.config import ChaosConfig
from tests.chaos.journal import Event
from tests.chaos.ledger import build_entry_key
from tests.chaos.record import (
    ClaimInterval,
    EnqueueCall,
    Fault,
    Operation,
    ProcessLifetime,
    Record,
    TaskRow,
)

PIDS = {"a": 1, "b": 2}


def build_record(rows=(), *runs, **fields):
    """The events are `runs` and a hook call for each failed row, unless `events` is passed."""
    lifetimes = [ProcessLifetime(worker, "work", pid, ready_at=0) for worker, pid in PIDS.items()]
    hook_calls = [
        Event("failure hook", 0, "a", 0, row.id) for row in rows if row.status == "failed"
    ]
    events = sorted(chain(hook_calls, *runs), key=lambda event: event.timestamp)
    return Record(
        ChaosConfig(lease=4, tolerance=1),
        rows={row.id: row for row in rows},
        **{"lifetimes": lifetimes, "events": events} | fields,
    )


def build_run(task_id, start, worker="a", last_event="end", pid=None, seconds=1, **end_fields):
    """Return the events of a run. `last_event=None` omits the final event."""
    pid = pid or PIDS[worker]
    events = [Event("start", start, worker, pid, task_id)]
    if last_event:
        events.append(Event(last_event, start + seconds, worker, pid, task_id, **end_fields))
    return events


def build_completed_row(name, task_id=1, **columns):
    return TaskRow(task_id, name, "completed", **columns)


def build_fault(effect, start, end, **fields):
    return Fault("any", start, end, workers=("a",), pid=PIDS["a"], effect=effect, **fields)


def build_outage(start, end):
    return Fault("any", start, end, blocks_database=True)


def build_poison_runs(count):
    return [build_run(9, 10 * n, last_event="crash", pid=100 + n) for n in range(count)]


def build_interrupted_runs(count):
    return [build_run(1, 10 * n, last_event=None, pid=100 + n) for n in range(count)]


POISON = TaskRow(9, "poison", "failed")
REPEATED_RUNS = build_run(1, 10), build_run(1, 20, "b")
ROWS_WITH_SAME_KEY = [build_completed_row("locked", task_id, lock_key="k") for task_id in (1, 2)]
OVERLAPPING_RUNS = build_run(1, 10), build_run(2, 10.5, "b")


def build_schedule_record(*occurrences):
    rows = [
        build_completed_row("noop", n, schedule="catch_up", scheduled_for=scheduled_for)
        for n, scheduled_for in enumerate(occurrences)
    ]
    return build_record(rows, *(build_run(row.id, 10) for row in rows))


def build_recovery_record(last_seen_at, *faults):
    return build_record(
        faults=list(faults), claim_intervals=[ClaimInterval(PIDS["a"], 0, last_seen_at)]
    )


def build_child_crash_record(child_pid):
    """A child is killed at 10, and the task of process 1 is claimed until 12."""
    return build_record(
        [build_completed_row("noop")],
        build_run(1, 9),
        faults=[build_fault("child crash", 10, 10, child_pid=child_pid)],
        task_claims={1: {0: ClaimInterval(PIDS["a"], 9, 12)}},
    )


def count_entries(*task_ids, step_names=("",)):
    return Counter(build_entry_key(task_id, name) for task_id in task_ids for name in step_names)


def build_limit_record(name, start_times, tenants=(0,), **fields):
    """The first run is on worker "a", and the others are on "b"."""
    rows = [
        build_completed_row(name, index, payload={"tenant": tenants[index % len(tenants)]})
        for index in range(len(start_times))
    ]
    runs = [
        build_run(index, start, "b" if index else "a") for index, start in enumerate(start_times)
    ]
    return build_record(rows, *runs, **fields)


def build_dependency_record(dependent_start, dependency_status="completed", status="completed"):
    """The dependency runs from 10 to 11. With `dependent_start=None`, the dependent never runs."""
    payload = {"dependency_keys": ["k"], "on_dependency_failure": "cancel"}
    return build_record(
        [
            TaskRow(1, "at_most_once", dependency_status, "k"),
            TaskRow(2, "dependent", status, payload=payload),
        ],
        build_run(1, 10),
        build_run(2, dependent_start) if dependent_start else [],
        entries=count_entries(2) if status == "completed" else Counter(),
    )


def build_parent_record(parent_start, subtask_keys=("k",)):
    return build_record(
        [
            build_completed_row("noop", key="k"),
            build_completed_row("parent", 2, payload={"subtask_keys": subtask_keys}),
        ],
        build_run(1, 10),
        build_run(2, parent_start),
        entries=count_entries(2),
    )


def build_stop_record(stopped_row, **fields):
    """The process of `stopped_row` ends during its run, which repeats task 1."""
    return build_record(
        [build_completed_row("noop"), stopped_row],
        build_run(2, 9, last_event=None),
        build_run(1, 10, last_event=None),
        build_run(1, 20, "b"),
        **fields,
    )


def build_wait_record(start, *other_runs, name="noop", enqueued_count=None, **fields):
    """Task 1 is added at 10. The others, up to `enqueued_count`, are added as they start."""
    add_times = {1: 10} | {events[0].subject_id: events[0].timestamp for events in other_runs}
    return build_record(
        [build_completed_row(name, task_id, key=str(task_id)) for task_id in add_times],
        build_run(1, start),
        *other_runs,
        enqueue_calls=[
            EnqueueCall([str(task_id)], "accepted", start=added_at, end=added_at)
            for task_id, added_at in add_times.items()
        ][:enqueued_count],
        **fields,
    )


def build_pause_record(claim_count):
    """Each task is added at 10, during a pause, and starts in a claim of its own."""
    keys = [str(index) for index in range(claim_count)]
    return build_record(
        [build_completed_row("pausable", index, key=key) for index, key in enumerate(keys)],
        *(
            [Event(event_type, 11 + index, "a", 1, index, index) for event_type in ("start", "end")]
            for index in range(claim_count)
        ),
        enqueue_calls=[EnqueueCall(keys, "accepted", start=10, end=10)],
        operations=build_pause(9, 20),
    )


def build_pause(start, end):
    return [Operation("pause", start, start), Operation("resume", end, end)]


def build_unique_record(row_count, run_start):
    """Two duplicates are added at 10."""
    return build_record(
        [
            build_completed_row("unique", n, key="k", payload={"unique_key": "u"})
            for n in range(row_count)
        ],
        *(build_run(n, run_start) for n in range(row_count)),
        enqueue_calls=[EnqueueCall([], "accepted", None, {"k": "u"}, 10, 10)],
    )


def build_expiry_record(**fields):
    """The task expires at 11, and starts at 13."""
    return build_record(
        [build_completed_row("expiring", key="k", payload={"expires_after": 1})],
        build_run(1, 13),
        enqueue_calls=[EnqueueCall(["k"], "accepted", start=10, end=10)],
        **fields,
    )


def build_repeated_write_record(*faults):
    return build_record(
        [build_completed_row("ledger_write")],
        *REPEATED_RUNS,
        entries=count_entries(1),
        faults=[*faults],
    )


FAILED_CRON_RUN = ProcessLifetime(
    "a", "cron", 1, ready_at=0, end=10, exit_code=1, log_tail="Error: Can't use the database"
)
TIMED_OUT_ROW = TaskRow(2, "timeout", "failed")
RATE_BURST = [10, 10.01, 10.02, 10.03, 10.04]  # The limit allows five starts in 0.25 s.
STEADY_RUNS = [build_run(start, start, "b") for start in range(12, 50, 4)]
BUSY_RUNS = build_run(2, 10, seconds=20), build_run(3, 10, "b", seconds=20)

INVALID_RECORDS = [
    ("check_unique_keys", build_unique_record(2, 11)),
    ("check_unique_keys", build_unique_record(1, 9)),
    ("check_limits", build_limit_record("concurrency_limited", [10, 10.1, 10.2])),
    (
        "check_limits",
        build_limit_record(
            "concurrency_limited", [10, 10.1, 10.2], faults=[build_fault("unresponsive", 10, 12)]
        ),
    ),
    ("check_limits", build_limit_record("keyed_concurrency_limited", [10, 10.1])),
    ("check_limits", build_limit_record("rate_limited", [*RATE_BURST, 10.24])),
    ("check_limits", build_limit_record("keyed_rate_limited", RATE_BURST, (0, 1))),
    ("check_dependencies", build_dependency_record(10.5)),
    ("check_dependencies", build_dependency_record(None, status="pending")),
    ("check_dependencies", build_dependency_record(None, status="cancelled")),
    ("check_dependencies", build_dependency_record(12, "failed")),
    ("check_dependencies", build_parent_record(5)),
    ("check_step_and_batch_writes", build_parent_record(12, ("k", "missing"))),
    (
        "check_step_and_batch_writes",
        build_record([build_completed_row("batch_write")], build_run(1, 1)),
    ),
    (
        "check_step_and_batch_writes",
        build_record(
            [TaskRow(1, "batch_write", "failed", payload={"behavior": "batch_fail"})],
            entries=count_entries(1),
        ),
    ),
    (
        "check_step_and_batch_writes",
        build_record(
            [build_completed_row("steps")],
            build_run(1, 1),
            entries=count_entries(1, step_names=("", "first", "first", "second")),
        ),
    ),
    ("check_stop_isolation", build_stop_record(TIMED_OUT_ROW)),
    (
        "check_stop_isolation",
        build_stop_record(
            TaskRow(2, "cancel_running", "cancelled"), operations=[Operation("cancel", 9, 9, 2)]
        ),
    ),
    ("check_failure_hooks", build_record([TIMED_OUT_ROW], events=[])),
    (
        "check_failure_hooks",
        build_record(
            [build_completed_row("noop")], build_run(1, 1), [Event("failure hook", 3, "a", 1, 1)]
        ),
    ),
    ("check_progress", build_wait_record(30)),
    # Both workers are busy for most of the wait, but a later task starts first.
    ("check_progress", build_wait_record(32, *BUSY_RUNS, build_run(4, 31))),
    # Worker "b" starts a task every 4 s, but "a" starts none.
    ("check_progress", build_wait_record(50, *STEADY_RUNS, enqueued_count=1)),
    # No task holds a permit of the limit.
    ("check_progress", build_wait_record(30, name="concurrency_limited")),
    ("check_pauses", build_pause_record(2)),
    ("check_worker_exits", build_record(lifetimes=[FAILED_CRON_RUN])),
    ("check_expiry", build_expiry_record()),
    ("check_repeated_runs", build_repeated_write_record(build_fault("disconnect", 1, 2))),
    ("check_no_lost_tasks", build_record(enqueue_calls=[EnqueueCall(["k"], "accepted")])),
    (
        "check_no_lost_tasks",
        build_record(
            [build_completed_row("noop", key="k")],
            build_run(1, 1),
            enqueue_calls=[EnqueueCall(["k"], "rolled back")],
        ),
    ),
    (
        "check_no_lost_tasks",
        build_record(
            [build_completed_row("noop", key="k")],
            build_run(1, 1),
            enqueue_calls=[EnqueueCall(["k", "l"], "unknown")],
        ),
    ),
    ("check_final_statuses", build_record([TaskRow(1, "noop", "running")])),
    ("check_final_statuses", build_record([build_completed_row("noop")])),
    (
        "check_exactly_once_writes",
        build_record([build_completed_row("ledger_write")], build_run(1, 1)),
    ),
    (
        "check_exactly_once_writes",
        build_record(
            [build_completed_row("ledger_write")],
            *REPEATED_RUNS,
            entries=count_entries(1, 1),
            faults=[build_fault("crash", 11, 12)],
        ),
    ),
    (
        "check_at_most_once",
        build_record(
            [build_completed_row("at_most_once")],
            *REPEATED_RUNS,
            faults=[build_fault("crash", 11, 12)],
        ),
    ),
    ("check_schedule_occurrences", build_schedule_record(5, 5)),
    ("check_schedule_occurrences", build_schedule_record(5, 7)),
    ("check_lock_key_exclusion", build_record(ROWS_WITH_SAME_KEY, *OVERLAPPING_RUNS)),
    (
        "check_lock_key_exclusion",
        build_record(
            ROWS_WITH_SAME_KEY, *OVERLAPPING_RUNS, faults=[build_fault("unresponsive", 10, 11)]
        ),
    ),
    (
        "check_lock_key_exclusion",
        build_record(
            [*ROWS_WITH_SAME_KEY, build_completed_row("noop", 3)],
            *(
                build_run(1, 10, last_event=None),
                build_run(2, 11, "b"),
                build_run(3, 13),
                build_run(1, 20, "b"),
            ),
            faults=[build_fault("crash", 15, 16)],
        ),
    ),
    (
        "check_crash_isolation",
        build_record(
            [POISON, build_completed_row("noop", attempts=2)],
            *build_poison_runs(3),
            *build_interrupted_runs(1),
            build_run(1, 50),
        ),
    ),
    (
        "check_repeated_runs",
        build_record([build_completed_row("noop")], *REPEATED_RUNS, faults=[build_outage(10, 19)]),
    ),
    ("check_crash_isolation", build_record([POISON], *build_poison_runs(5))),
    (
        "check_crash_isolation",
        build_record(
            [POISON, build_completed_row("noop")],
            *build_poison_runs(3),
            *build_interrupted_runs(3),
            build_run(1, 50),
        ),
    ),
    (
        "check_lease_before_start",
        build_record(
            [build_completed_row("noop")],
            build_run(1, 9),
            faults=[build_fault("unresponsive", 0, 10)],
        ),
    ),
    (
        "check_lease_before_start",
        build_record(
            [build_completed_row("noop", n) for n in range(6)],
            *(build_run(n, 11 + n if n else 1) for n in range(6)),
            faults=[build_fault("unresponsive", 5, 10)],
        ),
    ),
    ("check_recovery_time", build_recovery_record(17, build_fault("crash", 10, 10))),
    ("check_recovery_time", build_child_crash_record(child_pid=PIDS["a"])),
    (
        "check_worker_exits",
        build_record(lifetimes=[ProcessLifetime("a", "work", 1, ready_at=0, exit_code=1)]),
    ),
]

VALID_RECORDS = {
    "process gives up in an outage": build_record(
        lifetimes=[FAILED_CRON_RUN], faults=[build_outage(2, 20)]
    ),
    "task of a child that was not killed": build_child_crash_record(child_pid=3),
    "merged duplicates": build_unique_record(1, 11),
    "concurrency at the limit": build_limit_record("concurrency_limited", [10, 10.1, 11.05]),
    "concurrent runs of two keys": build_limit_record(
        "keyed_concurrency_limited", [10, 10], (0, 1)
    ),
    "permit holder frozen past its lease": build_limit_record(
        "concurrency_limited", [10, 10.1, 10.2], faults=[build_fault("unresponsive", 7, 11)]
    ),
    "rate at the limit": build_limit_record("rate_limited", [*RATE_BURST, 10.26]),
    "dependent after its dependency": build_dependency_record(12),
    "dependent of a failed task": build_dependency_record(None, "failed", "cancelled"),
    "parent after its subtask": build_parent_record(12),
    "frozen child killed for a timeout": build_stop_record(
        TIMED_OUT_ROW, faults=[build_fault("child freeze", 10, 13)]
    ),
    "wait with no free slot": build_wait_record(30, *BUSY_RUNS),
    "wait while another worker claims": build_wait_record(25, *STEADY_RUNS, enqueued_count=1),
    "wait during an outage": build_wait_record(30, faults=[build_outage(12, 28)]),
    "wait during a pause": build_wait_record(30, name="pausable", operations=build_pause(9, 29)),
    "wait in a claim": build_wait_record(30, task_claims={1: {7: ClaimInterval(1, 11, 29)}}),
    "wait for a permit": build_wait_record(
        30, build_run(2, 10, seconds=20), name="concurrency_limited"
    ),
    "claim that began before a pause": build_pause_record(1),
    "freeze after the expiry check": build_expiry_record(
        faults=[build_fault("child freeze", 10.5, 13)]
    ),
    "repeat after a broken connection": build_repeated_write_record(
        build_fault("disconnect", 10.5, 10.5)
    ),
    "enqueue with unknown outcome": build_record(enqueue_calls=[EnqueueCall(["k"], "unknown")]),
    "repeat after crash": build_record(
        [build_completed_row("noop")], *REPEATED_RUNS, faults=[build_fault("crash", 11, 12)]
    ),
    "lock holder frozen past its lease": build_record(
        ROWS_WITH_SAME_KEY, *OVERLAPPING_RUNS, faults=[build_fault("unresponsive", 7, 11)]
    ),
    "task interrupted by a poison task": build_record(
        [POISON, build_completed_row("noop")],
        *build_poison_runs(3),
        *build_interrupted_runs(1),
        build_run(1, 50),
    ),
    "timeout in a process that a poison task kills": build_record(
        [POISON, TaskRow(1, "stuck_timeout", "failed", attempts=2)],
        *build_poison_runs(3),
        *build_interrupted_runs(1),
        build_run(1, 50),
    ),
    "recovery within the limit": build_recovery_record(15, build_fault("crash", 10, 10)),
    "recovery delayed by an outage": build_recovery_record(
        31, build_fault("crash", 10, 10), build_outage(12, 30)
    ),
}


@pytest.mark.parametrize(
    ("check", "record"), INVALID_RECORDS, ids=[check for check, _ in INVALID_RECORDS]
)
def test_violation_is_detected(check, record):
    assert list(find_violations(record)) == [check]


def test_every_check_has_an_invalid_record():
    assert {check for check, _ in INVALID_RECORDS} == {check.__name__ for check in CHECKS}


@pytest.mark.parametrize("case", VALID_RECORDS)
def test_valid_record_has_no_violations(case):
    assert find_violations(VALID_RECORDS[case]) == {}
