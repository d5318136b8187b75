"""Summarizes a chaos run, as a dict and as text."""

from collections import Counter, defaultdict
from statistics import median
from typing import Any

from tests.chaos.checks import CHECKS, find_violations
from tests.chaos.features import count_features
from tests.chaos.ledger import LEDGER_HANDLERS
from tests.chaos.record import Record
from tests.chaos.timeline import Recovery, Timeline
from tests.chaos.workload import TIMEOUT_HANDLERS

_MAX_VIOLATIONS_SHOWN = 5  # Per check.
_EFFECT_LABELS = {
    "child crash": "child killed",
    "crash": "worker exited",
    "unresponsive": "worker unresponsive",
}


def summarize_run(record: Record) -> dict[str, Any]:
    config, rows = record.config, record.rows.values()
    # A repeat after a crash of "poison", a retry, a timeout or a suspension is intended.
    repeated_rows = [
        row
        for row in rows
        if row.name not in ("poison", *TIMEOUT_HANDLERS)
        and any(run.outcome not in ("raised", "suspended") for run in record.get_runs(row)[:-1])
    ]
    recoveries = defaultdict(list)
    for recovery in Timeline(record).find_recoveries():
        recoveries[_EFFECT_LABELS[recovery.fault.effect]].append(recovery)
    outcome_counts: Counter[str] = Counter()
    for call in record.enqueue_calls:
        outcome_counts[call.outcome] += len(call.keys)
    return {
        "engine": record.engine,
        "seed": config.seed,
        "lease": config.lease,
        "tolerance": config.tolerance,
        "seconds": round(record.seconds),
        "faults": dict(Counter(fault.name for fault in record.faults).most_common()),
        "features": count_features(record),
        "adds": dict(outcome_counts),
        "tasks": dict(Counter(row.status for row in rows)),
        "ledger_entries": record.entries.total(),
        "occurrences_fired": sum(bool(row.schedule) for row in rows),
        "ran_twice": len(repeated_rows),
        "ran_twice_with_connection": sum(row.name in LEDGER_HANDLERS for row in repeated_rows),
        "recovery": {
            label: _summarize_recoveries(group) for label, group in sorted(recoveries.items())
        },
        "violations": find_violations(record),
    }


def format_summary(summary: dict[str, Any]) -> str:
    lines = [
        "{engine}: seed {seed}, lease {lease:g} s, tolerance {tolerance:g} s, took {seconds} s",
        f"Faults: {_format_counts(summary['faults'])}",
        f"Features: {_join_counts(summary['features'])}",
        f"Tasks submitted: {_format_counts(summary['adds'])}",
        f"Tasks stored: {_format_counts(summary['tasks'])}",
        "Ledger entries: {ledger_entries:,}. Occurrences fired: {occurrences_fired:,}.",
        "Ran more than once: {ran_twice:,} ({ran_twice_with_connection:,} used their connection)",
    ]
    lines = [line.format(**summary) for line in lines]
    for label, times in summary["recovery"].items():
        line = (
            "{count} times, median {median} s, longest {longest} s "
            "({longest_undisturbed} s with the database available), at worst {overdue} s overdue"
        )
        lines.append(f"Recovery, {label}: {line.format(**times)}")
    for check in CHECKS:
        violations = summary["violations"].get(check.__name__, [])
        lines.append(
            f"{f'FAILED {len(violations):,} times' if violations else 'passed'}: {check.__doc__}"
        )
        lines += [f"    {violation}" for violation in violations[:_MAX_VIOLATIONS_SHOWN]]
    return "\n".join(lines)


def _summarize_recoveries(recoveries: list[Recovery]) -> dict[str, float]:
    seconds = [recovery.seconds for recovery in recoveries]
    times = {
        "count": len(seconds),
        "median": median(seconds),
        "longest": max(seconds),
        "longest_undisturbed": max(
            (recovery.seconds for recovery in recoveries if recovery.undisturbed), default=0
        ),
        "overdue": max(recovery.overdue for recovery in recoveries),
    }
    return {name: round(value, 2) for name, value in times.items()}


def _format_counts(counts: dict[str, int]) -> str:
    return f"{sum(counts.values()):,} ({_join_counts(counts)})"


def _join_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
