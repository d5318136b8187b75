"""The queries by which a claim locks and reads ready tasks."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import Row, SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._model.payload import MAX_BYTES
from taskqueue._store import bulk
from taskqueue._store.ready_tasks import (
    add_order_columns,
    find_ready_routes,
    limit_rows,
    merge_routes,
    select_listed_tasks,
    select_ready_tasks,
)
from taskqueue._store.routes import RouteHead
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import READY_GROUP, SUSPECT_GROUP, EpochSeconds
from taskqueue._store.task_queries import select_by_ids

if TYPE_CHECKING:
    from taskqueue._store.fairness.fair_claim import FairClaim

# A larger payload is read only after its task is known to fit in the batch.
_MAX_INLINE_PAYLOAD_BYTES = 2048
_MIN_LARGE_CLAIM_WINDOW = 100
_get_row_name, _get_row_type = (
    itemgetter(ClaimedTask.__struct_fields__.index(name)) for name in ("name", "type")
)


class Candidates(NamedTuple):
    tasks: list[ClaimedTask]
    lost_race: bool = False  # Another runner reserved some of the selected tasks first.
    contended_task_id: int | None = None  # See `ClaimResult`.
    fair_claim: FairClaim | None = None  # Set if `tasks` are in the order of their turns.
    has_ready_tasks: bool = False  # By a read that skips no locked row.


def lock_candidates(
    executor: SqlExecutor,
    store: Store,
    selection: Selection,
    routes: Sequence[RouteHead] | None,
    window: int,
    claim_token: int,
    max_counts: Mapping[str, int],
) -> Candidates:
    """Lock the first `window` ready tasks of `selection`, and return them in claim order.

    They are read from `routes`, or from the head of the ready group if that is `None`.
    """
    rows: Sequence[Row]
    if routes is None:
        query = _build_candidates_query(store, selection, False)
        rows = executor.fetch_all(query, {"row_limit": window})
        # A filter in the query could scan a whole backlog of other tasks.
        if not _serves_rows(selection, rows):  # The head has changed since it was sampled.
            routes = find_ready_routes(executor, store, selection)
    if routes is not None and len(routes) == 1:  # Nothing to merge, so no order column is read.
        [route] = routes
        parameters = {"row_limit": min(window, max_counts.get(route.name, window))}
        query = _build_candidates_query(store, selection, True)
        rows = executor.fetch_all(query, route.route_parameters | parameters)
    elif routes is not None:
        query = _build_candidates_query(store, selection, True, True)
        rows = merge_routes(executor, query, routes, window, max_counts)
    return reserve_candidates(executor, store, selection, rows, claim_token)


def lock_listed_tasks(
    executor: SqlExecutor, store: Store, selection: Selection, task_ids: Sequence[int]
) -> list[Row]:
    """Return a row for `reserve_candidates` for each task that is still ready and is not locked."""
    query = _build_listed_candidates_query(store, selection)
    return store.fetch_in_batches(executor, query, task_ids)


def reserve_candidates(
    executor: SqlExecutor, store: Store, selection: Selection, rows: Sequence[Row], claim_token: int
) -> Candidates:
    """Convert selected rows to candidates, in the same order."""
    if store.queries.locks_rows_on_select() or not rows:
        # Positional arguments, since a keyword after `*row` would build a dict for each task.
        return Candidates([ClaimedTask(*row, claim_token) for row in rows], False)  # type: ignore[call-arg]

    # Compare-and-set: the update locks the tasks that are still pending, which are then read.
    task_ids = [task_id for task_id, *_ in rows]
    parameters = store.bind_in_values(task_ids) | {"new_claim_token": claim_token}
    executor.execute(_build_reserve_update(store, selection), parameters)
    reserved_rows = executor.fetch_all(_build_reserved_tasks_query(store), parameters)
    reserved = {task.id: task for task in (ClaimedTask(*row) for row in reserved_rows)}
    tasks = [reserved[task_id] for task_id in task_ids if task_id in reserved]
    return Candidates(tasks, len(tasks) < len(task_ids))


def find_contended_task(
    executor: SqlExecutor,
    store: Store,
    selection: Selection,
    routes: Sequence[RouteHead] | None,
    window: int,
    ignored_task_id: int | None,
) -> int | None:
    """Serialize large claims by locking a task near the head. Return its id if it was locked.

    Concurrent large claims would each skip all the others' rows, and MariaDB would keep a lock for
    every skipped row.
    """
    if window < _MIN_LARGE_CLAIM_WINDOW or not store.queries.can_skip_locked_rows():
        return None
    if routes == [] or not selection.reads_ready_group:
        return None
    query = _build_near_head_query(store, selection, bool(routes))
    task_id = executor.fetch_scalar(query, routes[0].route_parameters if routes else None)
    if task_id in (None, ignored_task_id):
        return None
    is_available = executor.fetch_all(_build_ready_lock_query(store), {"task_id": task_id})
    return None if is_available else int(task_id)


def load_large_payloads(
    executor: SqlExecutor, store: Store, tasks: list[ClaimedTask], total_bytes: int
) -> list[ClaimedTask]:
    """Return `tasks` with the payloads that were too large to read with the candidates."""
    if total_bytes <= _MAX_INLINE_PAYLOAD_BYTES:
        return tasks
    task_ids = [
        task.id for task in tasks if _MAX_INLINE_PAYLOAD_BYTES < task.payload_size <= MAX_BYTES
    ]
    if not task_ids:
        return tasks
    rows = executor.fetch_all(_build_payloads_query(store), store.bind_in_values(task_ids))
    payloads = {task_id: payload for task_id, payload in rows}  # noqa: C416
    return [
        replace(task, payload=payloads[task.id]) if task.id in payloads else task for task in tasks
    ]


def load_metadata(
    executor: SqlExecutor, store: Store, tasks: list[ClaimedTask]
) -> list[ClaimedTask]:
    """Return `tasks` with their metadata, except where it is too large to read for a batch."""
    parameters = store.bind_in_values([task.id for task in tasks])
    rows = executor.fetch_all(_build_metadata_query(store), parameters)
    metadata = {task_id: text or "" for task_id, text in rows}
    return [replace(task, metadata=metadata.get(task.id)) for task in tasks]


def iterate_payloads(
    executor: SqlExecutor, store: Store, tasks: Sequence[ClaimedTask]
) -> Iterator[str | bytes | None]:
    """Yield each candidate's payload, with only a few large ones in memory at a time."""
    for batch in bulk.batch_by_size(tasks, attrgetter("payload_size")):
        total_bytes = sum(task.payload_size for task in batch)
        yield from (
            task.payload for task in load_large_payloads(executor, store, batch, total_bytes)
        )


