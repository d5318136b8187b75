"""Which limits are in use, and which due tasks wait for one and so are not overdue."""

from collections.abc import Iterator
from datetime import datetime

import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import UnreadablePayload
from taskqueue._model.limits import Limit
from taskqueue._model.payload import decode_payload
from taskqueue._store import leases
from taskqueue._store.constraints.buckets import Bucket, read_buckets
from taskqueue._store.constraints.limit_definitions import compute_bucket_hash, read_stored_limits
from taskqueue._store.routes import select_route
from taskqueue._store.store import Store

_MAX_BUCKET_COUNT = 10_000
_MAX_SAMPLED_TASK_COUNT = 100  # For each route whose limit has a key.
_MAX_SAMPLED_PAYLOAD_BYTES = 100_000


def read_limit_buckets(
    executor: SqlExecutor, store: Store, limit: Limit
) -> tuple[list[Bucket], bool]:
    """Return the buckets of `limit` that are in use, and whether there may be more."""
    hashes = [compute_bucket_hash(store, limit.name)]
    if limit.key:
        c = store.tables.locks.c
        query = sa.select(c.lock_hash).where(c.app == store.app, c.limit_name == limit.name)
        hashes = executor.fetch_column(query.limit(_MAX_BUCKET_COUNT))
    return [*read_buckets(executor, store, hashes)[0].values()], len(hashes) == _MAX_BUCKET_COUNT


class LimitWaits:
    """Identifies the tasks whose limit has a count of 0, or is exhausted by live workers.

    It uses the stored definitions, so it needs no handler's module.
    """

    def __init__(self, executor: SqlExecutor, store: Store) -> None:
        self._executor = executor
        self._store = store
        self._blocked_groups: set[int] = set()
        self._exhausted_hashes: set[int] = set()
        self._capped_limits: set[Limit] = set()  # Those with buckets that were not read.
        rows = read_stored_limits(executor, store)
        self._override_counts = {(row.name, row.key): row.override_count for row in rows}
        self._limits_by_handler: dict[str, list[Limit]] = {}
        for row in rows:
            for name in row.definitions.handler_names if row.definitions else ():
                self._limits_by_handler.setdefault(name, []).append(row.get_effective_limit())
        if rows:
            self.read_exhausted_buckets()

    def read_exhausted_buckets(self) -> bool:
        """Add the buckets that are exhausted now. Return whether any of them is new."""
        buckets = []
        for limit in {each for limits in self._limits_by_handler.values() for each in limits}:
            limit_buckets, is_capped = read_limit_buckets(self._executor, self._store, limit)
            buckets += limit_buckets
            if is_capped:
                self._capped_limits.add(limit)
        live_runner_ids = {
            lease.runner_id
            for lease in leases.get_leases(self._executor, self._store)
            if lease.seconds_left >= 0
        }
        previous_count = len(self._exhausted_hashes)
        for bucket in buckets:
            bucket.holders = {
                claim_token: holder
                for claim_token, holder in bucket.holders.items()
                if holder.runner_id in live_runner_ids
            }
            if not bucket.free_count:
                self._exhausted_hashes.add(bucket.hash)
                self._blocked_groups |= bucket.blocked_groups
        return len(self._exhausted_hashes) > previous_count

    def has_limit(self, name: str) -> bool:
        return name in self._limits_by_handler

    def has_keyed_limit(self, name: str) -> bool:
        return any(limit.key for limit in self._limits_by_handler.get(name, ()))

    def is_waiting(self, name: str, group_id: int | None = None) -> bool:
        """Whether all tasks of `name` wait, or all of those in the blocked group `group_id`."""
        limits = self._limits_by_handler.get(name, ())
        if group_id in self._blocked_groups or (group_id and self._capped_limits & {*limits}):
            return True
        return any(not limit.key and self._is_exhausted(limit, None) for limit in limits)

    def iterate_due_times(self, group_id: int, name: str, task_type: str) -> Iterator[datetime]:
        """Yield the due times of a route's first tasks, except those whose key is exhausted.

        A worker blocks a task only when it reaches it, so such tasks may be in any group.
        """
        c = self._store.tasks.c
        payload_column = sa.case(
            (c.payload_size > _MAX_SAMPLED_PAYLOAD_BYTES, None), else_=c.payload
        )
        query = select_route(self._store, group_id, c.scheduled_at, payload_column)
        parameters = {"route_name": name, "route_type": task_type}
        rows = self._executor.fetch_all(query.limit(_MAX_SAMPLED_TASK_COUNT), parameters)
        for due_at, payload_json in rows:
            if not self._has_exhausted_key(name, payload_json):
                yield due_at

    def _has_exhausted_key(self, name: str, payload_json: str | bytes | None) -> bool:
        try:
            payload = decode_payload(payload_json)
        except UnreadablePayload:
            return False
        return any(
            (key := limit.get_key_text(payload)) is not None and self._is_exhausted(limit, key)
            for limit in self._limits_by_handler[name]
            if limit.key
        )

    def _is_exhausted(self, limit: Limit, key: str | None) -> bool:
        return (
            self._override_counts.get((limit.name, key), limit.count) == 0
            or compute_bucket_hash(self._store, limit.name, key) in self._exhausted_hashes
        )
