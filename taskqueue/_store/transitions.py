"""The only UPDATE of a task's status, which also maintains the task's index columns.

To end a task's claim, or to give it a final status, call `finishing.finish_tasks` instead: it also
notifies the constraints.
"""

import enum
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Columns
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import Status
from taskqueue._store import bulk
from taskqueue._store.index_columns import (
    PENDING_ONLY_COLUMN_NAMES,
    clamp_priority,
    compute_expiry_column,
    compute_index_columns,
    compute_lock_column,
)
from taskqueue._store.rows import NewRow
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import (
    DEPENDENT_GROUP,
    FIRST_BLOCKED_GROUP,
    READY_GROUP,
    SCHEDULED_GROUP,
)

_IdMatch = Literal["one", "range", "list", "per_task"]


class TaskState(enum.Enum):
    """A task's status, with `pending` divided by `pending_group`."""

    SCHEDULED = "scheduled"  # Waits for its `scheduled_at`.
    READY = "ready"
    BLOCKED = "blocked"  # Waits for a constraint. The caller passes its `pending_group`.
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


_PENDING_GROUPS = {
    TaskState.SCHEDULED: SCHEDULED_GROUP,
    TaskState.READY: READY_GROUP,
    TaskState.BLOCKED: FIRST_BLOCKED_GROUP,
}


class ConstrainedTask(Protocol):
    """The columns of a task that constraints read when it finishes."""

    @property
    def id(self) -> int: ...

    @property
    def lock_hash(self) -> int | None: ...


class StatusChange(msgspec.Struct, frozen=True):
    """One change of some tasks, which `finish_tasks` writes and passes to each constraint."""

    tasks: Sequence[ConstrainedTask]
    # `None` leaves the status as it is: the tasks are only deleted.
    state: TaskState | None
    # These are passed to `transition_tasks`.
    from_status: Status = "pending"
    claim_token: int | None = None
    unless_cancel_requested: bool = False
    counts_attempt: bool = False
    releases_unique_key: bool = False
    columns: Mapping[str, Any] = {}
    per_task_columns: Columns | None = None

    delete: bool = False  # Delete the tasks after the update.
    skip_update: bool = False  # With `delete`, if the caller has locked and checked the rows.
    follow_ups: Sequence[NewRow] = ()
    # Those of `tasks` that have `is_linked` set. If the caller does not know, the update finds out.
    linked_ids: Collection[int] | None = None
    keeps_lock_key: bool = False  # The tasks are suspended.


class _UpdateOptions(NamedTuple):
    state: TaskState
    from_status: Status
    is_fenced: bool
    unless_cancel_requested: bool
    counts_attempt: bool
    releases_unique_key: bool
    unless_linked: bool


def transition_tasks(
    executor: SqlExecutor,
    store: Store,
    task_ids: Sequence[int],
    state: TaskState,
    *,
    from_status: Status = "pending",
    held_claim_token: int | None = None,
    unless_cancel_requested: bool = False,
    counts_attempt: bool = False,
    releases_unique_key: bool = False,
    unless_linked: bool = False,
    per_task_columns: Columns | None = None,
    **columns: Any,
) -> int:
    """Put the tasks that have `from_status` in `state`, and return the row count.

    `held_claim_token` is the fence: it matches only tasks that are running under that claim, in
    place of `from_status`. `columns` are set on every task. `per_task_columns` have one value for
    each id, and make the row count meaningless.
    """
    if not task_ids:
        return 0
    constant_columns, varying_columns = bulk.split_constant_columns(per_task_columns or {})
    columns |= constant_columns
    if state in _PENDING_GROUPS:
        columns |= compute_expiry_column(columns)
        varying_columns |= compute_expiry_column(varying_columns)
    fence = {} if held_claim_token is None else {"held_claim_token": held_claim_token}
    options = _UpdateOptions(
        state,
        "running" if fence else from_status,
        bool(fence),
        unless_cancel_requested,
        counts_attempt,
        releases_unique_key,
        unless_linked,
    )

    def send_update(id_match: _IdMatch, parameters: dict[str, Any]) -> int:
        update = _build_status_update(store, id_match, (*columns,), (*varying_columns,), options)
        return bulk.send_update(
            executor, store, update, columns, varying_columns, fence | parameters
        )

    if varying_columns:
        varying_columns = {"id": task_ids, **varying_columns}
        return send_update("per_task", {})
    if len(task_ids) == 1:
        return send_update("one", {"first_id": task_ids[0]})
    first_id, last_id = min(task_ids), max(task_ids)
    if last_id - first_id + 1 == len(task_ids):  # One range scan instead of a lookup for each id.
        return send_update("range", {"first_id": first_id, "last_id": last_id})
    batches = store.split_into_batches(task_ids)
    return sum(send_update("list", store.bind_in_values(batch)) for batch in batches)


