"""Unblocking the tasks that wait for a limit which no longer applies to them."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._store.constraints.base import LimitsByHandler
from taskqueue._store.constraints.limit_definitions import read_definitions
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
lazy from taskqueue._store.constraints.waiters import has_served_waiters, unblock_group


def unblock_removed_limits(
    store: Store, declared: LimitsByHandler, all_handler_names: Collection[str]
) -> None:
    """Otherwise they would start at the removed limit's rate, or never if its count is 0."""

    def find_groups(executor: SqlExecutor) -> list[int]:
        group_ids = []
        for definitions in read_definitions(executor, store):
            limit_name = definitions.history[-1].name
            names = tuple(
                name
                for name in definitions.handler_names + definitions.former_handler_names
                if name in all_handler_names
                and all(limit.name != limit_name for limit in declared.get(name, ()))
            )
            if names:
                group_ids += _find_blocked_groups(executor, store, limit_name, names)
        return group_ids

    for group_id in store.read(find_groups):
        unblock_group(store, group_id)


def unblock_limit(store: Store, limit_name: str) -> None:
    """Make all of a limit's blocked tasks ready, so that claims check them again."""
    for group_id in store.read(lambda executor: _find_blocked_groups(executor, store, limit_name)):
        unblock_group(store, group_id)


def _find_blocked_groups(
    executor: SqlExecutor,
    store: Store,
    limit_name: str,
    handler_names: tuple[str, ...] | None = None,
) -> list[int]:
    c, selection = store.tables.locks.c, Selection(names=handler_names)
    query = sa.select(c.lock_hash, c.blocked_groups).where(
        c.app == store.app, c.limit_name == limit_name, c.blocked_groups.is_not(None)
    )
    return [
        group_id
        for bucket_hash, groups_json in executor.fetch_all(query)
        for group_id in msgspec.json.decode(groups_json)
        if has_served_waiters(executor, store, selection, bucket_hash, group_id)
    ]
