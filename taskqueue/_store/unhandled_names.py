"""Finding the names of due tasks that a worker has no handler for."""

from itertools import islice

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.routes import iterate_route_heads, skip_scan
from taskqueue._store.selection import Selection
from taskqueue._store.snapshot import get_queue_snapshot
from taskqueue._store.store import Store
from taskqueue._store.tables import READY_GROUP, SCHEDULED_GROUP

_MAX_NAME_COUNT = 100  # For each group.


def find_unhandled_names(executor: SqlExecutor, store: Store, selection: Selection) -> set[str]:
    """Return the names of due tasks of `selection.types` that are not in `selection.names`."""
    if selection.names is None or selection.task_id is not None:
        return set()
    snapshot = get_queue_snapshot(executor, store, Selection(names=()), sample_size=0)
    has_due_tasks = snapshot.due_routes is not None or snapshot.needs_promotion

    def has_due_task(group_id: int, name: str) -> bool:
        one_name = Selection(selection.types, (name,))
        heads = iterate_route_heads(executor, store, group_id, one_name)
        return any(group_id == READY_GROUP or head.scheduled_at <= snapshot.now for head in heads)

    names: set[str] = set()
    for group_id in (READY_GROUP, SCHEDULED_GROUP) if has_due_tasks else (READY_GROUP,):
        heads = skip_scan(executor, store, group_id)
        other_names = (head.name for head in heads if head.name not in selection.names)
        names.update(
            name for name in islice(other_names, _MAX_NAME_COUNT) if has_due_task(group_id, name)
        )
    return names
