"""Consuming tasks without a worker: reading due tasks unclaimed, and recording their outcomes."""

import contextlib
import json
from collections.abc import Callable
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from taskqueue._model.claimed_task import ClaimedTask, Outcome
from taskqueue._model.errors import TaskFailed, UnreadablePayload
from taskqueue._model.options import MAX_INTEGER, Policy
from taskqueue._model.task import Task
from taskqueue._model.text import format_exception, hash_strings, sanitize_text
from taskqueue._runtime import Runtime
from taskqueue._store.selection import Selection
from taskqueue._store.store import Store
lazy from taskqueue._store import failure_hooks, manual, read
lazy from taskqueue._worker.runner.event_loop import run_awaitable

OutcomeBuilder = Callable[[ClaimedTask], Outcome]

_FALLBACK_HOOK_TIMEOUT_SECONDS = 300.0
_MAX_EARLIER_HASH_COUNT = 100_000  # A caller may read tasks, and never mark them.


class ManualConsumer:
    """Implements `get_pending_tasks`, `mark_completed` and `mark_failed` of `TaskQueue`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # By task id, the hash of the payload that `get_pending_tasks` last returned, for tasks with
        # a `unique_key`. A duplicate may replace the payload before `mark_completed` is called.
        self._payload_hashes: WeakKeyDictionary[Store, dict[int, str]] = WeakKeyDictionary()

    def get_pending_tasks(self, selection: Selection, limit: int | None) -> list[Task]:
        """Return the due tasks. One with an unreadable payload is failed, and not returned."""
        limit = MAX_INTEGER if limit is None else limit
        while True:
            tasks, payload_errors = manual.get_due_tasks(self._runtime.store, selection, limit)
            if not payload_errors:
                self._record_payload_hashes(tasks)
                return tasks
            for task_id, error in payload_errors.items():
                self._fail_unreadable_task(task_id, error)

    def mark_completed(self, task_id: int) -> bool:
        def build_outcome(task: ClaimedTask) -> Outcome:
            return task.build_completed_outcome(
                deletes_task=self._get_policy(task).delete_on_success
            )

        return self._record_outcome(task_id, build_outcome, verify_payload=True) is not None

    def mark_failed(self, task_id: int, error: str | BaseException) -> bool:
        if isinstance(error, BaseException):
            exception, message = error, format_exception(error)
        else:
            exception, message = TaskFailed(error), sanitize_text(str(error))
        return self._record_failure(
            task_id,
            lambda task: task.build_failed_outcome(message, self._get_policy(task)),
            exception,
        )

    def _record_payload_hashes(self, tasks: list[Task]) -> None:
        hashes = self._payload_hashes.setdefault(self._runtime.store, {})
        for task_id in list(islice(hashes, max(len(hashes) - _MAX_EARLIER_HASH_COUNT, 0))):
            hashes.pop(task_id, None)
        for task in tasks:
            hashes.pop(task.id, None)  # Insertion order is the order of eviction.
            if task.unique_key:
                hashes[task.id] = _hash_payload(task.payload)

    def _get_policy(self, task: ClaimedTask) -> Policy:
        return self._runtime.registry.get_policy(task.name, task.options)

    def _fail_unreadable_task(self, task_id: int, error: UnreadablePayload) -> None:
        # Without a policy the task is not retried: its payload would still be unreadable.
        self._record_failure(
            task_id, lambda task: task.build_failed_outcome(format_exception(error), None), error
        )

    def _record_failure(
        self, task_id: int, build_outcome: OutcomeBuilder, error: BaseException
    ) -> bool:
        """Record a failed attempt, and call the `on_failure` hooks if it was the last."""
        store, registry = self._runtime.store, self._runtime.registry

        def build_outcome_with_hooks(task: ClaimedTask) -> Outcome:
            outcome = build_outcome(task)
            has_hooks = outcome.status == "failed" and bool(registry.get_failure_hooks(task.name))
            return replace(outcome, has_failure_hooks=has_hooks)

        outcome = self._record_outcome(task_id, build_outcome_with_hooks)
        if outcome and outcome.has_failure_hooks:
            if task := read.read_task(store, task_id):
                # The caller manages the framework's state on its own thread.
                registry.call_failure_hooks(task, error, run_awaitable, uses_run_wrapper=False)
            store.write(lambda executor: failure_hooks.finish_call(executor, store, outcome.task))
        return outcome is not None

    def _get_hook_timeout(self, task: ClaimedTask) -> float:
        timeout = 0.0
        with contextlib.suppress(UnreadablePayload):
            timeout = self._get_policy(task).timeout
        return timeout or _FALLBACK_HOOK_TIMEOUT_SECONDS

    def _record_outcome(
        self, task_id: int, build_outcome: OutcomeBuilder, *, verify_payload: bool = False
    ) -> Outcome | None:
        """Return `None` if the task is not pending, or `verify_payload` finds a new payload."""
        store = self._runtime.store
        if not read.is_possible_id(task_id):
            return None
        hashes = self._payload_hashes.get(store, {})
        expected_hash = hashes.get(task_id) if verify_payload else None
        is_expected = (
            (lambda payload: _hash_payload(payload) == expected_hash) if expected_hash else None
        )
        outcome = store.write(
            lambda executor: manual.mark_task(
                executor, store, task_id, build_outcome, self._get_hook_timeout, is_expected
            )
        )
        hashes.pop(task_id, None)  # Only after the commit, since the caller may retry an error.
        return outcome


def _hash_payload(payload: dict[str, Any]) -> str:
    return hash_strings(json.dumps(payload, sort_keys=True))