def build_claimed_columns(store: Store, *, with_payload: bool) -> list[Expression]:
    """Return the columns for the fields of `ClaimedTask` that precede `claim_token`."""
    c = store.tasks.c
    is_inline = c.payload_size <= _MAX_INLINE_PAYLOAD_BYTES
    return [
        c.id,
        c.name,
        c.payload_type,
        sa.case((is_inline, store.dialect.build_undecoded_text(c.payload)))
        if with_payload
        else sa.null(),
        sa.func.coalesce(c.payload_size, 0),
        c.attempts,
        c.options,
        sa.type_coerce(c.expires_at, sa.types.NullType()),  # Converted later, only if it is set.
        c.lock_hash,
        c.attempt_state,
        c.interrupted,
        c.sort_key,
        c.is_linked,
        _build_due_time_column(store),
    ]


def _build_due_time_column(store: Store) -> Expression:
    """Select a number where possible: a driver takes several times as long to parse a time."""
    scheduled_at = store.tasks.c.scheduled_at
    seconds = store.dialect.build_epoch_seconds(scheduled_at)
    if seconds is None:
        return sa.type_coerce(scheduled_at, EpochSeconds(store.dialect)).label("due_at")
    return sa.func.coalesce(seconds, sa.literal_column("0"), type_=sa.types.NullType())


def _serves_rows(selection: Selection, rows: Sequence[Row]) -> bool:
    if not selection.reads_ready_group:
        return True
    if not selection.serves_every_name and not selection.serves_names({*map(_get_row_name, rows)}):
        return False
    has_type_filter = selection.types is not None or selection.paused_types
    return not has_type_filter or selection.serves_types({*map(_get_row_type, rows)})


def _build_candidate_columns(store: Store) -> list[Expression]:
    if store.queries.locks_rows_on_select():
        return build_claimed_columns(store, with_payload=True)
    c = store.tasks.c
    return [c.id, c.name, c.payload_type]


def _lock_if_supported(store: Store, query: Select) -> Select:
    locks_rows = store.queries.locks_rows_on_select()
    return store.queries.add_row_lock(query, skip=True) if locks_rows else query


@cache_statement
def _build_listed_candidates_query(store: Store, selection: Selection) -> Select:
    query = select_listed_tasks(store, selection, *_build_candidate_columns(store))
    return _lock_if_supported(store, query)


@cache_statement
def _build_candidates_query(
    store: Store, selection: Selection, by_route: bool, is_merged: bool = False
) -> Select:
    columns = _build_candidate_columns(store)
    query = select_ready_tasks(store, selection, *columns, by_route=by_route)
    if is_merged:
        query = add_order_columns(store, query)
    if selection.task_id is None:  # A lookup by id has no ORDER BY, which a LIMIT may require.
        query = limit_rows(query)
    return _lock_if_supported(store, query)


@cache_statement
def _build_near_head_query(store: Store, selection: Selection, by_route: bool) -> Select:
    query = select_ready_tasks(store, selection, store.tasks.c.id, by_route=by_route)
    # Not the head itself: a producer may have the first few tasks locked.
    return query.offset(_MIN_LARGE_CLAIM_WINDOW // 2).limit(1)


@cache_statement
def _build_ready_lock_query(store: Store) -> Select:
    c = store.tasks.c
    query = sa.select(c.id).where(c.id == sa.bindparam("task_id"), c.pending_group == READY_GROUP)
    return store.queries.add_row_lock(query, skip=True)


@cache_statement
def _build_reserve_update(store: Store, selection: Selection) -> sa.Update:
    c = store.tasks.c
    group_id = SUSPECT_GROUP if selection.max_suspect_interruptions else READY_GROUP
    is_available = c.status == "pending" if selection.task_id else c.pending_group == group_id
    update = sa.update(store.tasks).where(store.queries.build_in_clause(c.id), is_available)
    return update.values(claim_token=sa.bindparam("new_claim_token"))


@cache_statement
def _build_reserved_tasks_query(store: Store) -> Select:
    c = store.tasks.c
    return sa.select(*build_claimed_columns(store, with_payload=True), c.claim_token).where(
        store.queries.build_in_clause(c.id), c.claim_token == sa.bindparam("new_claim_token")
    )


@cache_statement
def _build_metadata_query(store: Store) -> Select:
    c = store.tasks.c
    is_small = sa.func.coalesce(sa.func.char_length(c.metadata), 0) <= _MAX_INLINE_PAYLOAD_BYTES
    return select_by_ids(store, c.id, store.dialect.build_undecoded_text(c.metadata)).where(
        is_small
    )


@cache_statement
def _build_payloads_query(store: Store) -> Select:
    c = store.tasks.c
    return select_by_ids(store, c.id, store.dialect.build_undecoded_text(c.payload))
