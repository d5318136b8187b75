"""Claiming the tasks for one call of a batch handler.

A claim takes either ordinary tasks or one batch, so a batch is identified by its claim token. The
runner gets the batch as its first task, with the others in `followers`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import msgspec

from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._store.candidates import Candidates
from taskqueue._store.claim import MAX_BATCH_BYTES, ClaimRequest, ClaimResult
from taskqueue._store.selection import Selection
from taskqueue._store.snapshot import QueueSnapshot
from taskqueue._store.store import Store

_EXPIRY_MARGIN_SECONDS = 1.0  # The time that a claim may need after `max_wait` has ended.


class BatchGroup(NamedTuple):
    """Tasks can share a call if their groups are equal."""

    name: str
    max_size: int
    max_wait: float
    timeout: float
    deletes_tasks: bool


SelectCandidates = Callable[[ClaimRequest, QueueSnapshot], Candidates]


def select_batch_or_tasks(
    store: Store,
    select_candidates: SelectCandidates,
    request: ClaimRequest,
    snapshot: QueueSnapshot,
    result: ClaimResult,
) -> tuple[Candidates, ClaimRequest]:
    """Return the batch that the first candidate starts, or else the candidates before any batch.

    The returned request replaces `request` for the rest of the claim.
    """
    get_group = request.get_batch_group
    assert get_group
    while True:
        selected = select_candidates(request, snapshot)
        if not (selected.tasks and (group := get_group(first_task := selected.tasks[0]))):
            tasks = [*takewhile(lambda task: not get_group(task), selected.tasks)]
            return selected._replace(tasks=tasks), request
        size = int(min(group.max_size, request.max_batch_size))
        batch_request = replace(
            request,
            count=size,
            window=max(size, request.window),
            sequence_lengths={group.name: size},  # One permit serves this many candidates.
            is_batch=True,
        )
        selection = snapshot.selection
        only_name = replace(selection, names=(group.name,))
        batch = select_candidates(batch_request, _replace_selection(snapshot, only_name))
        is_full = len(batch.tasks) >= size or _count_bytes(batch.tasks) >= MAX_BATCH_BYTES
        wait_seconds = 0.0
        if group.max_wait and not (batch.contended_task_id or is_full):
            wait_end = _compute_wait_end(store, [first_task, *batch.tasks], group.max_wait)
            wait_seconds = wait_end - snapshot.now.timestamp()
        if wait_seconds <= 0:
            tasks = [task for task in batch.tasks if get_group(task) == group]
            return batch._replace(tasks=tasks or [first_task]), batch_request
        result.seconds_until_next_due = min(result.seconds_until_next_due, wait_seconds)
        other_names = replace(selection, excluded_names=selection.excluded_names | {group.name})
        snapshot = _replace_selection(snapshot, other_names)


def join_tasks(tasks: Sequence[ClaimedTask]) -> ClaimedTask:
    """Return the first task, with the others as its followers, and with all of their permits."""
    permits = tuple(permit for task in tasks for permit in task.permits)
    return msgspec.structs.replace(tasks[0], followers=tuple(tasks[1:]), permits=permits)


def _compute_wait_end(store: Store, tasks: Sequence[ClaimedTask], max_wait: float) -> float:
    """Return 0 if a task would expire while waiting. The first task need not be the oldest."""
    wait_end = min(task.due_at for task in tasks) + max_wait
    expiry_times = (store.dialect.decode_time(task.expires_at) for task in tasks if task.expires_at)
    would_expire = any(
        expires_at.timestamp() < wait_end + _EXPIRY_MARGIN_SECONDS for expires_at in expiry_times
    )
    return 0 if would_expire else wait_end


def _count_bytes(tasks: Sequence[ClaimedTask]) -> int:
    return sum(task.payload_size for task in tasks)


def _replace_selection(snapshot: QueueSnapshot, selection: Selection) -> QueueSnapshot:
    return snapshot._replace(selection=selection, is_head_served=False)
