"""Recording the outcomes of claimed tasks. Every write is fenced and idempotent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby, starmap
from operator import attrgetter
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import AttemptState, ClaimedTask, Outcome, Suspension
from taskqueue._model.task import Status
from taskqueue._store import bulk, failure_hooks
from taskqueue._store.enqueue import wake_workers
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.statement_size import split_to_fit
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.tables import SIGNAL_GROUP
from taskqueue._store.task_queries import lock_by_ids, update_if_claimed
from taskqueue._store.transitions import StatusChange, TaskState
lazy from taskqueue._store.workflows.steps import read_signal


class _StoredTask(msgspec.Struct, frozen=True, gc=False):
    id: int
    claim_token: int | None
    status: Status
    cancel_requested: int
    worker_name: str | None
    started_at: datetime | None
    is_linked: int | None


def record_plain_completions(
    executor: SqlExecutor, store: Store, tasks: Sequence[ClaimedTask]
) -> int:
    """Complete tasks that have no result or history, with one UPDATE for each claim.

    Returns the number of tasks that are completed under their claim.
    """
    completed_count = 0
    for claim_token, group in groupby(tasks, attrgetter("claim_token")):
        batch = list(group)
        change = StatusChange(
            batch,
            TaskState.COMPLETED,
            "running",
            claim_token,
            counts_attempt=True,
            columns={"error": None},
            # Otherwise `finish_tasks` looks for tasks that were linked while they ran.
            linked_ids={task.id for task in batch} if all(t.is_linked for t in batch) else None,
        )
        row_count = finish_tasks(executor, store, change)
        if row_count < len(batch):  # A claim was lost, or a commit whose reply was lost succeeded.
            stored_tasks = _lock_tasks(executor, store, [task.id for task in batch]).values()
            row_count = sum(stored.claim_token == claim_token for stored in stored_tasks)
        completed_count += row_count
    return completed_count


def record_outcomes(
    executor: SqlExecutor,
    store: Store,
    outcomes: Sequence[Outcome],
    *,
    clear_claim_token: bool = False,
) -> list[Outcome]:
    """Write the outcomes whose claim is still valid, and return those outcomes as stored.

    Pass `clear_claim_token` when writing on behalf of another runner, so that it can't
    count them later.
    """
    if not outcomes:
        return []
    # Locking by id alone also waits for an earlier commit whose reply was lost.
    stored_tasks = _lock_tasks(executor, store, [outcome.task.id for outcome in outcomes])
    new_outcomes, recorded_outcomes = _classify_outcomes(outcomes, stored_tasks)
    new_outcomes = [_resume_if_signalled(executor, store, outcome) for outcome in new_outcomes]
    needs_now = any(
        outcome.history_label or outcome.suspension or outcome.delay is not None
        for outcome in new_outcomes
    )
    now = store.get_now(executor) if needs_now else None

    changes: list[StatusChange] = []
    for batch in _split_into_statements(executor, store, new_outcomes):
        changes += _build_changes(batch, stored_tasks, now, clear_claim_token)
        _insert_history(executor, store, batch, stored_tasks, now)
    finish_tasks(executor, store, *changes)
    for outcome in new_outcomes:
        if outcome.has_failure_hooks:
            failure_hooks.add_call(executor, store, outcome.task, runner_id=outcome.hook_runner_id)
    if any(get_next_state(outcome) is TaskState.READY for outcome in new_outcomes):
        wake_workers(executor, store)
    return new_outcomes + recorded_outcomes


def record_completion_in_transaction(executor: SqlExecutor, store: Store, outcome: Outcome) -> bool:
    """Complete a task in its handler's transaction.

    Returns False if the claim was lost or a cancel was requested. The caller must then roll back.
    """
    if outcome.result:
        _split_into_statements(executor, store, [outcome])  # Raises if it is too large.
    change = StatusChange(
        [outcome.task],
        TaskState.COMPLETED,
        "running",
        outcome.task.claim_token,
        unless_cancel_requested=True,
        columns=_build_outcome_columns(outcome, None, False),
        delete=outcome.deletes_task,
        follow_ups=outcome.follow_ups,
        linked_ids={outcome.task.id} if _may_gain_dependent(outcome) else None,
    )
    # Locking other tasks could deadlock, and this transaction can't be retried without the handler.
    may_deadlock = store.queries.allows_concurrent_writers()
    return bool(finish_tasks(executor, store, change, defers_propagation=may_deadlock))


def record_attempt_start(
    executor: SqlExecutor, store: Store, task: ClaimedTask, attempt_state: AttemptState
) -> bool:
    """Count an attempt before it starts. False if the claim was lost or a cancel was requested."""
    parameters = {
        "claimed_id": task.id,
        "held_claim_token": task.claim_token,
        "new_attempts": task.attempt_number,
        "new_attempt_state": int(attempt_state),
    }
    return executor.execute(_build_attempt_start_update(store), parameters) == 1


def build_history_row(
    outcome: Outcome,
    finished_at: datetime | None,
    worker_name: str | None = None,
    started_at: datetime | None = None,
) -> dict[str, Any]:
    return {
        "task_id": outcome.task.id,
        "claim_token": outcome.task.claim_token,
        "attempt": outcome.task.attempt_number,
        "outcome": outcome.history_label,
        "worker_name": worker_name,
        "started_at": started_at,
        "finished_at": finished_at,
        "error": outcome.error,
        "traceback": outcome.traceback,
    }


def get_next_state(outcome: Outcome) -> TaskState:
    if outcome.status == "pending" and (suspension := outcome.suspension):
        if suspension.waits_for_subtasks:
            return TaskState.READY  # The transition puts it in the dependent group, if any remain.
        return TaskState.SCHEDULED if suspension.deadline else TaskState.BLOCKED
    if outcome.status == "pending":
        return TaskState.SCHEDULED if outcome.delay else TaskState.READY
    return TaskState(outcome.status)


def _may_gain_dependent(outcome: Outcome) -> bool:
    """A follow-up may depend on the task that adds it, which `delete_on_success` must then keep."""
    return outcome.deletes_task and any(row.graph for row in outcome.follow_ups)


def _resume_if_signalled(executor: SqlExecutor, store: Store, outcome: Outcome) -> Outcome:
    """A signal may have arrived after the handler's check, while the task was still running."""
    names = outcome.suspension.signal_names if outcome.suspension else ()
    if any(read_signal(executor, store, outcome.task.id, name) for name in names):
        return replace(outcome, suspension=Suspension(None, waits_for_subtasks=True))
    return outcome


