"""A claim's candidates in the order of their turns."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._store.candidates import Candidates, lock_listed_tasks, reserve_candidates
from taskqueue._store.constraints.base import LimitsByHandler
from taskqueue._store.fairness.cursors import lock_cursors, write_cursors
from taskqueue._store.fairness.rings import build_rings
from taskqueue._store.fairness.turns import Turn, fetch_in_turn_order
from taskqueue._store.routes import RouteHead
from taskqueue._store.snapshot import QueueSnapshot
from taskqueue._store.store import Store


class FairClaim:
    """Holds the lock on the selection's cursors, so that no two claims take the same turns."""

    def __init__(
        self, executor: SqlExecutor, store: Store, snapshot: QueueSnapshot, claim_token: int
    ) -> None:
        self._executor = executor
        self._store = store
        self._snapshot = snapshot
        self._claim_token = claim_token
        self._cursors = lock_cursors(executor, store, snapshot.selection)
        self._turns: list[Turn] = []

    def lock_candidates(
        self,
        routes: Sequence[RouteHead] | None,
        window: int,
        limits: LimitsByHandler,
        max_counts: Mapping[str, int],
        ignored_token: int | None,
    ) -> Candidates:
        """With `ignored_token`, go on without the cursors' lock if a stalled claim holds it."""
        executor, store, selection = self._executor, self._store, self._snapshot.selection
        if self._cursors.contended_token not in (None, ignored_token):
            return Candidates([], contended_task_id=self._cursors.contended_token)
        rings = build_rings(
            executor,
            store,
            selection,
            self._cursors,
            window,
            routes=routes,
            limits=limits,
            max_counts=max_counts,
        )
        lock_tasks = partial(lock_listed_tasks, executor, store, selection)
        turns, rows = fetch_in_turn_order(rings, window, lock_tasks)
        candidates = reserve_candidates(executor, store, selection, rows, self._claim_token)
        reserved_ids = {task.id for task in candidates.tasks}
        self._turns = [turn for turn in turns if turn.task_id in reserved_ids]
        return candidates._replace(fair_claim=self)

    def advance_cursors(self, taken: Iterable[ClaimedTask], removed_ids: Iterable[int]) -> None:
        """Move each ring's cursor over the tasks `taken`, up to the first that stays ready."""
        taken_ids = {task.id for task in taken}
        if not taken_ids:
            return
        passed_ids = taken_ids.union(removed_ids)
        for ring_name in {turn.ring_name for turn in self._turns}:
            turns = (turn for turn in self._turns if turn.ring_name == ring_name)
            passed_turns = takewhile(lambda turn: turn.task_id in passed_ids, turns)
            self._cursors.advance_to(turn for turn in passed_turns if turn.task_id in taken_ids)
        write_cursors(
            self._executor, self._store, self._cursors, self._claim_token, self._snapshot.now
        )
