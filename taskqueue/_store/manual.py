"""Reading due tasks without claiming them, and recording their outcomes without a worker."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._model.claimed_task import AttemptState, ClaimedTask, Outcome
from taskqueue._model.errors import UnreadablePayload
from taskqueue._model.task import Task
from taskqueue._store import bulk, failure_hooks
from taskqueue._store.candidates import build_claimed_columns
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.outcomes import build_history_row, get_next_state
from taskqueue._store.promotion import promote_and_expire_all
from taskqueue._store.read import build_task_columns, get_task, to_task
from taskqueue._store.ready_tasks import (
    add_order_columns,
    find_ready_routes,
    limit_rows,
    merge_routes,
    select_listed_tasks,
    select_ready_tasks,
    serves_queue_head,
)
from taskqueue._store.selection import Selection, build_route_filter
from taskqueue._store.store import Store, cache_statement, generate_token
from taskqueue._store.tables import DEPENDENT_GROUP
from taskqueue._store.transitions import StatusChange
lazy from taskqueue._store.fairness.cursors import read_cursors
lazy from taskqueue._store.fairness.rings import build_rings
lazy from taskqueue._store.fairness.turns import fetch_in_turn_order


def get_due_tasks(
    store: Store, selection: Selection, limit: int, *, expire: bool = True
) -> tuple[list[Task], dict[int, UnreadablePayload]]:
    """Return the first due tasks that aren't paused, and their payload errors by task id."""
    selection = promote_and_expire_all(store, selection, expire=expire).selection

    def fetch_rows(executor: SqlExecutor) -> Sequence[Row]:
        if serves_queue_head(executor, store, selection, limit):
            query = _build_due_tasks_query(store, selection, False)
            return executor.fetch_all(query, {"row_limit": limit})
        routes = find_ready_routes(executor, store, selection)
        return merge_routes(executor, _build_due_tasks_query(store, selection, True), routes, limit)

    def fetch_rows_in_turn_order(executor: SqlExecutor) -> Sequence[Row]:
        query = _build_listed_tasks_query(store, selection)
        fetch_listed_rows = partial(store.fetch_in_batches, executor, query)

        cursors = read_cursors(executor, store, selection)
        rings = build_rings(executor, store, selection, cursors, limit)
        _, rows = fetch_in_turn_order(rings, limit, fetch_listed_rows)
        return rows

    payload_errors: dict[int, UnreadablePayload] = {}
    tasks = [to_task(row, payload_errors) for row in store.read(fetch_rows)]
    if selection.reads_ready_group and any(task.fairness_key for task in tasks):
        payload_errors.clear()
        tasks = [to_task(row, payload_errors) for row in store.search(fetch_rows_in_turn_order)]
    return tasks, payload_errors


def mark_task(
    executor: SqlExecutor,
    store: Store,
    task_id: int,
    resolve_outcome: Callable[[ClaimedTask], Outcome],
    get_hook_timeout: Callable[[ClaimedTask], float],
    is_expected_payload: Callable[[dict[str, Any]], bool] | None = None,
) -> Outcome | None:
    """Record the outcome of a pending task.

    The caller has no lease, so a worker takes over its `on_failure` call after `get_hook_timeout`.
    Returns `None` if the task is not pending, or if `is_expected_payload` rejects its payload.
    """
    rows = executor.fetch_all(_build_pending_lock_query(store), {"task_id": task_id})
    if not rows:
        return None
    if is_expected_payload:
        task = get_task(executor, store, task_id)
        if task and not is_expected_payload(task.payload):
            return None
    [row] = rows
    outcome = resolve_outcome(ClaimedTask(*row, claim_token=generate_token()))  # type: ignore[misc]
    now = store.get_now(executor)
    columns: dict[str, Any] = {
        "attempts": outcome.attempts,
        "error": outcome.error,
        "attempt_state": None,
    }
    if outcome.delay is not None:
        columns["scheduled_at"] = now + timedelta(seconds=outcome.delay)
    change = StatusChange(
        [outcome.task],
        get_next_state(outcome),
        # The task has had an attempt, so a later add with its unique key creates a new task.
        releases_unique_key=True,
        columns=columns,
        delete=outcome.deletes_task,
    )
    if not finish_tasks(executor, store, change):
        return None
    if outcome.history_label:
        bulk.insert_rows(executor, store, store.tables.history, [build_history_row(outcome, now)])
    if outcome.has_failure_hooks:
        held_until = now + timedelta(seconds=get_hook_timeout(outcome.task))
        failure_hooks.add_call(executor, store, outcome.task, held_until=held_until)
    return outcome


def _build_runnable_filter(store: Store) -> Expression:
    c = store.tasks.c
    return sa.and_(
        sa.or_(c.expires_at.is_(None), c.expires_at > store.tables.now),
        # An at-most-once task that has already started is pending only until a worker fails it.
        sa.func.coalesce(c.attempt_state, 0) != int(AttemptState.AT_MOST_ONCE),
    )


@cache_statement
def _build_listed_tasks_query(store: Store, selection: Selection) -> Select:
    query = select_listed_tasks(store, selection, *build_task_columns(store))
    return query.where(_build_runnable_filter(store))


@cache_statement
def _build_due_tasks_query(store: Store, selection: Selection, by_route: bool) -> Select:
    query = select_ready_tasks(store, selection, *build_task_columns(store), by_route=by_route)
    query = query.where(_build_runnable_filter(store))
    if by_route:
        return limit_rows(add_order_columns(store, query))
    return limit_rows(query.where(build_route_filter(store, selection)))


@cache_statement
def _build_pending_lock_query(store: Store) -> Select:
    c = store.tasks.c
    query = sa.select(*build_claimed_columns(store, with_payload=False))
    query = query.where(store.app_filter, c.id == sa.bindparam("task_id"), c.status == "pending")
    query = query.where(c.pending_group != DEPENDENT_GROUP)
    return store.queries.add_row_lock(query)
