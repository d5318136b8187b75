"""Unfinished `on_failure` calls. A row is added with a failure, and deleted once its hooks return.

A call is abandoned when its runner has no lease, or, if it has no runner, after `held_until`.
"""

import logging
from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import AttemptState, ClaimedTask
from taskqueue._store import bulk
from taskqueue._store.bulk import delete_rows
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import select_running


def add_call(
    executor: SqlExecutor,
    store: Store,
    task: ClaimedTask,
    *,
    runner_id: int | None = None,
    held_until: datetime | None = None,
) -> None:
    """Record a call in the transaction that fails `task`. Without a holder, it is abandoned."""
    row = {
        "task_id": task.id,
        "claim_token": task.claim_token,
        "app": store.app,
        "name": task.name,
        "payload_type": task.type,
        "call_count": 1 if runner_id or held_until else 0,
        "runner_id": runner_id,
        "held_until": held_until,
    }
    bulk.insert_rows(executor, store, store.tables.hook_calls, [row])


def find_abandoned_call(
    executor: SqlExecutor, store: Store, selection: Selection
) -> ClaimedTask | None:
    """Return a call as a task for an execution slot. Its `attempts` is the number of calls so far.

    It is marked as interrupted, since its hooks may be what ended their last process.
    """
    for task_id, claim_token, name, task_type, call_count, options in executor.fetch_all(
        _build_abandoned_call_query(store, selection)
    ):
        return ClaimedTask(
            task_id,
            name,
            task_type,
            payload=None,
            payload_size=0,
            attempts=call_count,
            options=options,
            expires_at=None,
            lock_hash=None,
            attempt_state=AttemptState.HOOKS_PENDING,
            interruption_count=1,
            claim_token=claim_token,
        )
    return None


def acquire_call(executor: SqlExecutor, store: Store, call: ClaimedTask, runner_id: int) -> bool:
    """Take over a result of `find_abandoned_call`, and count it. This is idempotent."""
    calls, c = store.tables.hook_calls, store.tables.hook_calls.c
    is_call, call_count = _match_call(store, call), call.attempts + 1
    update = sa.update(calls).where(is_call, c.call_count == call.attempts, _is_abandoned(store))
    executor.execute(update.values(runner_id=runner_id, held_until=None, call_count=call_count))
    query = sa.select(c.runner_id).where(is_call, c.call_count == call_count)
    return bool(executor.fetch_scalar(query) == runner_id)


def release_call(executor: SqlExecutor, store: Store, task: ClaimedTask, runner_id: int) -> None:
    """Abandon a call, although its runner keeps its lease."""
    calls = store.tables.hook_calls
    update = sa.update(calls).where(_match_call(store, task), calls.c.runner_id == runner_id)
    executor.execute(update.values(runner_id=None))


def finish_call(executor: SqlExecutor, store: Store, task: ClaimedTask) -> bool:
    """Returns False if the call was already finished or discarded."""
    parameters = {"failed_task_id": task.id, "failed_claim_token": task.claim_token}
    return bool(executor.execute(_build_call_delete(store), parameters))


def give_up_call(executor: SqlExecutor, store: Store, call: ClaimedTask, message: str) -> None:
    """Finish a call, and write `message` to its task's log."""
    if finish_call(executor, store, call):
        c, logs = store.tasks.c, store.tables.logs
        row = {
            "task_id": call.id,
            "claim_token": call.claim_token,
            "line": -1,  # No line of the handler has this number.
            "attempt": executor.fetch_scalar(sa.select(c.attempts).where(c.id == call.id)) or 0,
            "logged_at": store.get_now(executor),
            "level": logging.ERROR,
            "message": message,
        }
        bulk.insert_rows(executor, store, logs, [row])


def discard_calls(executor: SqlExecutor, store: Store, task_ids: Sequence[int]) -> None:
    """Delete the calls of failed tasks that are being retried or deleted."""
    delete_rows(executor, store, [store.tables.hook_calls.c.task_id], task_ids)


def has_tasks_or_calls(executor: SqlExecutor, store: Store, runner_id: int) -> bool:
    """Whether a runner has a running task or an unfinished call."""
    [row] = executor.fetch_all(_build_runner_work_query(store), {"holder_id": runner_id})
    return any(task_id is not None for task_id in row)


def build_has_call_predicate(store: Store) -> Expression:
    """Match the tasks that have an unfinished call."""
    return sa.exists().where(store.tables.hook_calls.c.task_id == store.tasks.c.id)


def _match_call(store: Store, task: ClaimedTask) -> Expression:
    c = store.tables.hook_calls.c
    return sa.and_(c.task_id == task.id, c.claim_token == task.claim_token)


def _is_abandoned(store: Store) -> Expression:
    c = store.tables.hook_calls.c
    has_lease = sa.exists().where(store.tables.leases.c.runner_id == c.runner_id)
    return sa.and_(~has_lease, sa.or_(c.held_until.is_(None), c.held_until < store.tables.now))


@cache_statement
def _build_abandoned_call_query(store: Store, selection: Selection) -> Select:
    c, tasks = store.tables.hook_calls.c, store.tasks.c
    options = sa.select(tasks.options).where(tasks.id == c.task_id).scalar_subquery()
    query = sa.select(c.task_id, c.claim_token, c.name, c.payload_type, c.call_count, options)
    query = query.where(c.app == store.app, _is_abandoned(store))
    if selection.task_id is not None:
        query = query.where(c.task_id == selection.task_id)
    for column, values in ((c.name, selection.names), (c.payload_type, selection.types)):
        if values is not None:
            query = query.where(column.in_([sa.literal(value, column.type) for value in values]))
    return query.order_by(c.task_id).limit(1)


@cache_statement
def _build_call_delete(store: Store) -> sa.Delete:
    calls = store.tables.hook_calls
    return sa.delete(calls).where(
        calls.c.task_id == sa.bindparam("failed_task_id"),
        calls.c.claim_token == sa.bindparam("failed_claim_token"),
    )


@cache_statement
def _build_runner_work_query(store: Store) -> Select:
    c, calls = store.tasks.c, store.tables.hook_calls.c
    runner_id = sa.bindparam("holder_id", type_=sa.BigInteger())
    probes = (
        select_running(store, c.id).where(c.runner_id == runner_id),
        sa.select(calls.task_id).where(calls.runner_id == runner_id),
    )
    return sa.select(*(probe.limit(1).scalar_subquery() for probe in probes))
