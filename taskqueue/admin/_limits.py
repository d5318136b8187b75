"""Listing limits with their current use, and overriding their counts."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec
import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidSetting, NotFound
from taskqueue._model.limits import format_limit_key
from taskqueue._model.options import check_integer, suggest_name
from taskqueue._model.text import format_value, validate_label
from taskqueue._store.constraints.base import LimitsByHandler
from taskqueue._store.constraints.buckets import Bucket
from taskqueue._store.constraints.limit_definitions import (
    Definitions,
    StoredLimit,
    lock_override,
    read_stored_limits,
    sync_definitions,
    write_override,
)
from taskqueue._store.due_counts import count_route_tasks
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
from taskqueue.admin._counts import Count, build_limited_subquery
from taskqueue.admin._filter import build_pending_query
from taskqueue.admin._limit_use import read_limit_buckets

_MAX_WAITING_COUNT = 10_000
_BUSIEST_KEY_COUNT = 10

type ExpectedOverride = int | Literal["any"] | None


@dataclass(frozen=True, slots=True)
class LimitKeyStatus:
    """The use of one key. `waiting` counts the tasks that workers have found blocked by it."""

    key: str
    count: int
    used: Count
    waiting: Count


@dataclass(frozen=True, slots=True)
class LimitStatus:
    """A limit's definition, its overrides and its current use.

    `count` is `override_count` if that is set, and otherwise `defined_count`. `used` counts the
    permits in use, for all keys. `waiting` counts its handlers' tasks that are due.
    """

    name: str
    kind: Literal["concurrency", "rate"]
    count: int
    defined_count: int
    override_count: int | None
    period: float | None
    key_field: str | None
    key_overrides: Mapping[str, int]
    handlers: tuple[str, ...]
    used: Count
    waiting: Count
    busiest_keys: tuple[LimitKeyStatus, ...]


def get_limits(executor: SqlExecutor, store: Store, declared: LimitsByHandler) -> list[LimitStatus]:
    """Store nothing, so that listing from a newer checkout does not change running workers."""
    stored_limits = read_stored_limits(executor, store)
    rows = {row.name: row for row in _iterate_declared_limits(declared)}
    rows |= {row.name: row for row in stored_limits if row.definitions}

    def build_status(row: StoredLimit) -> LimitStatus:
        assert row.definitions
        limit, handler_names = row.get_effective_limit(), tuple(row.definitions.handler_names)
        buckets, is_capped = read_limit_buckets(executor, store, limit)
        group_ids = [group_id for bucket in buckets for group_id in bucket.blocked_groups]
        blocked_counts = _count_blocked_tasks(executor, store, group_ids)
        selection, now = Selection(names=handler_names), store.get_now(executor)
        due_count = count_route_tasks(executor, store, selection, now, _MAX_WAITING_COUNT)
        waiting_count = min(blocked_counts.total() + due_count, _MAX_WAITING_COUNT)
        key_overrides = sorted(
            (each.key, each.override_count)
            for each in stored_limits
            if each.name == row.name and each.key is not None and each.override_count is not None
        )
        return LimitStatus(
            row.name,
            "concurrency" if limit.period is None else "rate",
            limit.count,
            row.definitions.history[-1].count,
            row.override_count,
            limit.period,
            limit.key,
            frozendict(key_overrides if limit.key else ()),
            handler_names,
            Count(sum(bucket.used_count for bucket in buckets), is_capped),
            Count(waiting_count, is_capped or waiting_count >= _MAX_WAITING_COUNT),
            _find_busiest_keys(buckets, blocked_counts),
        )

    return [build_status(rows[name]) for name in sorted(rows)]


def set_override(
    store: Store,
    declared: LimitsByHandler,
    name: str,
    key: object,
    count: int | None,
    expected: ExpectedOverride,
) -> bool:
    """Override the count of a limit, or of one of its keys. `count=None` removes the override.

    Change nothing unless the current override is `expected`. Return whether it is now `count`.
    """
    if expected not in ("any", None):
        check_integer("expected_override", expected, InvalidSetting)
    name, key_text = validate_label("name", name, InvalidSetting), _convert_key(key)
    sync_definitions(store, declared)
    stored_limits = store.read(lambda executor: read_stored_limits(executor, store))
    limits = {row.name: row.get_effective_limit() for row in stored_limits if row.definitions}
    if name not in limits:
        hint = "A limit is stored when a worker first claims tasks. Until then, load its module."
        raise NotFound(
            f"App {store.app!r} has no limit {name!r}. "
            f"{suggest_name(name, sorted(limits)) if limits else hint}"
        )
    if key_text is not None and limits[name].key is None:
        raise InvalidSetting(
            f"The limit {name!r} has no key field, so it has no count for the key "
            f"{format_value(key_text)}. Omit the key."
        )

    def write_and_notify(executor: SqlExecutor) -> bool:
        current_count = lock_override(executor, store, name, key_text)
        new_count = count if expected in ("any", current_count) else current_count
        write_override(executor, store, name, key_text, new_count)
        wake_workers(executor, store, "limit")
        return new_count == count

    return store.write(write_and_notify)


def _convert_key(key: object) -> str | None:
    """Encode `key` as a payload would, so that a UUID matches its string."""
    try:
        return None if key is None else format_limit_key(msgspec.to_builtins(key))
    except TypeError, ValueError:
        raise InvalidSetting(
            f"key must be a value of the limit's payload field, not {format_value(key)}."
        ) from None


def _iterate_declared_limits(declared: LimitsByHandler) -> Iterator[StoredLimit]:
    for limit in {limit for limits in declared.values() for limit in limits}:
        handler_names = sorted(name for name, limits in declared.items() if limit in limits)
        yield StoredLimit(limit.name, None, Definitions([limit], handler_names), None)


def _find_busiest_keys(
    buckets: list[Bucket], blocked_counts: Counter[int]
) -> tuple[LimitKeyStatus, ...]:
    is_capped = blocked_counts.total() >= _MAX_WAITING_COUNT
    statuses = (
        LimitKeyStatus(
            bucket.name.key,
            bucket.capacity,
            Count(bucket.used_count),
            Count(
                sum(blocked_counts[group_id] for group_id in bucket.blocked_groups),
                is_capped and bool(bucket.blocked_groups),
            ),
        )
        for bucket in buckets
        if bucket.name.key is not None and (bucket.used_count or bucket.blocked_groups)
    )
    return tuple(
        heapq.nsmallest(
            _BUSIEST_KEY_COUNT,
            statuses,
            lambda each: (-each.waiting.value, -each.used.value, each.key),
        )
    )


def _count_blocked_tasks(
    executor: SqlExecutor, store: Store, group_ids: Collection[int]
) -> Counter[int]:
    """Count the tasks of each group in `group_ids`, until their total reaches the cap."""
    column, counts = store.tasks.c.pending_group, Counter[int]()
    for batch in store.split_into_batches(group_ids):
        query = build_pending_query(store, column).where(column.in_(batch))
        group_id = build_limited_subquery(query, _MAX_WAITING_COUNT - counts.total()).c[0]
        rows = executor.fetch_all(sa.select(group_id, sa.func.count()).group_by(group_id))
        counts.update({row[0]: row[1] for row in rows})
        if counts.total() >= _MAX_WAITING_COUNT:
            break
    return counts
