"""The set of child processes: starting them, sharing the run limit, and noticing their exits."""

import math
import operator
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from taskqueue._logging import logger
from taskqueue._model.claimed_task import MAX_INTERRUPTION_COUNT
from taskqueue._model.errors import WorkerError
from taskqueue._model.task import Summary, add_summaries
from taskqueue._store.store import Store
from taskqueue._worker.config import RunnerConfig, SupervisorConfig
from taskqueue._worker.shared_state import ChildState
from taskqueue._worker.supervisor.child_handle import ChildHandle
from taskqueue._worker.supervisor.slot_allocation import (
    MAX_CHILDREN_PER_SPLIT,
    allocate_slots,
    split_suspects,
)

# How many children in a row may fail before their first task. One that exits by itself while it
# imports the module gets no retry.
_MAX_STARTUP_FAILURES = 3


class _Membership(NamedTuple):
    """Replaced as a whole, so that no reader counts a child twice or misses it."""

    children: tuple[ChildHandle, ...]
    exited_summary: Summary
    # The exited children's `suspect_counts`, less all that isolated children were started for.
    suspect_balance: tuple[int, ...] = (0,) * MAX_INTERRUPTION_COUNT


class ChildPool:
    """The supervisor's main thread changes it. Any thread may read it."""

    def __init__(self, store: Store, config: RunnerConfig, supervisor: SupervisorConfig) -> None:
        # Children whose tasks still need outcomes. The reconciler removes them.
        self.exited_children: deque[ChildHandle] = deque()
        self._store = store
        self._config = config
        self._supervisor = supervisor
        self._membership = _Membership((), Summary())
        self._slot_count = supervisor.processes * config.concurrency
        self._startup_failure_count = 0

    @property
    def children(self) -> tuple[ChildHandle, ...]:
        return self._membership.children

    @property
    def missing_child_count(self) -> int:
        claiming_count = sum(child.is_claiming and not child.is_isolated for child in self.children)
        return max(self._supervisor.processes - claiming_count, 0)

    @property
    def has_unassigned_suspects(self) -> bool:
        return any(self._count_unassigned_suspects()) and self._get_unassigned_run_count() > 0

    @property
    def has_reached_limit(self) -> bool:
        return not self.children and self._get_unassigned_run_count() <= 0

    def get_summary(self) -> Summary:
        children, exited_summary, _ = self._membership
        return add_summaries([exited_summary, *(child.state.get_summary() for child in children)])

    def add_missing_children(self) -> bool:
        """Create handles for ordinary children. Returns whether there were any."""
        return self._add_children([self._config] * self.missing_child_count)

    def add_isolated_children(self) -> bool:
        """Create handles for the suspects that were reported. Returns whether there were any."""
        first_time_count, repeat_count = counts = self._count_unassigned_suspects()
        if not any(counts):
            return False
        free_count = self._slot_count - sum(
            child.config.concurrency
            for child in self.children
            if child.is_isolated and child.is_claiming
        )
        sizes = [1] * min(repeat_count, free_count, MAX_CHILDREN_PER_SPLIT)
        sizes += split_suspects(first_time_count, free_count - len(sizes), self._config.concurrency)
        if not self._add_children(
            [self._config.build_isolated_config(size, None) for size in sizes]
        ):
            return False
        balance = tuple(map(operator.sub, self._membership.suspect_balance, counts, strict=True))
        self._membership = self._membership._replace(suspect_balance=balance)
        return True

    def share_slots(self) -> None:
        """Keep the tasks of all children within `processes` times `concurrency`."""
        uses = [child.get_slot_use() for child in self.children]
        for child, count in zip(self.children, allocate_slots(self._slot_count, uses), strict=True):
            child.set_slot_count(count)

    def reap_child(self, child: ChildHandle) -> None:
        child.close()
        children, exited_summary, suspect_balance = self._membership
        unfinished_runs = Summary(processed=len(child.attempts))
        self.exited_children.append(child)  # First, so that its lease is renewed throughout.
        self._membership = _Membership(
            tuple(other for other in children if other is not child),
            add_summaries([exited_summary, child.state.get_summary(), unfinished_runs]),
            tuple(
                map(operator.add, suspect_balance, child.state.runner.suspect_counts, strict=True)
            ),
        )

    def check_crash(self, child: ChildHandle) -> WorkerError | None:
        """Return the error that ends the worker, if a replacement would crash in the same way."""
        assert child.process
        child_state = child.state.runner.child_state
        is_loading = child_state == ChildState.LOADING
        has_failed_early = is_loading or (
            child_state == ChildState.FAILED and not child.state.started_count
        )
        self._startup_failure_count = self._startup_failure_count + 1 if has_failed_early else 0
        was_signalled = (child.process.exit_code or 0) < 0
        description = f"Worker process {child.process.pid} {child.exit_description}"
        if is_loading:
            description += " while it loaded the module"
        elif child_state == ChildState.FAILED:
            description += " after an unhandled exception"
        if self._startup_failure_count >= _MAX_STARTUP_FAILURES or (
            is_loading and not was_signalled
        ):
            return WorkerError(f"{description}.")
        logger.warning("%s.", description)
        return None

    def _add_children(self, configs: list[RunnerConfig]) -> bool:
        """Give each a share of the run limit, for as long as that lasts."""
        previous_count = len(self.children)
        for index, config in enumerate(configs):
            if (run_count := self._get_unassigned_run_count()) <= 0:
                break
            share = min(run_count / (len(configs) - index), self._supervisor.max_tasks or math.inf)
            limit = None if share == math.inf else math.ceil(share)
            child = ChildHandle(self._store, replace(config, limit=limit), self._supervisor)
            self._membership = self._membership._replace(children=(*self.children, child))
        return len(self.children) > previous_count

    def _count_unassigned_suspects(self) -> list[int]:
        children, _, suspect_balance = self._membership
        child_counts = (child.state.runner.suspect_counts for child in children)
        return list(map(sum, zip(suspect_balance, *child_counts, strict=True)))

    def _get_unassigned_run_count(self) -> float:
        if self._config.limit is None:
            return math.inf
        children, exited_summary, _ = self._membership
        assigned_count = sum(
            (child.config.limit or 0) - child.state.suspect_count for child in children
        )
        return self._config.limit - exited_summary.processed - assigned_count
