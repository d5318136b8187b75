"""Random graphs and operations, compared with `GraphModel` after each operation.

To explore, set `GRAPH_SEEDS` to a range, as in `GRAPH_SEEDS=100:600`.
"""

import itertools
import os
import random

import pytest

from taskqueue import Fail, NewTask, current_task
from taskqueue._runtime import get_runtime
from taskqueue._store.workflows import propagation
from tests.integration.workflows.graph_model import GraphModel, ModelTask
from tests.support.raw_sql import fetch_rows

SEEDS = range(*map(int, os.environ.get("GRAPH_SEEDS", "0:2").split(":")))
OPERATION_COUNT = 40
FINAL_STATUSES = ("completed", "failed", "cancelled")

ORPHANS_QUERY = " UNION ALL ".join(
    f"SELECT '{suffix}', {column} FROM tasks_{suffix} WHERE {column} NOT IN (SELECT id FROM tasks)"
    for suffix, column in (
        ("dependencies", "task_id"),
        ("dependencies", "dependency_id"),
        *((suffix, "task_id") for suffix in ("propagations", "steps", "signals", "history")),
    )
)


class Simulation:
    """Applies each operation to both the queue and the model."""

    def __init__(self, queue, engine, seed):
        self.queue, self.engine = queue, engine
        self.model = GraphModel()
        self.random = random.Random(seed)
        self.task_ids = {}
        self._max_subtask_depth = 2 if seed % 3 else 0
        self._names = (f"task_{number}" for number in itertools.count())
        self._definitions = {}

    def apply_random_operation(self):
        weights = {
            self.add_tasks: 3,
            self.run_tasks: 6,
            self.cancel_tasks: 3,
            self.retry_tasks: 5,
            self.delete_tasks: 1,
            self.prune_tasks: 0.5,
            self.send_signal: 0.5,
        }
        [operation] = self.random.choices([*weights], [*weights.values()])
        (operation if self.model.tasks else self.add_tasks)()

    def check_invariants(self):
        propagation.finish_propagations(get_runtime(self.queue).store)
        rows = fetch_rows(self.engine, "SELECT name, id, status FROM tasks")
        self.task_ids = {name: task_id for name, task_id, _ in rows}
        assert {name: status for name, _, status in rows} == self.model.get_statuses()
        assert len(rows) == len(self.model.tasks)
        assert fetch_rows(self.engine, ORPHANS_QUERY) == []

    def add_tasks(self):
        tasks = self._generate_tasks([*self.model.tasks][-8:], depth=0)
        print("add", tasks)
        assert self.queue.add_tasks(self._build_new_tasks(tasks)) == len(tasks)
        self.model.add_tasks(tasks)

    def run_tasks(self):
        limit, run_names = self.random.choice([1, 2, 3, None]), []
        final_statuses = {
            name: "failed" if self.random.random() < 0.25 else "completed"
            for name in self._definitions
        }

        def run_task(name, payload):
            run_names.append(name)
            task = current_task()
            if subtasks := self._definitions[name].subtasks:
                task.run_subtasks("split", self._build_new_tasks(subtasks))
            if payload["variant"] == "step":
                task.run_step("step", int)
            elif payload["variant"] == "transaction":
                assert task.connection is not None
            if final_statuses[name] == "failed":
                raise Fail("expected")
            return name if payload["variant"] == "result" else None

        if self._max_subtask_depth:
            # In a batch, one task's outcome could cancel a subtask that is already claimed.
            for _ in range(limit) if limit else itertools.count():
                run_count = len(run_names)
                self.queue.process_pending_tasks(run_task, limit=1)
                propagation.finish_propagations(get_runtime(self.queue).store)
                if len(run_names) == run_count:
                    break
        else:
            self.queue.process_pending_tasks(run_task, limit=limit)
        print("run", [(name, final_statuses[name]) for name in run_names])
        for name in run_names:
            task = self.model.tasks[name]
            assert self.model.is_ready(task), name
            self.model.run_task(task, final_statuses[name])
        if limit is None:
            assert "pending" not in self.model.get_statuses().values()

    def cancel_tasks(self):
        self._apply_action("cancel", self.model.cancel_tasks, ["pending"])

    def retry_tasks(self):
        self._apply_action("retry", self.model.retry_tasks, FINAL_STATUSES)

    def delete_tasks(self):
        self._apply_action("delete", self.model.delete_tasks, ["pending", *FINAL_STATUSES])

    def prune_tasks(self):
        statuses = self.random.sample(FINAL_STATUSES, self.random.randint(1, 3))
        print("prune", statuses)
        while self.queue.admin.prune(older_than=0, status=statuses):
            pass
        self.model.prune_tasks(statuses)

    def send_signal(self):
        """No handler waits for it, so it only adds a row that must be deleted with its task."""
        self.queue.send_signal(self.task_ids[self.random.choice([*self.model.tasks])], "unused")

    def _apply_action(self, action, apply_to_model, statuses):
        candidates = [task for task in self.model.tasks.values() if task.status in statuses]
        tasks = self.random.sample(candidates, min(len(candidates), self.random.randint(1, 2)))
        print(action, [task.name for task in tasks])
        task_ids = [self.task_ids[task.name] for task in tasks]
        assert getattr(self.queue.admin, action)(task_ids) == apply_to_model(tasks)

    def _generate_tasks(self, stored_names, depth):
        tasks, generator = [], self.random
        for _ in range(generator.randint(1, 4)):
            candidates = stored_names + [task.name for task in tasks]
            names = generator.choices(candidates, k=generator.randint(0, 2)) if candidates else []
            has_subtasks = depth < self._max_subtask_depth and generator.random() < 0.25
            task = ModelTask(
                next(self._names),
                names,
                runs_after_failure=bool(names) and generator.random() < 0.3,
                delete_on_success=generator.random() < 0.3,
                subtasks=self._generate_tasks([], depth + 1) if has_subtasks else [],
            )
            self._definitions[task.name] = task
            tasks.append(task)
        return tasks

    def _build_new_tasks(self, tasks):
        new_tasks = {}
        for task in tasks:
            options = {"delete_on_success": task.delete_on_success}
            if task.dependency_names:
                targets = self.task_ids | new_tasks
                options["depends_on"] = [targets[name] for name in task.dependency_names]
            if task.runs_after_failure:
                options["on_dependency_failure"] = "run"
            variant = random.Random(task.name).choice(["plain", "result", "step", "transaction"])
            new_tasks[task.name] = NewTask(task.name, {"variant": variant}, **options)
        return [*new_tasks.values()]


@pytest.mark.parametrize("seed", SEEDS)
def test_queue_matches_the_model(queue, engine, seed, monkeypatch):
    if seed % 2:  # Small graphs then need stored propagations, as large ones do.
        monkeypatch.setattr(propagation, "_MAX_ROUND_COUNT", 1)
        monkeypatch.setattr(propagation, "_get_batch_size", lambda store: 2)
    simulation = Simulation(queue, engine, seed)
    for _ in range(OPERATION_COUNT):
        simulation.apply_random_operation()
        simulation.check_invariants()
