"""Enqueues tasks through each enqueue API, and records the outcome of each call."""

import random
import time
from collections.abc import Callable

import sqlalchemy as sa

from taskqueue import DatabaseUnavailable, NewTask, TaskQueue
from tests.chaos.ledger import INSERT_ENTRY
from tests.chaos.record import EnqueueCall, Record
from tests.chaos.workload import SCENARIOS, TaskFactory
from tests.support.servers import create_raw_engine

MAX_SCENARIOS_PER_CALL = 60
# A producer exceeds its quota at this interval. The quota grows only when a fault is applied, and
# some faults can be applied only to an enqueue call or a handler run.
_MAX_IDLE_SECONDS = 0.5


class Producer:
    def __init__(self, index: int, url: str, record: Record) -> None:
        name = f"producer-{index}"
        self._accepted_count = 0
        self._url = url
        self._record = record
        self._random = random.Random(f"{record.config.seed} {name}")
        self._factory = TaskFactory(name, self._random)
        self._scenarios = [SCENARIOS[name] for name in record.config.scenario_names or SCENARIOS]
        # The first producer starts with one of each scenario, so that a short run covers them all.
        self._required_scenarios = self._scenarios if index == 0 else []

    def has_reached_quota(self, quota: float) -> bool:
        return self._accepted_count >= quota and not self._required_scenarios

    def run(self, get_quota: Callable[[], float | None]) -> None:
        """Enqueue `get_quota()` tasks, then slow down. Return when `get_quota()` is None."""
        engine = create_raw_engine(self._url)
        last_call_at = time.monotonic()
        with TaskQueue(self._url, lease=self._record.config.lease) as queue:
            while (quota := get_quota()) is not None:
                is_call_due = time.monotonic() - last_call_at > _MAX_IDLE_SECONDS
                if is_call_due or not self.has_reached_quota(quota):
                    last_call_at = time.monotonic()
                    if self._enqueue_tasks(queue, engine, quota):
                        continue
                time.sleep(0.05)
        engine.dispose()

    def _enqueue_tasks(self, queue: TaskQueue, engine: sa.Engine, quota: float) -> bool:
        """Make one enqueue call. Return False if its outcome is unknown."""
        method = self._random.choices(("single", "bulk", "commit", "rollback"), (4, 3, 2, 1))[0]
        count = 1 if method == "single" else self._random.randint(1, MAX_SCENARIOS_PER_CALL)
        tasks = self._build_tasks(min(count, max(int(quota) - self._accepted_count, 0) + 1))
        entry = self._factory.generate_key() if method in ("commit", "rollback") else None
        outcome, started_at = (
            "rolled back" if method == "rollback" else "accepted",
            time.monotonic(),
        )
        try:
            if entry:
                with engine.connect() as connection:
                    connection.execute(INSERT_ENTRY, {"entry": entry})
                    queue.add_tasks(tasks, connection=connection)
                    if method == "commit":
                        connection.commit()
            elif len(tasks) == 1:
                [task] = tasks
                times = task.scheduled_at, task.expires_at
                queue.add_task(task.name, task.payload, *times, **task.options)
            else:
                queue.add_tasks(tasks)
        except DatabaseUnavailable, sa.exc.DBAPIError:
            if outcome == "accepted":
                outcome = "unknown"
        keys, unique_keys = self._factory.keys, self._factory.unique_keys
        self._record.enqueue_calls.append(
            EnqueueCall(keys, outcome, entry, unique_keys, started_at, time.monotonic())
        )
        if outcome == "accepted":
            self._accepted_count += len(keys)
            self._required_scenarios = []
        return outcome != "unknown"

    def _build_tasks(self, scenario_count: int) -> list[NewTask]:
        self._factory.begin_call()
        weights = [scenario.weight for scenario in self._scenarios]
        scenarios = self._required_scenarios or self._random.choices(
            self._scenarios, weights, k=scenario_count
        )
        return [task for scenario in scenarios for task in scenario.build_tasks(self._factory)]
