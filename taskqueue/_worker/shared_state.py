"""A runner's state, in memory that its supervisor can read even while the runner is unresponsive.

Each field has one writer, named beside it. Times are on the monotonic clock, which the processes
of a host share.
"""

import ctypes
import enum
import math
import mmap
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from taskqueue._model.claimed_task import MAX_INTERRUPTION_COUNT, ClaimedTask, Outcome, StopReason
from taskqueue._model.task import Summary

# More than the tasks that a runner can have finished and not yet written.
FINISHED_LOG_LENGTH = 1 << 15
_MAX_OUTAGE_BYTES = 1024

# An attempt that has not ended this long after its stop request is stuck.
STOP_TIMEOUT_SECONDS = 1.0
# A process or an event loop that has not reacted to a stop request for this long is blocked.
BLOCKED_SECONDS = 3.0

# Decides the outcome of a task that its runner can no longer write.
OutcomeResolver = Callable[[ClaimedTask], Outcome]


class ChildState(enum.IntEnum):
    LOADING = 0
    RUNNING = 1
    DRAINING = 2  # It claims no more tasks.
    DONE = 3
    FAILED = 4


class RunningAttempt(NamedTuple):
    slot_index: int
    task_id: int
    claim_token: int  # 0 for a call of `on_failure` hooks.
    started_at: float
    timeout: float
    deadline: float
    stop_reason: StopReason | None = None
    stop_requested_at: float = math.inf
    is_stop_acknowledged: bool = False
    is_blocking_others: bool = False
    is_batch: bool = False  # It also runs every other task that has its claim token.
    batch_has_transaction: bool = False

    def includes_task(self, task: ClaimedTask) -> bool:
        return task.id == self.task_id or (self.is_batch and task.claim_token == self.claim_token)

    def is_stuck(self, now: float) -> bool:
        return now - self.stop_requested_at > STOP_TIMEOUT_SECONDS


class RunnerFields(ctypes.Structure):
    _fields_ = (
        # The lease renewer. No task starts after this time.
        ("lease_deadline", ctypes.c_double),
        # The supervisor's main thread.
        ("is_stopped_by_supervisor", ctypes.c_int64),
        ("withheld_slot_count", ctypes.c_int64),  # Slots that other children are using.
        # `request_stop`.
        ("stop_request_count", ctypes.c_int64),
        # `Runner.stop`. It only ever changes from false to true.
        ("is_stopped_by_runner", ctypes.c_int64),
        # The claim loop.
        ("child_state", ctypes.c_int64),
        ("last_claim_token", ctypes.c_int64),
        ("last_submit_at", ctypes.c_double),
        ("idle_since", ctypes.c_double),  # When its last claim began, if that found no work, or 0.
        # The tasks that it has moved to the suspect group, by `interruption_count - 1`.
        ("suspect_counts", ctypes.c_int64 * MAX_INTERRUPTION_COUNT),
        # The stop monitor, which never waits for the database.
        ("last_heartbeat_at", ctypes.c_double),
        # `OutcomeBuffer.add_counts`, under its lock.
        ("completed", ctypes.c_int64),
        ("retried", ctypes.c_int64),
        ("failed", ctypes.c_int64),
        ("expired", ctypes.c_int64),
        # `OutageTracker`, under its lock. Empty unless the database is unavailable.
        ("outage_reason", ctypes.c_char * _MAX_OUTAGE_BYTES),
    )


class SlotFields(ctypes.Structure):
    _fields_ = (
        # The thread or coroutine that serves the slot.
        ("task_id", ctypes.c_int64),
        ("claim_token", ctypes.c_int64),
        ("started_at", ctypes.c_double),  # 0 while no handler or hook runs.
        ("timeout", ctypes.c_double),
        ("extended_deadline", ctypes.c_double),  # After a wait for the task's transaction.
        ("run_count", ctypes.c_int64),  # A call of a batch handler counts as one.
        ("extra_run_count", ctypes.c_int64),  # What corrects that to a count of tasks.
        ("batch_claim_token", ctypes.c_int64),  # That of its latest batch of several tasks.
        ("batch_has_transaction", ctypes.c_int64),
        # `request_stop`. Each target is the `started_at` of the attempt that it refers to.
        ("stop_target", ctypes.c_double),
        ("stop_reason", ctypes.c_int64),
        ("stop_requested_at", ctypes.c_double),
        # `AttemptStopper`.
        ("acknowledged_target", ctypes.c_double),  # Neither the GIL nor the event loop was held.
        ("blocking_target", ctypes.c_double),  # It holds the event loop, or database locks.
    )


class FinishedLog(ctypes.Structure):
    """A ring buffer of the tasks that finished last. Each entry is written by the task's slot."""

    _fields_ = (
        ("task_ids", ctypes.c_int64 * FINISHED_LOG_LENGTH),
        ("claim_tokens", ctypes.c_int64 * FINISHED_LOG_LENGTH),
        # Whether it completed with nothing to write but its status.
        ("plain_successes", ctypes.c_bool * FINISHED_LOG_LENGTH),
    )


