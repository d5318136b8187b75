"""The interface between the constraints and the rest of the store.

A constraint blocks a task by naming a group. The claim moves the task from the ready group to that
group, so that later claims don't read it. The constraint must move it back when it may run.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._model.text import hash_to_integer
from taskqueue._store.snapshot import QueueSnapshot
from taskqueue._store.store import Store
from taskqueue._store.tables import FIRST_BLOCKED_GROUP
from taskqueue._store.transitions import StatusChange
lazy from taskqueue._model.limits import Limit

# The limits of each handler that has some, by the handler's name.
type LimitsByHandler = Mapping[str, Sequence[Limit]]


class ClaimContext(NamedTuple):
    """What a constraint needs to decide whether it applies to a claim."""

    candidates: Sequence[ClaimedTask]  # Locked, and in claim order.
    runner_id: int
    claim_token: int
    snapshot: QueueSnapshot
    limits_by_handler: LimitsByHandler
    slot_count: int
    sequence_lengths: Mapping[str, int]  # By name, how many tasks one slot may take. Otherwise 1.
    # If not 0, the claim is for one call of a batch handler, of up to this size.
    batch_size: int = 0


class ClaimGuard(Protocol):
    """One constraint's state during one claim. The rows that it has read are locked."""

    def try_block(self, task: ClaimedTask) -> int | None:
        """Return the group in which `task` must wait, or `None` if this constraint allows it.

        With `READY_GROUP`, the task is only left out of this claim.
        """

    def acquire(self, task: ClaimedTask) -> ClaimedTask:
        """Return `task` with what it needs to run. Called just after `try_block` allowed it."""

    def reserve_permits(self, task: ClaimedTask) -> None:
        """Called in place of `acquire` for a suspect, which an isolated runner claims soon."""

    def write_changes(self) -> bool:
        """Called once, after the tasks' updates. Returns whether it has made any task ready."""


class Constraint(Protocol):
    """A stateless rule. Neither method may execute a statement for tasks that don't use it."""

    def begin_claim(
        self, executor: SqlExecutor, store: Store, context: ClaimContext
    ) -> ClaimGuard | None:
        """Lock and read the state for the candidates. Return `None` if none can be blocked."""

    def release_tasks(
        self, executor: SqlExecutor, store: Store, changes: Sequence[StatusChange]
    ) -> None:
        """Release what the tasks held, and unblock the tasks that waited for them.

        Called in the transaction that wrote `changes`. It must be idempotent: a change may be
        sent again after a lost commit, and may list a task whose update the fence rejected.
        """


def compute_group_id(*parts: str) -> int:
    """Return the `pending_group` of the blocked tasks that `parts` identify."""
    return FIRST_BLOCKED_GROUP + hash_to_integer(*parts)
