"""The supervisor's database work for its children. It runs in a thread of its own."""

from collections import Counter, deque
from collections.abc import Callable
from time import monotonic

from taskqueue._database.dialects import TransactionMode
from taskqueue._logging import logger
from taskqueue._model.claimed_task import ClaimedTask, Outcome, StopReason
from taskqueue._model.task import Summary
from taskqueue._store import leases
from taskqueue._store.store import Store
from taskqueue._store.suspects import requeue_suspects
from taskqueue._worker import reporting
from taskqueue._worker.stop_requests import POLL_INTERVAL_SECONDS, StopReasons, read_stop_reasons
from taskqueue._worker.supervisor.child_handle import ChildHandle
from taskqueue._worker.supervisor.child_pool import ChildPool
from taskqueue._worker.supervisor.timeouts import UNRESPONSIVE_SECONDS
lazy from taskqueue._worker.maintenance.run_recorder import RunRecorder


class Reconciler:
    """Writes the outcomes that a child cannot, and finds the running tasks that must stop."""

    def __init__(
        self, store: Store, pool: ChildPool, slot_count: int, on_change: Callable[[], None]
    ) -> None:
        self.summary = Summary()
        self.stop_reasons: StopReasons = {}
        # Requeued with a counted attempt, to which the next claimer applies the retry rule.
        self.unresolved_task_ids: deque[int] = deque(maxlen=slot_count)
        self._store = store
        self._pool = pool
        self._on_change = on_change
        self._counts: Counter[str] = Counter()
        # For each unresponsive child, its heartbeat when its tasks were last released.
        self._released_at_heartbeat: dict[ChildHandle, float] = {}

    def reconcile_children(self) -> float:
        exited_children = self._pool.exited_children
        while exited_children:
            self._finalize_exited_child(exited_children[0])
            self._released_at_heartbeat.pop(exited_children.popleft(), None)
            self._on_change()
        self._poll_cancellations()
        for child in self._pool.children:
            self._release_tasks_if_unresponsive(child)
        return POLL_INTERVAL_SECONDS

    def _finalize_exited_child(self, child: ChildHandle) -> None:
        now = monotonic()
        durations = {attempt.task_id: now - attempt.started_at for attempt in child.attempts}
        resolve_outcome = child.state.build_outcome_resolver(child.resolve_started_task)
        # It may have left suspects. An ordinary child will report them again.
        if child.is_isolated:
            requeue_suspects(self._store, only_orphans=False)
        outcomes = child.renewer.end_lease(resolve_outcome)
        resolved_ids = {outcome.task.id for outcome in outcomes}
        for attempt in child.attempts:
            if attempt.stop_reason is StopReason.TIMED_OUT and attempt.task_id not in resolved_ids:
                logger.warning(
                    "Task %d timed out after its outcome was committed.", attempt.task_id
                )
        self._report_outcomes(outcomes)
        RunRecorder(self._store).write_lost_runs(outcomes, durations)

    def _poll_cancellations(self) -> None:
        attempts = [attempt for child in self._pool.children for attempt in child.attempts]
        self.stop_reasons = read_stop_reasons(self._store, attempts)
        if self.stop_reasons:
            self._on_change()

    def _release_tasks_if_unresponsive(self, child: ChildHandle) -> None:
        """Do the batch flusher's work for a child in which one C call holds the GIL."""
        state = child.state
        last_claim_token, heartbeat_at = state.runner.last_claim_token, state.heartbeat_at
        if (
            monotonic() - heartbeat_at < UNRESPONSIVE_SECONDS
            or self._released_at_heartbeat.get(child) == heartbeat_at
            or not state.get_running_attempts()
        ):
            return
        ids_in_slots = {slot.task_id for slot in state.slots}
        batch_tokens = {slot.batch_claim_token for slot in state.slots}
        finished_tasks = state.get_finished_tasks()

        def resolve_outcome(task: ClaimedTask) -> Outcome | None:
            is_plain_success = finished_tasks.get((task.id, task.claim_token))
            if is_plain_success:
                return task.build_completed_outcome()
            # A task of a later claim may still be within its start deadline.
            is_in_slot = task.id in ids_in_slots or task.claim_token in batch_tokens
            can_never_start = not is_in_slot and task.claim_token <= last_claim_token
            is_unstarted = is_plain_success is None and can_never_start
            return task.build_release_outcome() if is_unstarted else None

        store, runner_id = self._store, child.renewer.identity.runner_id
        outcomes = store.run(
            lambda executor: leases.finalize_claimed_tasks(
                executor, store, runner_id, resolve_outcome
            ),
            TransactionMode.BACKGROUND,
        )
        self._released_at_heartbeat[child] = heartbeat_at
        self._report_outcomes(outcomes)

    def _report_outcomes(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if outcome.history_label:
                reporting.log_outcome(outcome)
            if outcome.attempt_state:
                self.unresolved_task_ids.append(outcome.task.id)
            if outcome.counts_as:
                self._counts[outcome.counts_as] += 1
        self.summary = Summary(**self._counts)
        for child in self._pool.children if outcomes else ():
            child.wake()
