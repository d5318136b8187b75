"""Collects the duration and wait of each run, and writes their totals."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from time import monotonic

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._logging import logger
from taskqueue._model.claimed_task import ClaimedTask, Outcome
from taskqueue._model.errors import DatabaseUnavailable, TaskQueueError
from taskqueue._store.run_statistics import Route, RunTotals, compact_rows, insert_totals
from taskqueue._store.store import Store

WRITE_INTERVAL_SECONDS = 3.0
_WARNING_INTERVAL_SECONDS = 600.0

# By task name, type and result: each run's duration and wait, alternating.
_Samples = defaultdict[tuple[str, str, str], list[float]]
# Commits a transaction, in which it calls its argument.
Commit = Callable[[Callable[[SqlExecutor], None]], object]


class RunRecorder:
    """Any thread may record a run. A database error in a write is logged, and never raised."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._samples: _Samples = defaultdict(list)
        self._previous_samples: _Samples = defaultdict(list)
        self._totals: defaultdict[Route, RunTotals] = defaultdict(RunTotals)
        self._write_lock = threading.Lock()

    def record_run(self, task: ClaimedTask, started_at: float, result: str = "completed") -> None:
        """Record a run that ends now. The wait lacks the clock offset, which is added in bulk."""
        self._samples[task.name, task.type, result].extend(
            (monotonic() - started_at, started_at - task.due_at)
        )

    def record_outcome(self, outcome: Outcome, started_at: float) -> None:
        result = "failed" if outcome.error is not None else outcome.status
        self.record_run(outcome.task, started_at, result)

    def write_lost_runs(self, outcomes: Iterable[Outcome], durations: Mapping[int, float]) -> None:
        """Write the timeouts and crashes of an ended runner. `durations` is by task id."""
        for outcome in outcomes:
            if outcome.error is not None:
                totals = self._totals[outcome.task.name, outcome.task.type]
                totals.run_count += 1
                totals.failed_count += 1
                if outcome.task.id in durations:
                    totals.durations.add_values([durations[outcome.task.id]])
        self.write_totals()

    def write_totals(self) -> float:
        """Write with one statement, if there are runs. Return the seconds until the next write."""
        with self._log_errors():
            self._commit_totals(lambda insert: self._store.run(insert, TransactionMode.RENEWAL))
        return WRITE_INTERVAL_SECONDS

    def write_in_transaction(self, commit: Commit) -> None:
        """Call `commit` with the insert, and again without it if the database rejects that."""
        try:
            if self._commit_totals(commit):
                return
        except DatabaseUnavailable:
            raise
        except TaskQueueError as error:
            self._log_error(error)
        commit(lambda executor: None)

    def _commit_totals(self, commit: Commit) -> bool:
        """Return whether there were runs. After an error, they are kept for the next write."""
        needs_compaction = False

        def insert_row(executor: SqlExecutor) -> None:
            nonlocal needs_compaction
            needs_compaction = insert_totals(executor, self._store, self._totals.items())

        with self._write_lock:
            self._aggregate_samples()
            if not self._totals:
                return False
            commit(insert_row)
            self._totals.clear()
        if needs_compaction:
            with self._log_errors():
                compact_rows(self._store)
        return True

    def _aggregate_samples(self) -> None:
        # A slot may still append to the replaced lists, so the next call reads them once more.
        sample_sets = self._previous_samples, self._samples
        self._previous_samples, self._samples = self._samples, defaultdict(list)
        for samples in sample_sets:
            for (name, task_type, result), values in samples.copy().items():
                if not (length := len(values)):
                    continue
                totals, run_count = self._totals[name, task_type], length // 2
                totals.run_count += run_count
                totals.completed_count += run_count * (result == "completed")
                totals.failed_count += run_count * (result == "failed")
                totals.durations.add_values(values[0:length:2])
                totals.waits.add_values(values[1:length:2], self._store.epoch_offset)
                del values[:length]

    @contextlib.contextmanager
    def _log_errors(self) -> Iterator[None]:
        try:
            yield
        except DatabaseUnavailable:
            pass  # The runner reports outages.
        except TaskQueueError as error:
            self._log_error(error)

    def _log_error(self, error: TaskQueueError) -> None:
        if self._store.try_acquire_throttle(_WARNING_INTERVAL_SECONDS, "statistics warning"):
            logger.warning("Statistics could not be written. Tasks are not affected. %s", error)
