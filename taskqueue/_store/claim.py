"""The claim pipeline: select candidates, apply constraints, mark running."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import MAX_INTERRUPTION_COUNT, ClaimedTask
from taskqueue._store.candidates import (
    Candidates,
    find_contended_task,
    load_large_payloads,
    load_metadata,
    lock_candidates,
)
from taskqueue._store.constraints.base import ClaimContext, ClaimGuard, LimitsByHandler
from taskqueue._store.constraints.registry import CONSTRAINTS
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.index_columns import has_fairness_key
from taskqueue._store.promotion import PromotionResult, promote_and_expire_batch
from taskqueue._store.ready_tasks import compute_sample_size, find_ready_routes, serves_queue_head
from taskqueue._store.routes import RouteHead
from taskqueue._store.selection import Selection
from taskqueue._store.snapshot import QueueSnapshot, get_queue_snapshot, has_ready_task
from taskqueue._store.store import Store
from taskqueue._store.tables import READY_GROUP, SUSPECT_GROUP
from taskqueue._store.transitions import StatusChange, TaskState, transition_tasks
lazy from taskqueue._store.batch_claim import BatchGroup, join_tasks, select_batch_or_tasks
lazy from taskqueue._store.constraints.limit_state import LimitState, read_limit_state
lazy from taskqueue._store.fairness.fair_claim import FairClaim

MAX_BATCH_BYTES = 8 * 1024 * 1024
# For this long after a claim has seen a fairness key, claims omit the read in index order.
_FAIRNESS_EXPECTATION_SECONDS = 10.0

# An alias is evaluated lazily. The annotation of a field would trigger the lazy import.
type _BatchGroupGetter = Callable[[ClaimedTask], BatchGroup | None]


class DeclaredLimits(NamedTuple):
    by_handler: LimitsByHandler
    ignores_rates: bool


@dataclass(frozen=True)
class ClaimRequest:
    selection: Selection
    runner_id: int  # The id of the runner's lease.
    worker_name: str  # The name shown on the claimed tasks.
    claim_token: int
    count: int  # The maximum number of tasks to claim.
    window: int  # The number of candidates to read. Above `count` if many are being blocked.
    # A contended task whose lock has been held for too long.
    ignored_lock_task_id: int | None = None
    # A task that was interrupted more often is moved to the suspect group, and counts as claimed.
    max_interruption_count: int = MAX_INTERRUPTION_COUNT
    limits: DeclaredLimits | None = None
    slot_count: int = 1
    sequence_lengths: Mapping[str, int] = frozendict()  # See `ClaimContext`.
    # With batch handlers, `count` is of calls, and these three apply. See `batch_claim.py`.
    get_batch_group: _BatchGroupGetter | None = None
    max_batch_size: float = math.inf
    is_batch: bool = False


@dataclass
class ClaimResult:
    tasks: list[ClaimedTask] = field(default_factory=list)
    suspects: list[ClaimedTask] = field(default_factory=list)  # Moved to the suspect group.
    has_permits: bool = False  # Whether any of `tasks` may have some.
    payload_bytes: int = 0  # The total bytes of the payloads.
    expired_count: int = 0  # The number of tasks that this claim expired.
    blocked_count: int = 0  # The number of tasks that this claim blocked.
    blocked_names: frozenset[str] = frozenset()  # Their names.
    # Another claim may find tasks at once, even if `tasks` is empty.
    may_have_more_tasks: bool = False
    has_backlog: bool = False  # More tasks wait to be promoted or expired.
    has_locked_tasks: bool = False  # Some are ready, but other transactions have locked them all.
    # Nothing was claimed, as another claim has locked this task, or the cursors with this token.
    contended_task_id: int | None = None
    seconds_until_next_due: float = math.inf
    seconds_until_bucket_check: float = math.inf


@dataclass(slots=True)
class _Batch:
    tasks: list[ClaimedTask]
    suspects: list[ClaimedTask]
    payload_bytes: int
    blocked_groups: dict[int, int]  # The `pending_group` of each blocked task, by task id.


def poll_for_tasks(
    executor: SqlExecutor, store: Store, selection: Selection, limits: DeclaredLimits | None
) -> ClaimResult:
    """Find out by reading alone whether a claim would have work: see `may_have_more_tasks`."""
    snapshot, _, result = _read_state(executor, store, selection, limits, None)
    result.may_have_more_tasks = snapshot.needs_promotion or has_ready_task(
        executor, store, snapshot
    )
    return result


def claim_tasks(executor: SqlExecutor, store: Store, request: ClaimRequest) -> ClaimResult:
    """Mark ready tasks as running under `request.claim_token`. The caller commits."""
    claim_token, started_at = request.claim_token, time.monotonic()
    snapshot, limit_state, result = _read_state(
        executor, store, request.selection, request.limits, request.window
    )
    store.epoch_offset = snapshot.now.timestamp() - time.monotonic()
    selection = snapshot.selection
    promotion = PromotionResult()
    if snapshot.needs_promotion:
        promotion = promote_and_expire_batch(executor, store, snapshot)
    result.expired_count = promotion.expired_count
    result.has_backlog = promotion.has_more

    # 1. Select candidates.
    def select_candidates(request: ClaimRequest, snapshot: QueueSnapshot) -> Candidates:
        return _select_candidates(executor, store, request, snapshot, promotion, limit_state)

    if request.get_batch_group:
        selected, request = select_batch_or_tasks(
            store, select_candidates, request, snapshot, result
        )
    else:
        selected = select_candidates(request, snapshot)
    if selected.contended_task_id:
        result.contended_task_id, result.may_have_more_tasks = selected.contended_task_id, True
        return result
    candidates = selected.tasks
    result.has_locked_tasks = selected.has_ready_tasks and not candidates
    if (unfinished := promotion.unfinished_routes) and selection.task_id is None:
        # The task with the highest priority in such a route may not be ready yet.
        candidates = [*takewhile(lambda task: (task.name, task.type) not in unfinished, candidates)]
    live_tasks, expired_tasks = _split_by_expiry(store, candidates, snapshot.now, started_at)

    # 2. Apply constraints.
    context = ClaimContext(
        live_tasks,
        request.runner_id,
        claim_token,
        snapshot,
        limit_state.limits_by_handler if limit_state else {},
        request.slot_count,
        {} if request.is_batch else request.sequence_lengths,
        request.count if request.is_batch else 0,
    )
    guards = [
        guard
        for constraint in CONSTRAINTS
        if (guard := constraint.begin_claim(executor, store, context)) is not None
    ]
    batch = _choose_batch(live_tasks, guards, request)

    # 3. Mark running, and take the blocked and expired candidates out of the ready group.
    _mark_running(executor, store, batch.tasks, request)
    # A task that was asked for by id may not be due, so it isn't moved.
    if batch.blocked_groups and selection.task_id is None:
        result.blocked_count = _mark_blocked(executor, store, batch.blocked_groups)
        result.blocked_names = frozenset(
            task.name for task in live_tasks if task.id in batch.blocked_groups
        )
    _mark_suspects(executor, store, batch.suspects, request.runner_id)
    if selected.fair_claim:
        removed_ids = [*batch.blocked_groups, *(task.id for task in expired_tasks)]
        selected.fair_claim.advance_cursors([*batch.tasks, *batch.suspects], removed_ids)
    has_unblocked = any([guard.write_changes() for guard in guards])  # noqa: C419
    if expired_tasks:
        change = StatusChange(expired_tasks, TaskState.EXPIRED)
        result.expired_count += finish_tasks(executor, store, change)

    result.tasks = load_large_payloads(executor, store, batch.tasks, batch.payload_bytes)
    if store.claims_read_metadata and result.tasks:
        result.tasks = load_metadata(executor, store, result.tasks)
    if request.is_batch and result.tasks:
        result.tasks = [join_tasks(result.tasks)]
    result.has_permits = bool(guards)
    result.suspects, result.payload_bytes = batch.suspects, batch.payload_bytes
    result.may_have_more_tasks = bool(
        expired_tasks
        or result.blocked_count
        or has_unblocked
        or batch.suspects
        or selected.lost_race
        or result.has_backlog
    )
    return result


def _read_state(
    executor: SqlExecutor,
    store: Store,
    selection: Selection,
    limits: DeclaredLimits | None,
    window: int | None,
) -> tuple[QueueSnapshot, LimitState | None, ClaimResult]:
    """The snapshot's selection omits the names whose limits are exhausted. A poll has no window."""
    limit_state, result = None, ClaimResult()
    if limits:
        limit_state = read_limit_state(
            executor, store, limits.by_handler, ignores_rates=limits.ignores_rates
        )
        excluded_names = selection.excluded_names.union(limit_state.seconds_until_open)
        selection = dataclasses.replace(selection, excluded_names=excluded_names)
        result.seconds_until_next_due = limit_state.seconds_until_change
        result.seconds_until_bucket_check = limit_state.seconds_until_check
    sample_size = compute_sample_size(selection, window) if window else 1
    snapshot = get_queue_snapshot(executor, store, selection, sample_size)
    result.seconds_until_next_due = min(
        result.seconds_until_next_due, snapshot.seconds_until_next_due
    )
    return snapshot, limit_state, result


