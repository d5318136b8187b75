"""Checkpoints and signals. Each is written under its task's row lock."""

import enum
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._model.errors import NotFound
from taskqueue._store import bulk
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.statement_size import split_to_fit
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import (
    build_writable_predicate,
    lock_by_ids,
    select_by_ids,
    update_if_claimed,
)
from taskqueue._store.transitions import TaskState, transition_tasks
from taskqueue._store.workflows.edges import build_link_update, write_links


class StepKind(enum.StrEnum):
    STEP = "step"
    SLEEP = "sleep"
    SIGNAL = "signal"
    SUBTASKS = "subtasks"


class StepState(enum.StrEnum):
    WAITING = "waiting"
    FINISHED = "finished"
    TIMED_OUT = "timed out"


class Checkpoint(NamedTuple):
    name: str
    kind: str
    state: str
    # JSON: a step's result, a signal's payload, or the range of the subtasks' edge ordinals.
    result: str | None = None
    deadline: datetime | None = None


class Signal(NamedTuple):
    payload: str
    sent_at: datetime


def read_checkpoints(executor: SqlExecutor, store: Store, task_id: int) -> dict[str, Checkpoint]:
    rows = executor.fetch_all(_build_checkpoints_query(store), {"owner_id": task_id})
    return {checkpoint.name: checkpoint for checkpoint in map(Checkpoint._make, rows)}


def read_checkpoint(
    executor: SqlExecutor, store: Store, task_id: int, name: str
) -> Checkpoint | None:
    rows = executor.fetch_all(
        _build_checkpoint_query(store), {"owner_id": task_id, "step_name": name}
    )
    return Checkpoint(*rows[0]) if rows else None


def lock_claimed_tasks(
    executor: SqlExecutor, store: Store, tasks: Sequence[ClaimedTask]
) -> set[tuple[int, int]]:
    """Lock and link tasks. Returns the id and claim token of each that may write a checkpoint.

    On a cluster this needs no `write_links`: two checkpoints of one step conflict on their key.
    """
    if len(tasks) == 1:
        claim = tasks[0].id, tasks[0].claim_token
        parameters = {"claimed_id": claim[0], "held_claim_token": claim[1]}
        return {claim} if executor.execute(_build_fence_update(store), parameters) else set()
    claims = set[tuple[int, int]]()
    for task_ids in store.split_into_batches(sorted({task.id for task in tasks})):
        executor.execute(build_link_update(store, True), store.bind_in_values(task_ids))
        rows = executor.fetch_all(_build_claims_query(store), store.bind_in_values(task_ids))
        claims.update((task_id, claim_token) for task_id, claim_token in rows)
    return claims


def insert_checkpoints(
    executor: SqlExecutor, store: Store, checkpoints: Sequence[tuple[int, Checkpoint]]
) -> None:
    """Insert each `(task_id, checkpoint)`."""
    for chunk in bulk.batch_by_size(checkpoints, lambda entry: len(entry[1].result or "")):
        for batch in split_to_fit(
            executor, store, chunk, lambda entry: [entry[1].result], "A step's result"
        ):
            rows = [
                {
                    "task_id": task_id,
                    **checkpoint._asdict(),
                    "kind": str(checkpoint.kind),
                    "state": str(checkpoint.state),
                }
                for task_id, checkpoint in batch
            ]
            bulk.insert_rows(executor, store, store.tables.steps, rows)


def insert_fenced_checkpoint(
    executor: SqlExecutor, store: Store, task: ClaimedTask, checkpoint: Checkpoint
) -> bool:
    """`lock_claimed_tasks` and `insert_checkpoints` as one statement, for one finished step."""
    parameters = {
        "claimed_id": task.id,
        "held_claim_token": task.claim_token,
        "step_name": checkpoint.name,
        "step_result": checkpoint.result,
    }
    return executor.execute(_build_fenced_insert(store), parameters) == 1


def update_checkpoint(
    executor: SqlExecutor, store: Store, task_id: int, checkpoint: Checkpoint
) -> None:
    steps, c = store.tables.steps, store.tables.steps.c
    update = sa.update(steps).where(c.task_id == task_id, c.name == checkpoint.name)
    executor.execute(update.values(state=str(checkpoint.state), result=checkpoint.result))