def _classify_outcomes(
    outcomes: Sequence[Outcome], stored_tasks: dict[int, _StoredTask]
) -> tuple[list[Outcome], list[Outcome]]:
    """Return the outcomes to write and those already written, without those of lost claims."""
    new_outcomes, recorded_outcomes = [], []
    for outcome in outcomes:
        stored = stored_tasks.get(outcome.task.id)
        if stored is None and outcome.deletes_task:
            recorded_outcomes.append(outcome)
        elif stored is None or stored.claim_token != outcome.task.claim_token:
            continue
        elif stored.status in ("completed", "cancelled"):
            counts_as = "completed" if stored.status == "completed" else None
            recorded_outcomes.append(replace(outcome, status=stored.status, counts_as=counts_as))
        elif stored.status != "running":
            recorded_outcomes.append(outcome)
        elif stored.cancel_requested and outcome.status == "pending":
            new_outcomes.append(
                replace(outcome, status="cancelled", counts_as=None, attempt_state=None)
            )
        else:
            new_outcomes.append(outcome)
    return new_outcomes, recorded_outcomes


def _build_changes(
    outcomes: Sequence[Outcome],
    stored_tasks: dict[int, _StoredTask],
    now: datetime | None,
    clear_claim_token: bool,
) -> Iterator[StatusChange]:
    """Yield one change for each group of outcomes that one statement can write."""
    groups: dict[tuple[Any, ...], list[tuple[Outcome, dict[str, Any]]]] = defaultdict(list)
    for outcome in outcomes:
        is_linked = bool(stored_tasks[outcome.task.id].is_linked) or _may_gain_dependent(outcome)
        is_deleted = outcome.deletes_task and not is_linked
        columns = {} if is_deleted else _build_outcome_columns(outcome, now, clear_claim_token)
        state, is_suspended = get_next_state(outcome), bool(outcome.suspension)
        key = (
            outcome.task.claim_token,
            state,
            outcome.deletes_task,
            is_linked,
            is_suspended,
            *columns,
        )
        groups[key].append((outcome, columns))
    for (claim_token, state, delete, is_linked, is_suspended, *_), group in groups.items():
        yield StatusChange(
            [outcome.task for outcome, _ in group],
            state,
            "running",
            claim_token,
            per_task_columns=bulk.transpose_rows([columns for _, columns in group]),
            delete=delete,
            skip_update=delete and not is_linked,
            linked_ids={outcome.task.id for outcome, _ in group if is_linked},
            keeps_lock_key=is_suspended,
            follow_ups=[row for outcome, _ in group for row in outcome.follow_ups],
        )