@cache_statement
def _build_status_update(
    store: Store,
    id_match: _IdMatch,
    shared_names: bulk.Names,
    per_task_names: bulk.Names,
    options: _UpdateOptions,
) -> sa.Update:
    c = store.tasks.c
    values = {
        name: sa.null() if value is None else value
        for name, value in _build_state_columns(store, options).items()
        if name not in (*shared_names, *per_task_names)
    }
    if options.counts_attempt:
        values["attempts"] = c.attempts + 1
    predicates = [c.status == options.from_status]
    if id_match == "one":
        predicates.append(c.id == sa.bindparam("first_id"))
    elif id_match == "range":
        predicates.append(c.id.between(sa.bindparam("first_id"), sa.bindparam("last_id")))
    elif id_match == "list":
        predicates.append(store.queries.build_in_clause(c.id))
    if options.is_fenced:  # A stalled worker may wake after its task was claimed again.
        predicates.append(c.claim_token == sa.bindparam("held_claim_token"))
    if options.unless_cancel_requested:
        predicates.append(c.cancel_requested == 0)
    if options.unless_linked:
        predicates.append(c.is_linked.is_(None))
    update = bulk.build_update(store, store.tasks, shared_names, per_task_names)
    return update.values(values).where(*predicates)


def _build_state_columns(store: Store, options: _UpdateOptions) -> dict[str, Any]:
    """Return the values that a transition sets, unless its caller passes others."""
    c, state = store.tasks.c, options.state
    columns: dict[str, Any] = {"runner_id": None} if options.from_status == "running" else {}
    leaves_pending = options.from_status == "pending" and state not in _PENDING_GROUPS
    if options.releases_unique_key or leaves_pending:
        # An idempotency key lasts as long as its row.
        columns["unique_hash"] = sa.case((c.idempotency_key.is_not(None), c.unique_hash))
    if state in _PENDING_GROUPS:
        priority = clamp_priority(c.priority)
        fairness_hash = sa.func.coalesce(c.fairness_hash, 0)
        index_columns = compute_index_columns(_PENDING_GROUPS[state], priority, fairness_hash)
        # A row that plain SQL inserted has no size yet.
        payload_size = sa.func.coalesce(
            c.payload_size, store.dialect.build_byte_length(c.payload), 0
        )
        columns |= msgspec.structs.asdict(index_columns)
        columns["pending_lock_hash"] = compute_lock_column(_PENDING_GROUPS[state], c.lock_hash)
        columns["lock_sort_key"] = sa.case((c.lock_hash.is_not(None), -priority))
        # Checked here, so that no caller can bypass a dependency.
        if state is not TaskState.BLOCKED:
            is_waiting = c.unfinished_count + c.failed_count > 0
            columns["pending_group"] = sa.case(
                (is_waiting, DEPENDENT_GROUP), else_=index_columns.pending_group
            )
            if state is TaskState.READY:
                columns["pending_lock_hash"] = sa.case((is_waiting, sa.null()), else_=c.lock_hash)
        columns |= compute_expiry_column({"expires_at": c.expires_at})
        return columns | {"status": "pending", "finished_at": None, "payload_size": payload_size}
    if leaves_pending:
        columns |= dict.fromkeys(PENDING_ONLY_COLUMN_NAMES)
    now = store.tables.now
    if state is TaskState.RUNNING:
        # With an `attempt_state`, the claim only records the outcome of the previous attempt.
        started_at = sa.case((c.attempt_state.is_(None), now), else_=c.started_at)
        return columns | {"status": state.value, "started_at": started_at}
    return columns | {"status": state.value, "finished_at": now}
