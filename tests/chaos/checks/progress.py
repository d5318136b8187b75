"""The check that a due task does not stay unclaimed while a slot is free."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from tests.chaos.checks.limits import Bucket, get_bucket
from tests.chaos.config import (
    LIMITS,
    PAUSED_TYPE,
)
from tests.chaos.intervals import Interval, IntervalSet
from tests.chaos.record import Record, TaskRow
from tests.chaos.timeline import Timeline

_POLL_SECONDS = 1  # The default of `--poll`.
_RETRY_DELAY_SECONDS = 0.1  # The longest backoff or sleep of a handler.
# Claims with fairness keys, and slow polls, run one at a time. So one worker may wait this many
# times longer, if others start tasks meanwhile.
_STARVATION_FACTOR = 3


def check_progress(record: Record, timeline: Timeline) -> Iterator[str]:
    """No task stays due and unclaimed for 1.25 leases and a poll while a slot is free."""
    # A dead worker keeps its permits, and a frozen one its row locks, until it is recovered.
    max_delay = 1.25 * record.config.lease + _POLL_SECONDS + record.config.tolerance
    capacity = _Capacity(record, timeline, max_delay)
    blocked_intervals = _find_blocked_intervals(record, timeline)
    signal_times = {
        signal.task_id: signal.end for signal in reversed(record.filter_operations("signal"))
    }
    for row in record.rows.values():
        blocker = PAUSED_TYPE if row.name == PAUSED_TYPE else get_bucket(row)
        for wait in _find_waits(record, timeline, row, signal_times):
            for start, end in blocked_intervals[blocker].find_gaps(*wait):
                if end - start > max_delay and (evidence := capacity.find_evidence(start, end)):
                    yield (
                        f"Task {row.id} ({row.name}) was due and unclaimed from {start:.2f} to "
                        f"{end:.2f}, although {evidence}."
                    )


class _Capacity:
    """Evidence from the recorded runs that a slot was free."""

    def __init__(self, record: Record, timeline: Timeline, max_delay: float) -> None:
        self._max_delay = max_delay
        plain_tasks = sorted(
            (call.start, runs[0].start)
            for row in record.filter_rows("noop")
            if (call := record.accepted_calls.get(row.key)) and (runs := record.get_runs(row))
        )
        self._add_times = [added_at for added_at, _ in plain_tasks]
        # For each index of `_add_times`, the earliest start of that task or a later one.
        start_times = (started_at for _, started_at in reversed(plain_tasks))
        self._earliest_start_times = [*accumulate(start_times, min, initial=math.inf)][::-1]
        all_starts = IntervalSet(
            (run.start, run.start) for runs in record.runs.values() for run in runs
        )
        # Each has its start, its end, the overlap with a wait that is too long, and a description.
        self._idle_intervals: list[tuple[float, float, float, str]] = []
        for worker, *interval in _find_idle_intervals(record, timeline):
            candidates = [
                (*interval, max_delay * _STARVATION_FACTOR, f"{worker} left a slot unused"),
                *(
                    (*gap, max_delay, f"{worker} had a free slot, and no worker started a task")
                    for gap in all_starts.find_gaps(*interval)
                ),
            ]
            self._idle_intervals += [each for each in candidates if each[1] - each[0] > each[2]]

    def find_evidence(self, start: float, end: float) -> str | None:
        index = bisect_left(self._add_times, start + self._max_delay)
        if self._earliest_start_times[index] < end:
            return f"a task that was added {self._max_delay:g} s later started first"
        for idle_start, idle_end, max_overlap, description in self._idle_intervals:
            if min(end, idle_end) - max(start, idle_start) > max_overlap:
                return description
        return None


def _find_idle_intervals(record: Record, timeline: Timeline) -> Iterator[tuple[str, float, float]]:
    """Yield the intervals in which a healthy worker had a free slot and started no task."""
    changes_by_worker: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for runs in record.runs.values():
        for run in runs:
            if not run.is_follower:
                changes_by_worker[run.worker] += (run.start, -1), (record.get_end_time(run), 1)
    lifetimes = [lifetime for lifetime in record.lifetimes if lifetime.role != "cron"]
    slot_counts = {lifetime.worker: lifetime.slot_count for lifetime in lifetimes}
    busy_intervals = {}
    for worker, free_count in slot_counts.items():
        intervals = []
        for (timestamp, change), (next_timestamp, _) in pairwise(sorted(changes_by_worker[worker])):
            free_count += change
            if free_count <= 0 or change < 0:
                intervals.append((timestamp, next_timestamp if free_count <= 0 else timestamp))
        busy_intervals[worker] = IntervalSet(intervals)
    for lifetime in lifetimes:
        for interval in timeline.find_healthy_intervals(lifetime, "child crash", "child freeze"):
            for start, end in busy_intervals[lifetime.worker].find_gaps(*interval):
                yield lifetime.worker, start, end


def _find_blocked_intervals(
    record: Record, timeline: Timeline
) -> dict[Bucket | str | None, IntervalSet]:
    """Return when tasks could not be claimed: by bucket, by paused type, or `None` for the rest."""
    pauses = [(pause.start, resume.end) for pause, resume in record.find_pauses()]
    intervals = defaultdict(list, {None: [], PAUSED_TYPE: pauses})
    for row in record.rows.values():
        if bucket := get_bucket(row):
            period = (row.name in LIMITS and LIMITS[row.name].period) or 0
            intervals[bucket] += [
                (start, end + period) for start, end in _find_active_intervals(record, row)
            ]
    return {key: IntervalSet([*blocked, *timeline.outages]) for key, blocked in intervals.items()}


def _find_active_intervals(record: Record, row: TaskRow) -> list[Interval]:
    """Return the intervals in which the task was running, or was seen to be claimed."""
    claims = record.task_claims.get(row.id, {}).values()
    return [
        *((run.start, record.get_end_time(run)) for run in record.get_runs(row)),
        *((claim.first_seen_at, claim.last_seen_at) for claim in claims),
    ]


def _find_waits(
    record: Record, timeline: Timeline, row: TaskRow, signal_times: dict[int, float]
) -> Iterator[Interval]:
    """Yield the intervals from when the task was certainly due to its next claim.

    They end with the task's first crash, after which it waits for an isolated process.
    """
    runs, claims = record.get_runs(row), record.task_claims.get(row.id, {})
    prerequisites_end = max(
        (
            end if prerequisite.status not in ("pending", "running") else math.inf
            for prerequisite in record.find_prerequisites(row)
            for _, end in _find_active_intervals(record, prerequisite) or [(0, 0)]
        ),
        default=0,
    )
    due_at = math.inf
    if row.name == "expiring_retry":
        return  # Its retry is never due.
    if row.name != "poison" and (call := record.accepted_calls.get(row.key)):
        due_at = call.end + row.payload.get("delay", 0)
        if row.name == "dependent":
            due_at = max(due_at, prerequisites_end)
    for run in [*runs, None] if row.status == "pending" else runs:
        claim_times = [claim.first_seen_at for claim in claims.values()]
        yield due_at, min([run.start if run else record.drained_at, *claim_times])
        if run is None or run.outcome not in ("raised", "suspended"):
            return
        claims = dict(claims)
        claim = claims.pop(run.claim_token, None)
        due_at = max(run.end, claim.last_seen_at if claim else 0, prerequisites_end)
        if row.name == "signalled":
            due_at = max(due_at, signal_times.get(row.id, math.inf))
        due_at += _RETRY_DELAY_SECONDS
        if timeline.has_crashed(run, due_at):
            return
