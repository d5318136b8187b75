"""When to kill a child that has a stuck attempt. This module does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from taskqueue._worker.shared_state import BLOCKED_SECONDS, RunningAttempt

# Without a heartbeat for this long, a child is unresponsive. It is well past the batch age limit.
UNRESPONSIVE_SECONDS = 1.0


class ChildObservation(NamedTuple):
    now: float
    attempts: Sequence[RunningAttempt]
    heartbeat_at: float
    # Its other tasks have ended and their outcomes are written, or it can have no others.
    has_finished_other_tasks: bool


def should_kill(child: ChildObservation) -> bool:
    """Wait for the child's other tasks, unless they cannot make progress."""
    now = child.now
    stuck_attempts = [attempt for attempt in child.attempts if attempt.is_stuck(now)]
    if not stuck_attempts:
        return False
    if child.has_finished_other_tasks or any(a.is_blocking_others for a in stuck_attempts):
        return True
    if len(stuck_attempts) == len(child.attempts):
        return now - child.heartbeat_at > UNRESPONSIVE_SECONDS
    first_request_at = min(attempt.stop_requested_at for attempt in stuck_attempts)
    return now - max(child.heartbeat_at, first_request_at) > BLOCKED_SECONDS  # The GIL is held.