def _select_candidates(
    executor: SqlExecutor,
    store: Store,
    request: ClaimRequest,
    snapshot: QueueSnapshot,
    promotion: PromotionResult,
    limit_state: LimitState | None,
) -> Candidates:
    """Read in index order, or in the order of turns if that finds a task with a fairness key."""
    if snapshot.is_head_served is None and not snapshot.needs_promotion:
        return Candidates([])
    selection, window, claim_token = snapshot.selection, request.window, request.claim_token
    ignored_id, max_counts = request.ignored_lock_task_id, _compute_max_counts(limit_state, request)
    may_take_turns = selection.reads_ready_group and not selection.only_unresolved
    routes = None
    expects_keys = time.monotonic() - store.fairness_key_seen_at < _FAIRNESS_EXPECTATION_SECONDS
    if not (may_take_turns and expects_keys) or promotion.has_more_expired:
        routes = _choose_routes(executor, store, snapshot, promotion, window, max_counts)
        if task_id := find_contended_task(executor, store, selection, routes, window, ignored_id):
            return Candidates([], contended_task_id=task_id)
        selected = lock_candidates(
            executor, store, selection, routes, window, claim_token, max_counts
        )
        if not (may_take_turns and _detect_fairness_keys(store, selected.tasks)):
            return selected._replace(has_ready_tasks=_saw_ready_tasks(snapshot, routes))
    fair_claim = FairClaim(executor, store, snapshot, claim_token)
    limits = limit_state.limits_by_handler if limit_state else {}
    selected = fair_claim.lock_candidates(routes, window, limits, max_counts, ignored_id)
    _detect_fairness_keys(store, selected.tasks)
    return selected._replace(has_ready_tasks=_saw_ready_tasks(snapshot, routes))


