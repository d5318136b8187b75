"""The supervisor's handle on one child. Only its main thread changes it, without any database."""

import math
from collections.abc import Callable
from dataclasses import replace
from time import monotonic

import msgspec

from taskqueue._logging import logger
from taskqueue._model.claimed_task import ClaimedTask, Outcome, StopReason, describe_timeout
from taskqueue._store.store import Store
from taskqueue._worker.config import RunnerConfig, SupervisorConfig
from taskqueue._worker.maintenance.lease_renewal import LeaseRenewer
from taskqueue._worker.shared_state import (
    STOP_TIMEOUT_SECONDS,
    ChildState,
    RunningAttempt,
    SharedState,
)
from taskqueue._worker.stop_requests import StopReasons, request_due_stops
from taskqueue._worker.supervisor.child import ChildConfig
from taskqueue._worker.supervisor.processes import (
    ChildProcess,
    close_memory_handle,
    create_shared_memory,
    describe_exit,
)
from taskqueue._worker.supervisor.slot_allocation import SlotUse
from taskqueue._worker.supervisor.timeouts import ChildObservation, should_kill

_SLOW_START_SECONDS = 60.0


class ChildHandle:
    def __init__(self, store: Store, config: RunnerConfig, supervisor: SupervisorConfig) -> None:
        self.config = config
        size = SharedState.compute_size(config.concurrency)
        memory, self._memory_handle = create_shared_memory(size)
        self.state = SharedState(config.concurrency, memory)
        self.renewer = LeaseRenewer(store, self.state, config)
        self.process: ChildProcess | None = None
        self.is_isolated = bool(config.selection.max_suspect_interruptions)
        self.attempts: list[RunningAttempt] = []  # At the last tick, or when it exited.
        self._supervisor = supervisor
        self._was_killed = False
        self._interrupt_at = self._kill_at = self._slow_start_at = math.inf

    @property
    def is_claiming(self) -> bool:
        """Whether it may still start tasks. Otherwise another child replaces it."""
        state, limit = self.state, self.config.limit
        if state.is_stop_requested or state.runner.child_state >= ChildState.DRAINING:
            return False
        # The claim loop waits for its last tasks, in case one is skipped.
        return limit is None or limit > state.started_count + state.suspect_count

    @property
    def has_exited(self) -> bool:
        return self.process.exit_code is not None if self.process else self.state.is_stop_requested

    @property
    def has_crashed(self) -> bool:
        is_done = self.state.runner.child_state == ChildState.DONE
        return bool(self.process) and not is_done and not self._was_killed

    @property
    def is_idle(self) -> bool:
        is_started = self.state.runner.child_state == ChildState.RUNNING
        return is_started and not self.attempts

    @property
    def exit_description(self) -> str:
        return describe_exit((self.process and self.process.exit_code) or 0)

    def start_process(self, on_exit: Callable[[], None]) -> None:
        child_config = ChildConfig(
            self._supervisor.loader_config,
            self._memory_handle,
            self.renewer.identity,
            replace(self.config, max_time=None, is_supervised=True),
        )
        process = ChildProcess(self._supervisor.command, self._memory_handle, on_exit)
        process.send_line(msgspec.json.encode(child_config))
        process.make_pipe_nonblocking()
        self.process = process
        self._slow_start_at = monotonic() + _SLOW_START_SECONDS

    def get_slot_use(self) -> SlotUse:
        now = monotonic()
        running_count = sum(not attempt.is_stuck(now) for attempt in self.attempts)
        return SlotUse(self.config.concurrency, running_count, self.is_claiming, self.is_isolated)

    def set_slot_count(self, slot_count: int) -> None:
        withheld_count = self.config.concurrency - slot_count if self.is_claiming else 0
        self.state.runner.withheld_slot_count = withheld_count

    def wake(self) -> None:
        """Make an idle child poll now. Any thread may call this."""
        if self.process:
            self.process.send_line()

    def stop(self, *, timeout: float = math.inf) -> None:
        """Start no more tasks. After `timeout` seconds, interrupt the running ones and kill it."""
        self._interrupt_at = min(self._interrupt_at, monotonic() + timeout)
        if not self.state.is_stop_requested:
            self.state.runner.is_stopped_by_supervisor = True
            self.wake()

    def kill_process(self) -> None:
        self.stop(timeout=0)
        if self.process and not self._was_killed:
            self._was_killed = True
            self.process.kill_with_descendants()

    def enforce_timeouts(self, stop_reasons: StopReasons) -> None:
        """Request the stops that are due. If one fails, retire the process, and later kill it."""
        now, state = monotonic(), self.state
        is_shutdown = now >= self._interrupt_at
        if request_due_stops(state, stop_reasons, StopReason.SHUTDOWN if is_shutdown else None):
            self.wake()
        self.attempts = state.get_running_attempts()
        if is_shutdown:
            self._kill_at = min(self._kill_at, now + STOP_TIMEOUT_SECONDS * bool(self.attempts))
        child_state = state.runner.child_state
        if child_state >= ChildState.DONE:
            self.stop(timeout=self._supervisor.grace)  # A handler's thread may keep it alive.
        elif any(attempt.is_stuck(now) for attempt in self.attempts):
            self.stop()
        elif child_state == ChildState.LOADING and now > self._slow_start_at:
            self._slow_start_at = now + _SLOW_START_SECONDS
            logger.warning("A worker process is still loading the module, and runs no tasks yet.")
        # With one slot, the claim loop's thread is what is stuck. The batch flusher has written
        # the earlier outcomes, unless there is an outage.
        has_finished_other_tasks = child_state >= ChildState.DONE or (
            self.config.concurrency == 1 and not state.get_outage_reason()
        )
        observation = ChildObservation(
            now, self.attempts, state.heartbeat_at, has_finished_other_tasks
        )
        if now >= self._kill_at or should_kill(observation):
            self.kill_process()

    def close(self) -> None:
        """Release the resources of a child that has exited."""
        self.attempts = self.state.get_running_attempts()
        if self.process:
            if self.has_crashed or self.attempts:
                self.process.kill_with_descendants()  # Its descendants.
            self.process.close()
        close_memory_handle(self._memory_handle)

    def resolve_started_task(self, task: ClaimedTask) -> Outcome:
        """After `close`, return the outcome of a task that had started and has no outcome."""
        attempt = next((attempt for attempt in self.attempts if attempt.includes_task(task)), None)
        if attempt and attempt.stop_reason:
            maybe_blocked = len(self.attempts) > 1 and not attempt.is_stop_acknowledged
            if attempt.is_batch and attempt.stop_reason is StopReason.CANCELLED:
                return task.build_release_outcome()  # The store cancels only the requested tasks.
            if attempt.stop_reason is StopReason.TIMED_OUT and (maybe_blocked or attempt.is_batch):
                # Another task may be the cause, in its batch or by holding the GIL or the event
                # loop. Isolation will show.
                return task.build_crash_outcome(describe_timeout(attempt.timeout))
            return task.build_outcome_after_stop(attempt.stop_reason, attempt.timeout)
        if self.has_crashed:
            return task.build_crash_outcome(f"Its process {self.exit_description}.")
        if any(a.stop_reason not in (None, StopReason.SHUTDOWN) for a in self.attempts):
            return task.build_crash_outcome("Its process was killed to stop another task.")
        return task.build_outcome_after_stop(StopReason.SHUTDOWN, 0)