def read_signal(executor: SqlExecutor, store: Store, task_id: int, name: str) -> Signal | None:
    rows = executor.fetch_all(
        _build_signal_query(store), {"owner_id": task_id, "signal_name": name}
    )
    return Signal(*rows[0]) if rows else None


def send_signal(executor: SqlExecutor, store: Store, task_id: int, name: str, payload: str) -> bool:
    """Store a signal, and resume a task that waits for one. The first with a name is kept."""
    write_links(executor, store, [task_id])
    rows = executor.fetch_all(_build_receiver_query(store), store.bind_in_values([task_id]))
    if not rows:
        raise NotFound(f"There is no task {task_id} in the app {store.app!r}.")
    [(status, awaited_signal)] = rows
    if status == "completed" or read_signal(executor, store, task_id, name):
        return False
    split_to_fit(executor, store, [payload], lambda text: [text], "The signal's payload")
    row = {"task_id": task_id, "name": name, "payload": payload}
    on_conflict = _keep_stored_signal if store.queries.supports_upsert else None
    bulk.insert_rows(executor, store, store.tables.signals, [row], on_conflict)
    # A caller at REPEATABLE READ sees its own row, but not one that is newer than its snapshot.
    # A locking read would see both, but its gap lock would deadlock senders to different tasks.
    if not read_signal(executor, store, task_id, name):
        return False
    # `awaited_signal` has only one of the names that an async handler may wait for.
    if (
        awaited_signal
        and status == "pending"
        and (awaited_signal == name or _lock_checkpoint(executor, store, task_id, name))
    ):
        now = store.get_now(executor)
        transition_tasks(
            executor, store, [task_id], TaskState.READY, scheduled_at=now, awaited_signal=None
        )
        wake_workers(executor, store, throttle_name="notify after a signal")
    return True


def _lock_checkpoint(executor: SqlExecutor, store: Store, task_id: int, name: str) -> bool:
    """Return whether it exists, also if it is newer than a REPEATABLE READ caller's snapshot."""
    query = _select_checkpoints(store).where(store.tables.steps.c.name == name)
    return bool(executor.fetch_all(store.queries.add_row_lock(query), {"owner_id": task_id}))


def _keep_stored_signal(store: Store) -> tuple[list[sa.Column[Any]], dict[str, Any]]:
    c = store.tables.signals.c
    return [c.task_id, c.name], {"sent_at": c.sent_at}


def _select_checkpoints(store: Store) -> Select:
    c = store.tables.steps.c
    return sa.select(*(c[name] for name in Checkpoint._fields)).where(
        c.task_id == sa.bindparam("owner_id")
    )


_build_checkpoints_query = cache_statement(_select_checkpoints)


@cache_statement
def _build_checkpoint_query(store: Store) -> Select:
    return _select_checkpoints(store).where(store.tables.steps.c.name == sa.bindparam("step_name"))


def _link_if_claimed(store: Store) -> sa.Update:
    return update_if_claimed(store).values(is_linked=1, awaited_signal=sa.null())


_build_fence_update = cache_statement(_link_if_claimed)


@cache_statement
def _build_fenced_insert(store: Store) -> sa.Insert:
    table = store.tables.steps
    fence = _link_if_claimed(store).returning(store.tasks.c.id).cte("fence")
    row = sa.select(
        fence.c.id,
        sa.bindparam("step_name", type_=sa.Text()),
        sa.literal(StepKind.STEP.value),
        sa.literal(StepState.FINISHED.value),
        sa.bindparam("step_result", type_=sa.Text()),
    )
    return sa.insert(table).from_select(("task_id", "name", "kind", "state", "result"), row)


@cache_statement
def _build_claims_query(store: Store) -> Select:
    c = store.tasks.c
    return select_by_ids(store, c.id, c.claim_token).where(build_writable_predicate(store))


@cache_statement
def _build_receiver_query(store: Store) -> Select:
    c = store.tasks.c
    return lock_by_ids(store, c.status, c.awaited_signal).where(store.app_filter)


@cache_statement
def _build_signal_query(store: Store) -> Select:
    c = store.tables.signals.c
    return sa.select(c.payload, c.sent_at).where(
        c.task_id == sa.bindparam("owner_id"), c.name == sa.bindparam("signal_name")
    )