def _saw_ready_tasks(snapshot: QueueSnapshot, routes: list[RouteHead] | None) -> bool:
    return bool(routes) or bool(snapshot.is_head_served and not snapshot.selection.paused_types)


def _detect_fairness_keys(store: Store, tasks: Sequence[ClaimedTask]) -> bool:
    if has_key := has_fairness_key(map(attrgetter("sort_key"), tasks)):
        store.fairness_key_seen_at = time.monotonic()
    return has_key


def _compute_max_counts(limit_state: LimitState | None, request: ClaimRequest) -> dict[str, int]:
    """Return the candidates worth reading, for each name of which that is less than the window."""
    if limit_state is None or not request.selection.reads_ready_group:
        return {}
    extra_count = request.window - request.count
    return {
        name: count + extra_count
        for name, count in limit_state.compute_max_counts(request.sequence_lengths).items()
        if 0 < count < request.count
    }


def _choose_routes(
    executor: SqlExecutor,
    store: Store,
    snapshot: QueueSnapshot,
    promotion: PromotionResult,
    window: int,
    max_counts: Mapping[str, int],
) -> list[RouteHead] | None:
    """Return the routes to read candidates from, or `None` for the head of the ready group."""
    selection = snapshot.selection
    if promotion.has_more_expired and selection.reads_ready_group:
        # The other routes must not wait until all of these tasks have been expired.
        return [
            head
            for head in find_ready_routes(executor, store, selection)
            if head.pending_expires_at is None or head.pending_expires_at > snapshot.now
        ]
    is_sample_current = not (snapshot.needs_promotion or selection.paused_types)
    if not max_counts and (
        snapshot.is_head_served
        if is_sample_current and snapshot.sample_size > 1
        else serves_queue_head(executor, store, selection, window)
    ):
        return None
    return find_ready_routes(executor, store, selection)


