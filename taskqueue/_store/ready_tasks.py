"""Reading a selection's ready tasks in claim order, at a cost that other tasks don't affect.

If the selection serves the head of the ready group, one query reads that head. Otherwise each
route of the selection is read separately, and the results are merged.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter, itemgetter

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._database.sql_executor import Row, SqlExecutor, Statement
from taskqueue._model.options import MAX_INTEGER
from taskqueue._store.routes import RouteHead, iterate_route_heads, select_route, skip_scan
from taskqueue._store.selection import Selection, build_route_filter
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import DEPENDENT_GROUP, READY_GROUP, SCHEDULED_GROUP, SUSPECT_GROUP
from taskqueue._store.task_queries import select_by_ids, select_group

_SAMPLE_MARGIN = 16  # A claim reads past the tasks that concurrent claims have locked.
_PAGE_GROWTH = 4
_ROWS_PER_PROBE = 400  # Sampling this many rows costs about as much as one more statement.
_MAX_LISTED_NAME_COUNT = 12


def serves_queue_head(
    executor: SqlExecutor, store: Store, selection: Selection, task_count: int
) -> bool:
    """Return whether `selection` serves all of the first `task_count` ready tasks."""
    if selection.serves_every_route or not selection.reads_ready_group:
        return True
    if selection.types is None and not selection.paused_types:
        # For a large claim, listing the ready names costs less than the sample.
        max_name_count = min(task_count // _ROWS_PER_PROBE, _MAX_LISTED_NAME_COUNT)
        heads = skip_scan(executor, store, READY_GROUP)
        names = {head.name for head in islice(heads, max_name_count)}
        if len(names) < max_name_count and selection.serves_names(names):
            return True
    parameters = {"row_limit": min(task_count + _SAMPLE_MARGIN, MAX_INTEGER)}
    return not executor.fetch_all(_build_unserved_task_query(store, selection), parameters)


def compute_sample_size(selection: Selection, task_count: int) -> int:
    """Return how many rows a claim's snapshot samples. Above 1, `serves_queue_head` is skipped."""
    is_small = selection.reads_ready_group and task_count < _ROWS_PER_PROBE
    return task_count + _SAMPLE_MARGIN if is_small and not selection.serves_every_route else 1


def find_ready_routes(executor: SqlExecutor, store: Store, selection: Selection) -> list[RouteHead]:
    """Return the heads of the routes of `selection` that have ready tasks, in claim order."""
    heads = iterate_route_heads(executor, store, READY_GROUP, selection)
    return sorted(heads, key=attrgetter("claim_order"))


def select_ready_tasks(
    store: Store, selection: Selection, *columns: Expression, by_route: bool = False
) -> Select:
    """Select in claim order the ready tasks of all routes, or with `by_route` those of one."""
    c = store.tasks.c
    if selection.task_id is not None:
        query = sa.select(*columns).where(c.id == selection.task_id, c.status == "pending")
        query = query.where(store.app_filter, build_route_filter(store, selection))
        query = query.where(c.pending_group != DEPENDENT_GROUP)
    elif selection.max_suspect_interruptions:
        query = select_group(store, SUSPECT_GROUP, *columns)
        query = query.where(c.interrupted <= selection.max_suspect_interruptions)
        query = query.where(build_route_filter(store, selection))
    elif by_route:
        query = select_route(store, READY_GROUP, *columns)
    else:
        query = select_group(store, READY_GROUP, *columns)
    return query.where(c.attempt_state.is_not(None)) if selection.only_unresolved else query


def select_listed_tasks(store: Store, selection: Selection, *columns: Expression) -> Select:
    """Select those of the tasks in `Store.bind_in_values` that are ready and in `selection`."""
    c = store.tasks.c
    return select_by_ids(store, *columns).where(
        c.status == "pending",
        # A plain comparison would let a planner scan a partial index of all ready tasks.
        sa.func.coalesce(c.pending_group, SCHEDULED_GROUP) == READY_GROUP,
        build_route_filter(store, selection),
    )


def build_served_flag(store: Store, selection: Selection) -> Expression:
    return sa.case((build_route_filter(store, selection), 1), else_=0).label("is_served")


def select_unserved_task(store: Store, selection: Selection) -> Select:
    """Select 0 if `selection` does not serve one of the first `row_limit` ready tasks."""
    query = select_ready_tasks(store, selection, build_served_flag(store, selection))
    sample = limit_rows(query).subquery()
    return sa.select(sample.c.is_served).where(sample.c.is_served == 0).limit(1)


def limit_rows(query: Select) -> Select:
    """Limit `query` by the bind parameter `row_limit`."""
    return query.limit(sa.bindparam("row_limit", type_=sa.Integer()))


def add_order_columns(store: Store, query: Select) -> Select:
    return query.add_columns(*(c.label(f"order_{c.name}") for c in store.tables.claim_order))


def merge_routes(
    executor: SqlExecutor,
    query: Statement,
    heads: Sequence[RouteHead],
    limit: int,
    max_counts: Mapping[str, int] = frozendict(),
) -> list[Row]:
    """Return the first `limit` rows of several routes. `heads` must be in claim order.

    `query` reads one route, and has had `limit_rows` and `add_order_columns` applied. A route is
    read only once the merge reaches its head, in growing pages, so few other rows are locked.
    `max_counts` limits the rows of each route of a name.
    """

    def read_route(head: RouteHead) -> Iterator[_OrderedRow]:
        def fetch_rows(row_limit: int) -> Sequence[Row]:
            return executor.fetch_all(query, head.route_parameters | {"row_limit": row_limit})

        route_limit = min(limit, max_counts.get(head.name, limit))
        page_size = min(route_limit, 2 * limit // len(heads) + 1)
        return _iterate_route(head, fetch_rows, page_size, route_limit)

    merged = heapq.merge(*map(read_route, heads), key=itemgetter(0))
    return list(islice(filter(None, map(itemgetter(1), merged)), limit))


type _OrderedRow = tuple[tuple[object, ...], Row | None]


def _iterate_route(
    head: RouteHead, fetch_rows: Callable[[int], Sequence[Row]], page_size: int, limit: int
) -> Iterator[_OrderedRow]:
    yield head.claim_order, None
    order_length, yielded_ids = len(head.claim_order), set()
    while True:
        rows = fetch_rows(page_size)  # From the start again: an OFFSET would shift under claims.
        for row in rows:
            if (task_id := row[-1]) not in yielded_ids:
                yielded_ids.add(task_id)
                yield tuple(row[-order_length:]), row[:-order_length]
        if len(rows) < page_size or page_size == limit:
            return
        page_size = min(limit, page_size * _PAGE_GROWTH)


_build_unserved_task_query = cache_statement(select_unserved_task)
