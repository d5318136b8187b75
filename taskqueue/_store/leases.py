"""Leases: one row for each runner, which it renews to show that its running tasks are alive."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask, Outcome
from taskqueue._store import bulk
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.task_queries import lock_by_ids, select_by_ids, select_running
lazy from taskqueue._store.candidates import build_claimed_columns
lazy from taskqueue._store.refusals import record_for_other_runner

_ALL_TASKS = Selection()


class Lease(NamedTuple):
    runner_id: int  # The id of the runner that renews it.
    worker_name: str  # The name of that runner's worker.
    started_at: datetime
    renewed_at: datetime
    duration_seconds: float  # How long it lasts after each renewal.
    seconds_left: float  # By the database's clock. Negative if the lease has expired.


class StoredClaim(NamedTuple):
    task_id: int
    claim_token: int | None
    is_cancel_requested: bool


def renew_lease(
    executor: SqlExecutor,
    store: Store,
    runner_id: int,
    worker_name: str,
    duration_seconds: float,
    selection: Selection = _ALL_TASKS,
    *,
    is_new: bool = False,
) -> None:
    """Renew a runner's lease, or insert it if there is none."""
    if not is_new and executor.execute(_build_renewal_update(store), {"holder_id": runner_id}):
        return
    parameters = {
        "new_runner_id": runner_id,
        "new_worker_name": worker_name,
        "new_duration_ms": round(duration_seconds * 1000),
        "new_selection": msgspec.json.encode(selection).decode(),
    }
    executor.execute(_build_lease_insert(store), parameters)


def end_lease(executor: SqlExecutor, store: Store, runner_id: int) -> None:
    executor.execute(_build_lease_delete(store), {"holder_id": runner_id})


def get_leases(executor: SqlExecutor, store: Store) -> list[Lease]:
    return [_parse_lease(row) for row in executor.fetch_all(_build_leases_query(store))]


def get_live_selections(executor: SqlExecutor, store: Store) -> list[Selection]:
    """Return what each runner with a valid lease serves."""
    query = _select_leases(store).add_columns(store.tables.leases.c.selection)
    return [
        msgspec.json.decode(row[-1], type=Selection)
        for row in executor.fetch_all(query.where(store.tables.leases.c.selection.is_not(None)))
        if _parse_lease(row[:-1]).seconds_left >= 0
    ]


def lock_leases(executor: SqlExecutor, store: Store, runner_ids: Sequence[int]) -> list[Lease]:
    """Lock and return these runners' leases, skipping any that another transaction has locked."""
    rows = executor.fetch_all(_build_lease_lock_query(store), store.bind_in_values(runner_ids))
    return [_parse_lease(row) for row in rows]


def find_runners_without_lease(executor: SqlExecutor, store: Store) -> list[int]:
    """Return the runners that have running tasks but no lease.

    That happens if a claim commits after its runner's lease was deleted.
    """
    return executor.fetch_column(_build_runners_without_lease_query(store))


def finalize_claimed_tasks(
    executor: SqlExecutor,
    store: Store,
    runner_id: int,
    resolve_outcome: Callable[[ClaimedTask], Outcome | None],
    *,
    has_ended: bool = False,
) -> list[Outcome]:
    """Record outcomes for a runner's running tasks on its behalf, and return them as stored.

    If the runner `has_ended`, its row locks are about to be released, so this waits for them. A
    stalled runner may keep its locks, so otherwise locked rows are skipped until a later call.
    """
    parameters = {"holder_id": runner_id}
    lock_query = _build_claimed_tasks_lock_query(store, not has_ended)
    task_ids = executor.fetch_column(_build_claimed_ids_query(store), parameters)
    rows = store.fetch_in_batches(executor, lock_query, task_ids, parameters)
    outcomes = [outcome for row in rows if (outcome := resolve_outcome(ClaimedTask(*row)))]
    return record_for_other_runner(executor, store, outcomes)


def get_claims(executor: SqlExecutor, store: Store, task_ids: Sequence[int]) -> list[StoredClaim]:
    """Return the current or last claim of each task that exists."""
    rows = store.fetch_in_batches(executor, _build_claims_query(store), task_ids)
    return [
        StoredClaim(task_id, claim_token, bool(cancel_requested) and status == "running")
        for task_id, claim_token, cancel_requested, status in rows
    ]


def _parse_lease(row: Row) -> Lease:
    runner_id, worker_name, started_at, renewed_at, duration_ms, now = row
    seconds_left = (renewed_at + timedelta(milliseconds=duration_ms) - now).total_seconds()
    return Lease(runner_id, worker_name, started_at, renewed_at, duration_ms / 1000, seconds_left)


def _select_leases(store: Store) -> Select:
    c = store.tables.leases.c
    columns = (c.runner_id, c.worker_name, c.started_at, c.renewed_at, c.duration_ms)
    return sa.select(*columns, store.tables.now).where(c.app == store.app)


_build_leases_query = cache_statement(_select_leases)


@cache_statement
def _build_lease_lock_query(store: Store) -> Select:
    leases = store.tables.leases
    query = _select_leases(store).where(store.queries.build_in_clause(leases.c.runner_id))
    return store.queries.add_index_hint(store.queries.add_row_lock(query, skip=True), leases, None)


@cache_statement
def _build_renewal_update(store: Store) -> sa.Update:
    leases = store.tables.leases
    update = sa.update(leases).where(leases.c.runner_id == sa.bindparam("holder_id"))
    return update.values(renewed_at=store.tables.now)


@cache_statement
def _build_lease_insert(store: Store) -> sa.Insert:
    leases, now = store.tables.leases, store.tables.now
    values = bulk.bind_new_values(leases, ("runner_id", "worker_name", "duration_ms", "selection"))
    return sa.insert(leases).values(app=store.app, started_at=now, renewed_at=now, **values)


@cache_statement
def _build_lease_delete(store: Store) -> sa.Delete:
    leases = store.tables.leases
    return sa.delete(leases).where(leases.c.runner_id == sa.bindparam("holder_id"))


@cache_statement
def _build_runners_without_lease_query(store: Store) -> Select:
    query = select_running(store, store.tasks.c.runner_id)
    runner_id = query.distinct().subquery().c.runner_id
    has_lease = sa.exists().where(store.tables.leases.c.runner_id == runner_id)
    return sa.select(runner_id).where(~has_lease)


@cache_statement
def _build_claimed_ids_query(store: Store) -> Select:
    c = store.tasks.c
    return select_running(store, c.id).where(c.runner_id == sa.bindparam("holder_id"))


@cache_statement
def _build_claimed_tasks_lock_query(store: Store, skip_locked: bool) -> Select:
    c = store.tasks.c
    columns = *build_claimed_columns(store, with_payload=False), c.claim_token
    # `+ 0` keeps the plan on the primary key.
    is_held = c.runner_id + 0 == sa.bindparam("holder_id")
    return lock_by_ids(store, *columns, skip=skip_locked).where(is_held)


@cache_statement
def _build_claims_query(store: Store) -> Select:
    c = store.tasks.c
    return select_by_ids(store, c.id, c.claim_token, c.cancel_requested, c.status)