def _split_by_expiry(
    store: Store, candidates: list[ClaimedTask], database_now: datetime, monotonic_now: float
) -> tuple[list[ClaimedTask], list[ClaimedTask]]:
    """Return the live candidates, with `expires_by` on the monotonic clock, and the expired."""
    live_tasks, expired_tasks = [], []
    for task in candidates:
        if task.expires_at is None or task.attempt_state:  # Such an attempt has already started.
            live_tasks.append(task)
            continue
        expires_at = store.dialect.decode_time(task.expires_at)
        if (seconds_left := (expires_at - database_now).total_seconds()) > 0:
            live_tasks.append(replace(task, expires_by=monotonic_now + seconds_left))
        else:
            expired_tasks.append(task)
    return live_tasks, expired_tasks


def _choose_batch(
    candidates: list[ClaimedTask], guards: list[ClaimGuard], request: ClaimRequest
) -> _Batch:
    """Take candidates in order, up to the count and byte limits, unless a guard blocks them."""
    tasks, suspects, blocked_groups = [], [], {}
    remaining_capacity, payload_bytes = request.count, 0
    max_interruption_count = request.max_interruption_count
    for task in candidates:
        if not remaining_capacity or payload_bytes >= MAX_BATCH_BYTES:
            break
        if guards and (group_id := _try_block(task, guards)) is not None:
            if group_id != READY_GROUP:
                blocked_groups[task.id] = group_id
            continue
        remaining_capacity -= 1
        if task.interruption_count > max_interruption_count and not task.attempt_state:
            suspects.append(task)
            for guard in guards:
                guard.reserve_permits(task)
            continue
        payload_bytes += task.payload_size
        for guard in guards:
            task = guard.acquire(task)
        tasks.append(task)
    return _Batch(tasks, suspects, payload_bytes, blocked_groups)


def _try_block(task: ClaimedTask, guards: list[ClaimGuard]) -> int | None:
    for guard in guards:
        if (group_id := guard.try_block(task)) is not None:
            return group_id
    return None


def _mark_running(
    executor: SqlExecutor, store: Store, tasks: Sequence[ClaimedTask], request: ClaimRequest
) -> None:
    transition_tasks(
        executor,
        store,
        [task.id for task in tasks],
        TaskState.RUNNING,
        runner_id=request.runner_id,
        claim_token=request.claim_token,
        worker_name=request.worker_name,
    )


def _mark_suspects(
    executor: SqlExecutor, store: Store, tasks: Sequence[ClaimedTask], runner_id: int
) -> None:
    task_ids = [task.id for task in tasks]
    transition_tasks(
        executor,
        store,
        task_ids,
        TaskState.BLOCKED,
        pending_group=SUSPECT_GROUP,
        claim_token=runner_id,
    )


def _mark_blocked(executor: SqlExecutor, store: Store, blocked_groups: dict[int, int]) -> int:
    task_ids, columns = list(blocked_groups), {"pending_group": list(blocked_groups.values())}
    transition_tasks(executor, store, task_ids, TaskState.BLOCKED, per_task_columns=columns)
    return len(task_ids)
