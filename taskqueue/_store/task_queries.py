"""The statements from which queries of the tasks table start. Each selects one index."""

import sqlalchemy as sa

from taskqueue._database.dialects import Expression, Select
from taskqueue._store.store import Store


def select_by_ids(store: Store, *columns: Expression) -> Select:
    """Select the tasks in `Store.bind_in_values`, of any app."""
    query = sa.select(*columns).where(store.queries.build_in_clause(store.tasks.c.id))
    return store.queries.add_index_hint(query, store.tasks, None)


def lock_by_ids(store: Store, *columns: Expression, skip: bool = False) -> Select:
    """`select_by_ids` as a locking read. With `skip`, it omits rows that others have locked."""
    return store.queries.add_row_lock(select_by_ids(store, *columns), skip=skip)


def update_by_ids(store: Store) -> sa.Update:
    """Update the tasks in `Store.bind_in_values`, of any app."""
    update = sa.update(store.tasks).where(store.queries.build_in_clause(store.tasks.c.id))
    return store.queries.add_index_hint(update, store.tasks, None)


def select_group(store: Store, group_id: int | Expression, *columns: Expression) -> Select:
    """Select one of the app's pending groups, in claim order."""
    c = store.tasks.c
    query = sa.select(*columns).where(
        c.status == "pending", c.pending_group == group_id, c.finished_at.is_(None)
    )
    query = query.where(store.app_filter).order_by(*store.tables.claim_order)
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_pending_group)


def select_routes(store: Store, group_id: int, *columns: Expression) -> Select:
    """Select the app's scheduled or ready group through the index `by_route`."""
    c = store.tasks.c
    query = sa.select(*columns).where(c.status == "pending", c.pending_group == group_id)
    if store.queries.supports_partial_indexes:
        query = query.where(store.tables.is_unblocked)
    query = query.where(store.app_filter)
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_route)


def select_running(store: Store, *columns: Expression) -> Select:
    """Select the app's running tasks."""
    c = store.tasks.c
    query = sa.select(*columns).where(
        c.status == "running", c.runner_id.is_not(None), store.app_filter
    )
    return store.queries.add_index_hint(query, store.tasks, store.tables.by_runner)


def build_writable_predicate(store: Store) -> Expression:
    """Match the tasks whose claims may still write: running, and with no cancel request."""
    c = store.tasks.c
    return sa.and_(c.status == "running", c.cancel_requested == 0)


def update_if_claimed(store: Store) -> sa.Update:
    """Update the task `claimed_id`, if it is writable under the claim `held_claim_token`."""
    c = store.tasks.c
    return sa.update(store.tasks).where(
        c.id == sa.bindparam("claimed_id"),
        c.claim_token == sa.bindparam("held_claim_token"),
        build_writable_predicate(store),
    )