class SharedState:
    def __init__(self, slot_count: int, memory: mmap.mmap | None = None) -> None:
        memory = memory or mmap.mmap(-1, self.compute_size(slot_count))
        log_offset = ctypes.sizeof(RunnerFields)
        slots_offset = log_offset + ctypes.sizeof(FinishedLog)
        self.runner = RunnerFields.from_buffer(memory)
        self.finished_log = FinishedLog.from_buffer(memory, log_offset)
        self.slots: list[SlotFields] = list(
            (SlotFields * slot_count).from_buffer(memory, slots_offset)
        )

    @staticmethod
    def compute_size(slot_count: int) -> int:
        fixed_size = ctypes.sizeof(RunnerFields) + ctypes.sizeof(FinishedLog)
        return fixed_size + slot_count * ctypes.sizeof(SlotFields)

    @property
    def is_stop_requested(self) -> bool:
        return bool(self.runner.is_stopped_by_supervisor or self.runner.is_stopped_by_runner)

    @property
    def run_count(self) -> int:
        return sum(slot.run_count + slot.extra_run_count for slot in self.slots)

    @property
    def started_count(self) -> int:
        return sum(
            slot.run_count + slot.extra_run_count + bool(slot.started_at) for slot in self.slots
        )

    @property
    def suspect_count(self) -> int:
        """The tasks left to an isolated runner, which takes over their share of the run limit."""
        return int(sum(self.runner.suspect_counts))

    @property
    def heartbeat_at(self) -> float:
        """The last time at which the runner's process was known to be executing Python code."""
        return float(max(self.runner.last_submit_at, self.runner.last_heartbeat_at))

    def get_outage_reason(self) -> str:
        return str(self.runner.outage_reason.decode(errors="ignore"))

    def set_outage_reason(self, reason: str) -> None:
        self.runner.outage_reason = reason.encode()[: _MAX_OUTAGE_BYTES - 1]

    def get_running_attempts(self) -> list[RunningAttempt]:
        attempts = []
        for index, slot in enumerate(self.slots):
            if started_at := slot.started_at:
                attempt = _read_attempt(index, slot, started_at)
                if slot.started_at == started_at:  # Otherwise the slot changed during the read.
                    attempts.append(attempt)
        return attempts

    def get_stuck_attempts(self) -> list[RunningAttempt]:
        if not self.runner.stop_request_count:
            return []
        now = monotonic()
        return [attempt for attempt in self.get_running_attempts() if attempt.is_stuck(now)]

    def request_stop(self, attempt: RunningAttempt, reason: StopReason) -> None:
        """Only one thread calls this: the supervisor's main thread, or else the stop monitor."""
        slot = self.slots[attempt.slot_index]
        slot.stop_reason, slot.stop_requested_at = reason, monotonic()
        slot.stop_target = attempt.started_at
        self.runner.stop_request_count += 1

    def get_finished_tasks(self) -> dict[tuple[int, int], bool]:
        """By task id and claim token, whether each recently finished task was a plain success."""
        log = self.finished_log
        # The reverse of the order of writing, so that a token implies the other two values.
        tokens, plain_successes, ids = log.claim_tokens[:], log.plain_successes[:], log.task_ids[:]
        entries = zip(ids, tokens, plain_successes, strict=True)
        return {(task_id, token): is_plain for task_id, token, is_plain in entries if token}

    def get_summary(self) -> Summary:
        counts, run_count = self.runner, self.run_count
        return Summary(counts.completed, counts.retried, counts.failed, counts.expired, run_count)

    def build_outcome_resolver(self, resolve_running_task: OutcomeResolver) -> OutcomeResolver:
        """Return the resolver for the tasks that the runner still held when it ended.

        `resolve_running_task` gets each task that had started, unless it was a plain success.
        """
        attempts = self.get_running_attempts()
        finished_tasks: dict[tuple[int, int], bool] | None = None

        def resolve_outcome(task: ClaimedTask) -> Outcome:
            nonlocal finished_tasks
            if finished_tasks is None:  # Read on first use: most runners end holding no task.
                finished_tasks = self.get_finished_tasks()
            is_plain_success = finished_tasks.get((task.id, task.claim_token))
            if is_plain_success:
                return task.build_completed_outcome()
            if is_plain_success is None and not any(each.includes_task(task) for each in attempts):
                return task.build_release_outcome()  # It never started.
            return resolve_running_task(task)

        return resolve_outcome


def _read_attempt(index: int, slot: SlotFields, started_at: float) -> RunningAttempt:
    timeout = slot.timeout
    deadline = max(started_at + timeout, slot.extended_deadline) if timeout else math.inf
    attempt = RunningAttempt(index, slot.task_id, slot.claim_token, started_at, timeout, deadline)
    if attempt.claim_token and attempt.claim_token == slot.batch_claim_token:
        has_transaction = bool(slot.batch_has_transaction)
        attempt = attempt._replace(is_batch=True, batch_has_transaction=has_transaction)
    if slot.stop_target != started_at:
        return attempt
    return attempt._replace(
        stop_reason=StopReason(slot.stop_reason),
        stop_requested_at=slot.stop_requested_at,
        is_stop_acknowledged=slot.acknowledged_target == started_at,
        is_blocking_others=slot.blocking_target == started_at,
    )
