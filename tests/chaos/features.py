"""Counts how often a run exercised each feature. A run of all scenarios has no count of zero."""

from collections import Counter

from tests.chaos.config import LIMITS
from tests.chaos.record import Record
from tests.chaos.workload import TIMEOUT_HANDLERS

# The final status and the behaviors of the tasks that each feature counts.
_FEATURE_TASKS = {
    "timed out": ("failed", *TIMEOUT_HANDLERS),
    "cancelled while running": ("cancelled", "cancel_running"),
    "cancelled while pending": ("cancelled", "cancel_pending"),
    "expired": ("expired", "expiring", "expiring_retry"),
    "retried": ("completed", "flaky"),
    "out of attempts": ("failed", "failing"),
    "poison": ("failed", "poison"),
    "with a lock key": ("completed", "locked", "slow_locked"),
    **{name.replace("_", " "): ("completed", name) for name in LIMITS if name != "batch_write"},
    "with a fairness key": ("completed", "fair"),
    "dependents run": ("completed", "dependent"),
    "dependents cancelled": ("cancelled", "dependent"),
    "with subtasks": ("completed", "parent"),
    "with steps and a sleep": ("completed", "steps"),
    "signalled": ("completed", "signalled"),
    "batch members completed": ("completed", "batch_write"),
    "batch members failed": ("failed", "batch_fail", "batch_raise"),
    "with mark_completed": ("completed", "own_transaction"),
}


def count_features(record: Record) -> dict[str, int]:
    task_counts = Counter((row.status, row.behavior) for row in record.rows.values())
    # Each of these keys was added twice.
    unique_keys = [
        key
        for call in record.enqueue_calls
        if call.outcome == "accepted"
        for key in call.unique_keys
    ]
    return {
        **{
            feature: sum(task_counts[status, behavior] for behavior in behaviors)
            for feature, (status, *behaviors) in _FEATURE_TASKS.items()
        },
        "merged by unique key": sum(2 - record.key_counts[key] for key in unique_keys),
        "failure hook calls": len(record.filter_events("failure hook")),
        "pauses": len(record.find_pauses()),
        "pruned": sum(row.is_pruned for row in record.rows.values()),
    }
