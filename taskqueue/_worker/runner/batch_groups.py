"""Which tasks may share a call of a batch handler, and how a failed batch is split.

A split requeues the tasks with half the batch's size in their `options`. It therefore outlives the
process, and each further call takes permits like any other.
"""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from taskqueue._handlers import Registry
from taskqueue._model.claimed_task import ClaimedTask, Outcome
from taskqueue._model.errors import UnreadablePayload
from taskqueue._model.payload import MAX_BYTES
from taskqueue._store.batch_claim import BatchGroup
from taskqueue._worker.config import RunnerConfig

_MAX_CACHED_GROUPS = 1000


class _Split(msgspec.Struct, frozen=True):
    """It applies until the task uses an attempt or is rescheduled, as by `admin.retry`."""

    max_size: int
    attempts: int
    max_due_at: float  # Of the whole batch, so that its tasks share cache entries.


class _SplitOptions(msgspec.Struct, frozen=True):
    batch_split: _Split | None = None


class BatchGrouper:
    def __init__(self, registry: Registry, config: RunnerConfig) -> None:
        self._registry = registry
        self._waits_for_batches = config.waits_for_batches
        self._get_cached_group = functools.lru_cache(_MAX_CACHED_GROUPS)(self._build_group)

    def get_group(self, task: ClaimedTask) -> BatchGroup | None:
        """Return `None` for a task that runs alone."""
        if task.attempt_state or task.interruption_count or task.payload_size > MAX_BYTES:
            return None
        split = _decode_split(task.options) if task.options else None
        if split and (split.attempts != task.attempts or task.due_at > split.max_due_at):
            split = None
        return self._get_cached_group(task.name, task.options, split)

    def _build_group(
        self, name: str, options: str | None, split: _Split | None
    ) -> BatchGroup | None:
        if (handler := self._registry.batch_handlers.get(name)) is None:
            return None
        try:
            policy = self._registry.get_policy(name, options)
        except UnreadablePayload:
            return None
        max_size, max_wait = handler.max_size, handler.max_wait if self._waits_for_batches else 0
        if split:
            max_size, max_wait = min(max_size, split.max_size), 0
        if max_size <= 1 or policy.max_retries == 0:
            return None
        return BatchGroup(name, max_size, max_wait, policy.timeout, policy.delete_on_success)


def build_split_outcomes(tasks: Sequence[ClaimedTask]) -> list[Outcome]:
    """Requeue the tasks of a batch that failed, without using an attempt."""
    max_size, max_due_at = (len(tasks) + 1) // 2, max(task.due_at for task in tasks)
    outcomes = []
    for task in tasks:
        options: dict[str, Any] = msgspec.json.decode(task.options or "{}")
        options["batch_split"] = _Split(max_size, task.attempts, max_due_at)
        encoded_options = msgspec.json.encode(options).decode()
        outcomes.append(replace(task.build_release_outcome(), options=encoded_options))
    return outcomes


@functools.lru_cache(_MAX_CACHED_GROUPS)
def _decode_split(options: str) -> _Split | None:
    try:
        return msgspec.json.decode(options, type=_SplitOptions).batch_split
    except ValueError, msgspec.MsgspecError:
        return None
