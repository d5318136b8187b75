"""The observations of a chaos run, which are the only input of the invariant checks.

All times come from the monotonic clock.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tests.chaos.config import ChaosConfig
from tests.chaos.journal import Event, EventType, RunOutcome

Effect = Literal[
    "crash",  # The whole worker exits.
    "child crash",  # Only the supervisor's child exits.
    "unresponsive",  # The worker cannot renew its lease.
    "disconnect",  # The worker's connections are closed.
    "child freeze",  # Only the supervisor's child is suspended.
]


@dataclass
class Fault:
    name: str
    start: float
    end: float = math.inf
    workers: tuple[str, ...] = ()  # Names of the affected workers.
    pid: int | None = None  # The worker's top-level process.
    child_pid: int | None = None  # The process that a "child crash" killed.
    effect: Effect | None = None
    # The database was unavailable, or a frozen process held locks in it.
    blocks_database: bool = False
    # Intervals in which the database was unavailable, if shorter than the whole fault.
    outages: list[tuple[float, float]] = field(default_factory=list)


@dataclass
class ProcessLifetime:
    """One execution of a worker's command, from process start to exit."""

    worker: str
    role: str
    pid: int
    ready_at: float = math.inf  # When it had loaded the application.
    end: float = math.inf
    was_terminated: bool = False  # The test itself sent it a terminating signal.
    exit_code: int | None = None
    log_tail: str = ""
    slot_count: int = 1


@dataclass(slots=True)
class ClaimInterval:
    """The first and last of consecutive polls at which a runner, or a claim, was running."""

    pid: int
    first_seen_at: float
    last_seen_at: float


class EnqueueCall(NamedTuple):
    """One enqueue call or transaction of a producer."""

    keys: Sequence[str]
    outcome: Literal["accepted", "rolled back", "unknown"]
    entry: str | None = None  # The ledger entry that the same transaction wrote.
    # The `unique_key` of each payload key that was added twice. These are not in `keys`.
    unique_keys: Mapping[str, str] = {}
    start: float = 0
    end: float = math.inf


class Operation(NamedTuple):
    """An action of the operator, from its first call to the return of the call that succeeded."""

    name: Literal["cancel", "signal", "pause", "resume"]
    start: float
    end: float
    task_id: int | None = None


class TaskRow(NamedTuple):
    id: int
    name: str
    status: str
    key: str | None = None
    lock_key: str | None = None
    schedule: str | None = None
    scheduled_for: float | None = None
    error: str | None = None
    attempts: int = 1
    payload: Mapping[str, Any] = {}  # Without "key".
    is_pruned: bool = False

    @property
    def behavior(self) -> str:
        """The handler's name, unless the payload selects one of its branches."""
        return self.payload.get("behavior", self.name)


@dataclass(slots=True)
class Run:
    task_id: int
    worker: str
    pid: int
    start: float
    claim_token: int
    dispatched_at: float
    is_follower: bool
    end: float | None = None  # None if the process exited before the handler returned.
    outcome: RunOutcome | None = None
    error: str | None = None


@dataclass
class Record:
    config: ChaosConfig
    engine: str = "sqlite"
    seconds: float = 0
    drained_at: float = 0  # When the final drain ended, whether or not every task had finished.
    events: list[Event] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    lifetimes: list[ProcessLifetime] = field(default_factory=list)
    claim_intervals: list[ClaimInterval] = field(default_factory=list)  # Those of runners.
    # By task id and claim token. A claim shorter than the poll interval may be missing.
    task_claims: dict[int, dict[int, ClaimInterval]] = field(default_factory=dict)
    enqueue_calls: list[EnqueueCall] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    # The contents of the database at the end of the run, including the pruned tasks.
    rows: dict[int, TaskRow] = field(default_factory=dict)
    entries: Counter[str] = field(default_factory=Counter)

    @cached_property
    def runs(self) -> dict[int, list[Run]]:
        """The handler runs of each task id, ordered by start time."""
        runs, open_runs = defaultdict(list), {}
        for event in sorted(self.events, key=lambda event: event.timestamp):
            run_key = event.subject_id, event.pid, event.claim_token
            if event.event_type == "start":
                run = open_runs[run_key] = Run(
                    event.subject_id,
                    event.worker,
                    event.pid,
                    event.timestamp,
                    event.claim_token,
                    event.dispatched_at or event.timestamp,
                    event.is_follower,
                )
                runs[event.subject_id].append(run)
            # A batch that is stopped between two start events writes the end events of all tasks.
            elif event.event_type == "end" and (run := open_runs.pop(run_key, None)):
                run.end, run.outcome, run.error = event.timestamp, event.outcome, event.error
        return dict(runs)

    @cached_property
    def last_event_times(self) -> dict[int, float]:
        """By pid."""
        return {event.pid: event.timestamp for event in self.events}

    @cached_property
    def rows_by_key(self) -> dict[str | None, TaskRow]:
        return {row.key: row for row in self.rows.values()}

    @cached_property
    def key_counts(self) -> Counter[str | None]:
        return Counter(row.key for row in self.rows.values())

    @cached_property
    def accepted_calls(self) -> dict[str, EnqueueCall]:
        """By the payload key of each task."""
        return {
            key: call
            for call in self.enqueue_calls
            if call.outcome == "accepted"
            for key in (*call.keys, *call.unique_keys)
        }

    def get_runs(self, row: TaskRow) -> Sequence[Run]:
        return self.runs.get(row.id, ())

    def get_end_time(self, run: Run) -> float:
        """A run with no end event lasted at least until the last event of its process."""
        return run.end or self.last_event_times[run.pid]

    def filter_rows(self, *handler_names: str) -> list[TaskRow]:
        return [row for row in self.rows.values() if row.name in handler_names]

    def filter_events(self, event_type: EventType) -> list[Event]:
        return [event for event in self.events if event.event_type == event_type]

    def filter_operations(self, name: str) -> list[Operation]:
        return [operation for operation in self.operations if operation.name == name]

    def find_pauses(self) -> list[tuple[Operation, Operation]]:
        """Return each pause with its resume."""
        pauses, resumes = self.filter_operations("pause"), self.filter_operations("resume")
        return list(zip(pauses, resumes, strict=True))

    def find_prerequisites(self, row: TaskRow) -> list[TaskRow]:
        """Return the stored dependencies or subtasks of `row`."""
        keys = row.payload.get("dependency_keys") or row.payload.get("subtask_keys", ())
        return [self.rows_by_key[key] for key in keys if key in self.rows_by_key]
