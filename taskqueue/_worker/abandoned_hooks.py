"""Finding the abandoned `on_failure` calls for which a worker has the hooks."""

import dataclasses

from taskqueue._handlers import Registry
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._store import failure_hooks
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store


def find_abandoned_call(
    store: Store, registry: Registry, selection: Selection
) -> ClaimedTask | None:
    """Return a call that this worker can make. Without hooks, this executes no statement."""
    if not registry.failure_hooks:
        names = registry.handlers if selection.names is None else selection.names
        selection = dataclasses.replace(
            selection, names=tuple(filter(registry.get_failure_hooks, names))
        )
    if selection.names == ():
        return None
    return store.read(
        lambda executor: failure_hooks.find_abandoned_call(executor, store, selection)
    )
