"""Outcomes, log lines and progress that wait to be written in one transaction."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._logging import logger
from taskqueue._model.claimed_task import ClaimedTask, Outcome
from taskqueue._model.errors import DatabaseUnavailable
from taskqueue._store.outcomes import record_outcomes, record_plain_completions
from taskqueue._store.refusals import is_refusal, record_with_fallbacks, write_by_bisection
from taskqueue._store.row_locks import limit_lock_waits, lock_available_tasks
from taskqueue._store.store import Store
from taskqueue._store.task_logs import LogLine, Progress, write_logs_and_progress
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.shared_state import SharedState
lazy from taskqueue._store.constraints.releases import PermitRelease, release_permits

# How long a slot waits for its task's row lock, before it leaves the outcome to later flushes.
_ROW_LOCK_TIMEOUT_SECONDS = 1.0

# An alias is evaluated lazily. The annotation of a field would trigger the lazy import.
type _PermitReleases = Sequence[PermitRelease]


class _Items(NamedTuple):
    successes: Sequence[ClaimedTask] = ()
    outcomes: Sequence[Outcome] = ()
    lines: Sequence[LogLine] = ()
    progress: Sequence[Progress] = ()
    releases: _PermitReleases = ()

    def get_task_ids(self) -> set[int]:
        return {task.id for task in self.successes}.union(
            item.task.id for items in (self.outcomes, self.lines, self.progress) for item in items
        )

    def filter_tasks(self, is_included: Callable[[int], bool]) -> _Items:
        return _Items(
            [task for task in self.successes if is_included(task.id)],
            [outcome for outcome in self.outcomes if is_included(outcome.task.id)],
            [line for line in self.lines if is_included(line.task.id)],
            [update for update in self.progress if is_included(update.task.id)],
            self.releases,
        )


class _WriteResult(NamedTuple):
    stored_outcomes: list[Outcome]
    plain_success_count: int
    locked_ids: set[int]  # Another transaction has locked these tasks, so nothing was written.


class OutcomeBuffer:
    """Any thread may append. An item is removed only once the commit that wrote it has returned."""

    def __init__(self, store: Store, shared_state: SharedState, outage: OutageTracker) -> None:
        self.plain_successes: list[ClaimedTask] = []  # They need only a change of status.
        self.outcomes: list[Outcome] = []
        self.log_lines: list[LogLine] = []
        self.progress: dict[int, Progress] = {}  # By task id.
        self.permit_releases: list[PermitRelease] = []
        self._store = store
        self._runner_fields = shared_state.runner
        self._outage = outage
        self._flush_lock = threading.Lock()
        self._count_lock = threading.Lock()
        self._unwritten_progress: dict[int, Progress] = {}
        self._may_have_committed = False  # The last flush failed, perhaps after its commit.
        self._may_have_locked_rows = False  # The last write failed, or skipped a locked task.
        # Why a claim's log lines or progress were refused, by task id and claim token.
        self._refusal_reasons: dict[tuple[int, int], str] = {}

    def __len__(self) -> int:
        progress_count = len(self.progress) + len(self._unwritten_progress)
        outcome_count = len(self.plain_successes) + len(self.outcomes)
        return outcome_count + progress_count + len(self.log_lines) + len(self.permit_releases)

    def has_released_tasks(self) -> bool:
        """Whether an outcome requeues its task at its old position in the claim order."""
        return any(each.status == "pending" and each.delay is None for each in self.outcomes)

    def flush(self) -> None:
        """Write the buffered items, except those of tasks that another transaction has locked."""
        with self._flush_lock:
            if self:
                self._write_items(lambda executor: None)

    def flush_all(self) -> None:
        """Flush when no task is running. Raises `DatabaseUnavailable` if a task's row is locked."""
        self.flush()
        with self._flush_lock:
            task_ids = sorted(self._copy_items().get_task_ids())
        if task_ids:
            raise DatabaseUnavailable(f"Another transaction has locked the tasks {task_ids[:10]}.")

    def flush_and_execute[T](self, work: Callable[[SqlExecutor], T]) -> T:
        """Write the buffered items and run `work`, with one commit."""
        with self._flush_lock:
            # Releasing some permits and then taking others would lock their buckets out of order.
            if self.permit_releases and self._store.queries.allows_concurrent_writers():
                self._write_items(lambda executor: None)
            return self._write_items(work)

    def write_now(self, outcome: Outcome) -> Outcome | None:
        """Flush, and then call `write_separately`."""
        try:
            self._outage.retry_until_available(self.flush)
            return self.write_separately(outcome)
        except KeyboardInterrupt:
            self._write_later(outcome)  # In the flush at shutdown.
            raise

    def write_separately(self, outcome: Outcome) -> Outcome | None:
        """Write one outcome now, in a transaction that no other outcome waits for.

        Returns it as stored, or `None` if its claim was lost or its row stays locked.
        """
        deadline = time.monotonic() + _ROW_LOCK_TIMEOUT_SECONDS
        write = partial(self._record_each, [outcome])
        while (result := self._outage.retry_until_available(write)).locked_ids:
            if time.monotonic() > deadline:
                self._write_later(outcome)
                return None
            time.sleep(_ROW_LOCK_TIMEOUT_SECONDS / 50)
        self.add_counts(count_outcomes(result.stored_outcomes))
        return next(iter(result.stored_outcomes), None)

    def wait_for_flush(self) -> None:
        with self._flush_lock:
            pass

    def add_counts(self, counts: Mapping[str, int]) -> None:
        """Add to the runner's `Summary`."""
        with self._count_lock:
            for name, count in counts.items():
                setattr(self._runner_fields, name, getattr(self._runner_fields, name) + count)

    def _write_later(self, outcome: Outcome) -> None:
        self.outcomes.append(replace(outcome, hook_runner_id=None))

    def _copy_items(self) -> _Items:
        # In this order, so that a task's log lines are never written after its outcome, and its
        # permits are never released before it.
        releases = self.permit_releases[:]
        successes, outcomes, lines = self.plain_successes[:], self.outcomes[:], self.log_lines[:]
        for task_id in list(self.progress):
            self._unwritten_progress[task_id] = self.progress.pop(task_id)
        return _Items(successes, outcomes, lines, list(self._unwritten_progress.values()), releases)

    def _write_items[T](self, work: Callable[[SqlExecutor], T]) -> T:
        items = self._copy_items()
        is_retry, self._may_have_committed = self._may_have_committed, True

        def write_and_execute(executor: SqlExecutor) -> tuple[_WriteResult, T]:
            skips_locked, self._may_have_locked_rows = self._may_have_locked_rows, True
            if skips_locked or not any(items):
                result = self._execute_writes(executor, items, is_retry, skips_locked)
            else:
                with limit_lock_waits(executor, self._store):
                    result = self._execute_writes(executor, items, is_retry, skips_locked)
            return result, work(executor)

        if not self._has_refused_task(items):
            try:
                result, work_result = self._store.run(write_and_execute, TransactionMode.BACKGROUND)
            except Exception as error:
                if not (is_refusal(error) and any(items)):
                    raise
            else:
                self._remove_items(items, result)
                return work_result
        self._remove_items(items, self._write_each(items))
        return self._store.run(work, TransactionMode.BACKGROUND)

    def _execute_writes(
        self, executor: SqlExecutor, items: _Items, is_retry: bool, skips_locked: bool
    ) -> _WriteResult:
        store, locked_ids = self._store, set[int]()
        if skips_locked and (
            locked_ids := lock_available_tasks(executor, store, items.get_task_ids())
        ):
            items = items.filter_tasks(lambda task_id: task_id not in locked_ids)
        if items.lines or items.progress:
            write_logs_and_progress(executor, store, items.lines, items.progress, is_retry=is_retry)
        stored_outcomes = record_outcomes(executor, store, items.outcomes)
        plain_success_count = record_plain_completions(executor, store, items.successes)
        if items.releases:
            release_permits(executor, store, items.releases)
        return _WriteResult(stored_outcomes, plain_success_count, locked_ids)

    def _write_in_transaction(self, items: _Items) -> _WriteResult:
        write = partial(self._execute_writes, items=items, is_retry=True, skips_locked=True)
        return self._store.run(write, TransactionMode.BACKGROUND)

    def _write_each(self, items: _Items) -> _WriteResult:
        """Write in as many transactions as it takes to isolate the tasks that are refused."""
        locked_ids: set[int] = set()
        log_items = _Items(lines=items.lines, progress=items.progress)

        def write_logs(tasks: Sequence[ClaimedTask]) -> None:
            batch = log_items.filter_tasks({task.id for task in tasks}.__contains__)
            locked_ids.update(self._write_in_transaction(batch).locked_ids)

        tasks = {line.task.id: line.task for line in items.lines}
        tasks |= {update.task.id: update.task for update in items.progress}
        for task, reason in write_by_bisection(list(tasks.values()), write_logs):
            if (task.id, task.claim_token) not in self._refusal_reasons:
                logger.warning(
                    "The log or progress of task %d %r was refused. %s", task.id, task.name, reason
                )
                self._refusal_reasons[task.id, task.claim_token] = reason
        items = items.filter_tasks(lambda task_id: task_id not in locked_ids)
        outcomes = [*items.outcomes, *(task.build_completed_outcome() for task in items.successes)]
        result = self._record_each(outcomes)
        if items.releases:
            self._write_in_transaction(_Items(releases=items.releases))
        return result._replace(locked_ids=result.locked_ids | locked_ids)

    def _record_each(self, outcomes: Sequence[Outcome]) -> _WriteResult:
        locked_ids: set[int] = set()

        def record_batch(batch: Sequence[Outcome]) -> list[Outcome]:
            result = self._write_in_transaction(_Items(outcomes=batch))
            locked_ids.update(result.locked_ids)
            return result.stored_outcomes

        stored_outcomes = record_with_fallbacks(
            [*map(self._fail_if_refused, outcomes)], record_batch
        )
        for task in (outcome.task for outcome in outcomes if outcome.task.id not in locked_ids):
            self._refusal_reasons.pop((task.id, task.claim_token), None)
        return _WriteResult(stored_outcomes, 0, locked_ids)

    def _has_refused_task(self, items: _Items) -> bool:
        return bool(self._refusal_reasons) and any(
            (task.id, task.claim_token) in self._refusal_reasons
            for task in (*items.successes, *(outcome.task for outcome in items.outcomes))
        )

    def _fail_if_refused(self, outcome: Outcome) -> Outcome:
        task = outcome.task
        reason = self._refusal_reasons.get((task.id, task.claim_token))
        if reason and outcome.status == "completed":
            return task.build_refused_outcome(f"Its log or progress could not be stored. {reason}")
        return outcome

    def _remove_items(self, items: _Items, result: _WriteResult) -> None:
        """Remove and count the items that were written. Those of locked tasks stay."""
        locked_ids = result.locked_ids
        kept = items.filter_tasks(locked_ids.__contains__) if locked_ids else _Items()
        self.plain_successes[: len(items.successes)] = kept.successes
        self.outcomes[: len(items.outcomes)] = kept.outcomes
        self.log_lines[: len(items.lines)] = kept.lines
        del self.permit_releases[: len(items.releases)]
        self._unwritten_progress = {update.task.id: update for update in kept.progress}
        # The commit of a locked task's lines may be what holds its lock.
        self._may_have_committed = bool(kept.lines)
        self._may_have_locked_rows = bool(locked_ids)
        counts = count_outcomes(result.stored_outcomes)
        counts["completed"] += result.plain_success_count
        self.add_counts(counts)


def count_outcomes(outcomes: Iterable[Outcome]) -> Counter[str]:
    return Counter(outcome.counts_as for outcome in outcomes if outcome.counts_as)