def _build_outcome_columns(
    outcome: Outcome, now: datetime | None, clear_claim_token: bool
) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "attempts": outcome.attempts,
        "attempt_state": outcome.attempt_state and int(outcome.attempt_state),
        "interrupted": outcome.interruption_count,
    }
    if outcome.status == "completed":
        columns |= {"error": None, "result": outcome.result}
    elif outcome.error is not None or (outcome.clears_error and outcome.status == "pending"):
        columns["error"] = outcome.error
    if now and outcome.status == "pending" and outcome.delay is not None:
        columns["scheduled_at"] = now + timedelta(seconds=outcome.delay)
    if outcome.status == "pending" and outcome.attempt_state:
        columns["pending_expires_at"] = None  # It has started, so it must not end as `expired`.
    if outcome.status == "pending" and (suspension := outcome.suspension):
        deadline = None if suspension.waits_for_subtasks else suspension.deadline
        awaited_signal = next(iter(suspension.signal_names), None)
        columns |= {
            "scheduled_at": deadline or now,
            "expires_at": None,
            "awaited_signal": awaited_signal,
        }
        if get_next_state(outcome) is TaskState.BLOCKED:
            columns["pending_group"] = SIGNAL_GROUP
    if outcome.options:
        columns["options"] = outcome.options
    if clear_claim_token:
        columns["claim_token"] = None
    return columns


def _insert_history(
    executor: SqlExecutor,
    store: Store,
    outcomes: Sequence[Outcome],
    stored_tasks: dict[int, _StoredTask],
    now: datetime | None,
) -> None:
    rows = []
    for outcome in outcomes:
        if outcome.history_label:
            stored = stored_tasks[outcome.task.id]
            rows.append(build_history_row(outcome, now, stored.worker_name, stored.started_at))
    if rows:
        bulk.insert_rows(executor, store, store.tables.history, rows)


def _split_into_statements(
    executor: SqlExecutor, store: Store, outcomes: Sequence[Outcome]
) -> list[Sequence[Outcome]]:
    get_texts = attrgetter("result", "error", "traceback")
    return [
        batch
        for chunk in bulk.batch_by_size(outcomes, _get_text_length, store.queries.max_batch_size)
        for batch in split_to_fit(executor, store, chunk, get_texts, "The result or error")
    ]


def _get_text_length(outcome: Outcome) -> int:
    return len(outcome.result or "") + len(outcome.error or "") + len(outcome.traceback or "")


def _lock_tasks(
    executor: SqlExecutor, store: Store, task_ids: Sequence[int]
) -> dict[int, _StoredTask]:
    rows = store.fetch_in_batches(executor, _build_task_lock_query(store), sorted(task_ids))
    return {stored.id: stored for stored in starmap(_StoredTask, rows)}


@cache_statement
def _build_task_lock_query(store: Store) -> Select:
    c = store.tasks.c
    return lock_by_ids(store, *(c[name] for name in _StoredTask.__struct_fields__))


@cache_statement
def _build_attempt_start_update(store: Store) -> sa.Update:
    return update_if_claimed(store).values(
        bulk.bind_new_values(store.tasks, ("attempts", "attempt_state"))
    )
