"""Deciding which running attempts must stop. A supervisor does this, or else a runner's threads."""

from collections.abc import Mapping, Sequence
from time import monotonic

from taskqueue._model.claimed_task import StopReason
from taskqueue._store import leases
from taskqueue._store.store import Store
from taskqueue._worker.shared_state import RunningAttempt, SharedState
lazy from taskqueue._store.batch_cancellations import find_cancelled_batches

POLL_INTERVAL_SECONDS = 0.5

# By task id and claim token.
StopReasons = Mapping[tuple[int, int], StopReason]


def read_stop_reasons(store: Store, attempts: Sequence[RunningAttempt]) -> StopReasons:
    """Return the attempts whose task was cancelled, or was requeued by another worker."""
    claims = {attempt.task_id: attempt.claim_token for attempt in attempts if attempt.claim_token}
    if not claims:
        return {}
    batches = {attempt.claim_token: attempt for attempt in attempts if attempt.is_batch}
    reasons = _read_batch_cancellations(store, batches) if batches else {}
    for stored in store.read(lambda executor: leases.get_claims(executor, store, list(claims))):
        claim = stored.task_id, claims[stored.task_id]
        if stored.claim_token != claims[stored.task_id]:
            reasons[claim] = StopReason.CLAIM_LOST
        elif stored.is_cancel_requested and stored.claim_token not in batches:
            reasons[claim] = StopReason.CANCELLED
    return reasons


def _read_batch_cancellations(
    store: Store, batches: Mapping[int, RunningAttempt]
) -> dict[tuple[int, int], StopReason]:
    """Stop a call only if it can complete no task, since its other tasks then run again."""
    cancelled = store.read(lambda executor: find_cancelled_batches(executor, store, [*batches]))
    return {
        (batches[claim_token].task_id, claim_token): StopReason.CANCELLED
        for claim_token, are_all_cancelled in cancelled.items()
        if are_all_cancelled or batches[claim_token].batch_has_transaction
    }


def request_due_stops(
    state: SharedState, reasons: StopReasons, default_reason: StopReason | None = None
) -> bool:
    """Request a stop of each attempt that has timed out or has a reason. True if there was one."""
    now, was_requested = monotonic(), False
    for attempt in state.get_running_attempts():
        timeout_reason = StopReason.TIMED_OUT if now > attempt.deadline else None
        reason = reasons.get((attempt.task_id, attempt.claim_token)) or timeout_reason
        if not attempt.stop_reason and (reason := reason or default_reason):
            state.request_stop(attempt, reason)
            was_requested = True
    return was_requested
