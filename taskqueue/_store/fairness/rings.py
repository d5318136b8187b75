"""Dividing a selection's ready tasks into rings.

The handlers that have the same limits without a key get a ring of their own. Claims pass over
their tasks while a limit is exhausted, so with a shared cursor a key could miss every turn.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.constraints.base import LimitsByHandler
from taskqueue._store.fairness.cursors import Cursors
from taskqueue._store.fairness.key_scan import KeyScan, TaskSource
from taskqueue._store.fairness.turns import Ring
from taskqueue._store.ready_tasks import find_ready_routes
from taskqueue._store.routes import RouteHead, iterate_route_heads
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue._store.tables import READY_GROUP

_DEFAULT_RING_NAME = ""


def build_rings(
    executor: SqlExecutor,
    store: Store,
    selection: Selection,
    cursors: Cursors,
    count: int,
    *,
    routes: Sequence[RouteHead] | None = None,
    limits: LimitsByHandler = frozendict(),
    max_counts: Mapping[str, int] = frozendict(),
) -> list[Ring]:
    """Return the rings of `routes`, or of all routes of `selection`, for up to `count` tasks."""

    def build_ring(name: str, sources: Sequence[TaskSource], max_count: int) -> Ring:
        return Ring(name, KeyScan(executor, store, sources), cursors.align_ring(name), max_count)

    ready_group = [TaskSource.from_group(READY_GROUP)]
    if routes is None:
        if selection.serves_every_route and not limits:
            return [build_ring(_DEFAULT_RING_NAME, ready_group, count)]
        routes = find_ready_routes(executor, store, selection)
    heads_by_ring = defaultdict(list)
    for head in routes:
        limit_names = sorted(each.name for each in limits.get(head.name, ()) if each.key is None)
        heads_by_ring["\n".join(limit_names)].append(head)
    rings = []
    for name, heads in heads_by_ring.items():
        sources = [*map(TaskSource.from_route, heads)]
        if len(heads) == len(routes) > 1 and _is_every_ready_route(executor, store, heads):
            sources = ready_group  # One scan replaces a scan of each route.
        max_count = max(max_counts.get(head.name, count) for head in heads)
        rings.append(build_ring(name, sources, min(max_count, count)))
    return rings


def _is_every_ready_route(executor: SqlExecutor, store: Store, heads: Sequence[RouteHead]) -> bool:
    routes = {head.route for head in heads}
    ready_heads = iterate_route_heads(executor, store, READY_GROUP, Selection())
    return all(head.route in routes for head in islice(ready_heads, len(routes) + 1))
