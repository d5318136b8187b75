"""The stored definitions of limits, and operators' overrides of their counts.

A row has the hash of a bucket: of a whole limit, or for an override, also of one of its keys.
"""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from taskqueue._database.dialects import Select, TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.limits import Limit
from taskqueue._model.text import hash_to_integer
from taskqueue._store import bulk
from taskqueue._store.constraints.base import LimitsByHandler
from taskqueue._store.store import Store, cache_statement
lazy from taskqueue._store.constraints.removed_limits import unblock_limit


class Definitions(msgspec.Struct):
    """Every definition of a name that a process has declared. The last one applies."""

    history: list[Limit]
    handler_names: list[str]
    former_handler_names: list[str] = []  # Those that have been removed from `handler_names`.


class StoredLimit(NamedTuple):
    name: str
    key: str | None  # Set only for the override of one key.
    definitions: Definitions | None  # `None` for the override of one key.
    override_count: int | None

    def get_effective_limit(self) -> Limit:
        assert self.definitions
        return _apply_override(self.definitions.history[-1], self.override_count)


def compute_bucket_hash(store: Store, limit_name: str, key: str | None = None) -> int:
    # A collision only makes two keys share their permits, so 60 bits are enough.
    parts = () if key is None else (key,)
    return hash_to_integer("limit", store.app, limit_name, *parts)


def sync_definitions(
    store: Store, limits_by_handler: LimitsByHandler, all_handler_names: Collection[str] = ()
) -> None:
    """Store the definitions that are new. An old one does not return, so mixed deploys agree.

    A handler in `all_handler_names` that no longer names a limit is removed from its handlers.
    """
    declared: dict[int, Definitions] = {}
    for handler_name, limits in limits_by_handler.items():
        for limit in limits:
            new = Definitions([Limit(*dataclasses.astuple(limit))], [])
            bucket_hash = compute_bucket_hash(store, limit.name)
            declared.setdefault(bucket_hash, new).handler_names.append(handler_name)

    def find_changes(executor: SqlExecutor) -> dict[int, Definitions]:
        stored_limits, changes = _read_rows(executor, store, declared)[0], {}
        for bucket_hash, new in declared.items():
            stored = stored_limits.get(bucket_hash)
            old = (stored and stored.definitions) or Definitions([], [])
            names = {*old.handler_names}.difference(all_handler_names).union(new.handler_names)
            merged = Definitions(
                [*dict.fromkeys(old.history + new.history)],
                sorted(names),
                sorted({*old.handler_names, *old.former_handler_names} - names),
            )
            if merged != old:
                changes[bucket_hash] = merged
        return changes

    def write_changes(executor: SqlExecutor) -> dict[int, Definitions]:
        for bucket_hash, definitions in sorted(declared.items()):
            _lock_or_insert(executor, store, bucket_hash, definitions.history[0].name, None)
        changes = find_changes(executor)
        for bucket_hash, definitions in changes.items():
            _update_row(
                executor, store, bucket_hash, definitions=msgspec.json.encode(definitions).decode()
            )
            request_bucket_checks(executor, store, definitions.history[0].name)
        return changes

    if declared and store.run(find_changes, TransactionMode.READ):
        for definitions in store.run(write_changes, TransactionMode.BACKGROUND).values():
            # Tasks that were blocked under the previous `key` now belong to other buckets.
            if len({limit.key for limit in definitions.history[-2:]}) > 1:
                unblock_limit(store, definitions.history[-1].name)


def read_limits(
    executor: SqlExecutor, store: Store, limit_names: Iterable[str]
) -> dict[str, Limit]:
    """Return the definitions that apply, with their overrides, by name."""
    rows, _ = _read_rows(
        executor, store, (compute_bucket_hash(store, name) for name in limit_names)
    )
    return {row.name: row.get_effective_limit() for row in rows.values() if row.definitions}


def read_bucket_limits(
    executor: SqlExecutor, store: Store, limit_names: Mapping[int, str]
) -> tuple[dict[int, Limit], datetime]:
    """Given each bucket's limit name, return its effective limit, and the database's time."""
    limit_hashes = {name: compute_bucket_hash(store, name) for name in {*limit_names.values()}}
    rows, now = _read_rows(executor, store, {*limit_names, *limit_hashes.values()})
    limits = {row.name: row.get_effective_limit() for row in rows.values() if row.definitions}
    bucket_limits = {
        bucket_hash: _apply_override(limits[name], rows[bucket_hash].override_count)
        if bucket_hash in rows
        else limits[name]
        for bucket_hash, name in limit_names.items()
        if name in limits
    }
    return bucket_limits, now or store.get_now(executor)


