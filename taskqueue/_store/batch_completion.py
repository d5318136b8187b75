"""Completing the tasks of a batch inside its handler's transaction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._store import bulk
from taskqueue._store.caller_completion import CallerCompletion
from taskqueue._store.finishing import finish_tasks
from taskqueue._store.rows import NewRow
from taskqueue._store.statement_size import split_to_fit
from taskqueue._store.store import Store, cache_statement
from taskqueue._store.transitions import StatusChange, TaskState


class BatchCompletion(NamedTuple):
    tasks: Sequence[ClaimedTask]
    results: Mapping[int, str]  # As JSON, by task id.
    follow_ups: Sequence[NewRow]
    deletes_tasks: bool

    def record_completion(self, executor: SqlExecutor, store: Store) -> bool:
        """Returns False if any task was cancelled or lost its claim. Then roll back."""
        may_gain_dependent = self.deletes_tasks and any(row.graph for row in self.follow_ups)
        change = StatusChange(
            self.tasks,
            TaskState.COMPLETED,
            "running",
            self.tasks[0].claim_token,
            unless_cancel_requested=True,
            counts_attempt=True,
            columns={"error": None},
            delete=self.deletes_tasks,
            follow_ups=self.follow_ups,
            linked_ids={task.id for task in self.tasks} if may_gain_dependent else None,
        )
        # As for one task, a deadlock with other tasks' rows could not be retried.
        may_deadlock = store.queries.allows_concurrent_writers()
        if finish_tasks(executor, store, change, defers_propagation=may_deadlock) < len(self.tasks):
            return False
        # A statement of their own, since one with a value for each row has no usable row count.
        rows = [*self.results.items()]
        for chunk in bulk.batch_by_size(
            rows, lambda row: len(row[1]), store.queries.max_batch_size
        ):
            for batch in split_to_fit(executor, store, chunk, lambda row: row[1:], "The result"):
                columns = dict(zip(("id", "result"), zip(*batch, strict=True), strict=True))
                bulk.send_update(executor, store, _build_results_update(store), {}, columns)
        return True


class CallerBatchCompletion(CallerCompletion):
    """The transaction is atomic, so the first task's status shows whether it has committed."""

    def __init__(self, store: Store, completion: BatchCompletion, connection: object) -> None:
        first_task = completion.tasks[0]
        outcome = first_task.build_completed_outcome(deletes_task=completion.deletes_tasks)
        super().__init__(store, outcome, connection)
        self.was_refused = False
        self._completion = completion

    def _record_completion(self, executor: SqlExecutor) -> bool:
        self.was_refused = not self._completion.record_completion(executor, self._store)
        return not self.was_refused


@cache_statement
def _build_results_update(store: Store) -> sa.Update:
    return bulk.build_update(store, store.tasks, (), ("id", "result"))