def read_stored_limits(executor: SqlExecutor, store: Store) -> list[StoredLimit]:
    """Return all of the app's definitions and overrides."""
    query = sa.select(*_get_columns(store)).where(store.tables.limits.c.app == store.app)
    return [_parse_row(*row) for row in executor.fetch_all(query)]


def read_definitions(executor: SqlExecutor, store: Store) -> list[Definitions]:
    """Return the definitions of all of the app's limits."""
    rows = executor.fetch_column(_build_definitions_query(store))
    return [msgspec.json.decode(row, type=Definitions) for row in rows]


def lock_override(
    executor: SqlExecutor, store: Store, limit_name: str, key: str | None
) -> int | None:
    """Lock an override's row, and return its count. The caller must then call `write_override`."""
    bucket_hash = compute_bucket_hash(store, limit_name, key)
    _lock_or_insert(executor, store, bucket_hash, limit_name, key)
    return _read_rows(executor, store, [bucket_hash])[0][bucket_hash].override_count


def write_override(
    executor: SqlExecutor, store: Store, limit_name: str, key: str | None, count: int | None
) -> None:
    """Set the count of a stored limit, or of one of its keys. `None` removes the override."""
    limits, bucket_hash = store.tables.limits, compute_bucket_hash(store, limit_name, key)
    if key is not None and count is None:
        executor.execute(sa.delete(limits).where(limits.c.bucket_hash == bucket_hash))
    else:
        _lock_or_insert(executor, store, bucket_hash, limit_name, key)
        _update_row(executor, store, bucket_hash, override_count=count)
    request_bucket_checks(executor, store, limit_name, None if key is None else bucket_hash)


def request_bucket_checks(
    executor: SqlExecutor, store: Store, limit_name: str, bucket_hash: int | None = None
) -> None:
    """Make workers check a limit's buckets that have waiters, since its count has changed."""
    locks, c = store.tables.locks, store.tables.locks.c
    update = sa.update(locks).where(c.app == store.app, c.limit_name == limit_name)
    update = update.where(c.blocked_groups.is_not(None)).values(check_at=store.tables.now)
    executor.execute(update if bucket_hash is None else update.where(c.lock_hash == bucket_hash))


def _apply_override(limit: Limit, count: int | None) -> Limit:
    return limit if count is None else dataclasses.replace(limit, count=count)


def _read_rows(
    executor: SqlExecutor, store: Store, bucket_hashes: Iterable[int]
) -> tuple[dict[int, StoredLimit], datetime | None]:
    stored_limits, now = {}, None
    rows = store.fetch_in_batches(executor, _build_limits_query(store), bucket_hashes)
    for bucket_hash, row_time, *values in rows:
        stored_limits[bucket_hash], now = _parse_row(*values), row_time
    return stored_limits, now


def _parse_row(
    name: str, key: str | None, definitions: str | None, count: int | None
) -> StoredLimit:
    parsed = msgspec.json.decode(definitions, type=Definitions) if definitions else None
    return StoredLimit(name, key, parsed, count)


def _lock_or_insert(
    executor: SqlExecutor, store: Store, bucket_hash: int, limit_name: str, key: str | None
) -> None:
    row = {"bucket_hash": bucket_hash, "app": store.app, "name": limit_name, "limit_key": key}
    bulk.insert_rows(executor, store, store.tables.limits, [row], _lock_on_conflict)


def _update_row(executor: SqlExecutor, store: Store, bucket_hash: int, **values: object) -> None:
    limits = store.tables.limits
    executor.execute(sa.update(limits).where(limits.c.bucket_hash == bucket_hash).values(values))


def _lock_on_conflict(store: Store) -> tuple[list[sa.Column[Any]], dict[str, Any]]:
    c = store.tables.limits.c
    return [c.bucket_hash], {"override_count": c.override_count}


def _get_columns(store: Store) -> list[sa.Column[Any]]:
    c = store.tables.limits.c
    return [c.name, c.limit_key, c.definitions, c.override_count]


@cache_statement
def _build_definitions_query(store: Store) -> Select:
    c = store.tables.limits.c
    return sa.select(c.definitions).where(c.app == store.app, c.definitions.is_not(None))


@cache_statement
def _build_limits_query(store: Store) -> Select:
    limits = store.tables.limits
    query = sa.select(limits.c.bucket_hash, store.tables.now, *_get_columns(store))
    query = query.where(store.queries.build_in_clause(limits.c.bucket_hash))
    return store.queries.add_index_hint(query, limits, None)
