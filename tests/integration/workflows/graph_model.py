"""A reference implementation of dependencies and subtasks. It has no counters and no SQL."""

from dataclasses import dataclass, field
from typing import Literal

FAILURE_STATUSES = ("failed", "cancelled", "expired")


@dataclass
class ModelTask:
    name: str
    dependency_names: list[str] = field(default_factory=list)
    runs_after_failure: bool = False
    delete_on_success: bool = False
    subtasks: list[ModelTask] = field(default_factory=list)
    status: str = "pending"
    cancelled_by: Literal["dependency", "parent"] | None = None
    has_deleted_dependency: bool = False
    has_added_subtasks: bool = False


class GraphModel:
    """Names are unique. `tasks` lists each task after its dependencies and its parent."""

    def __init__(self):
        self.tasks: dict[str, ModelTask] = {}

    def get_statuses(self):
        return {name: task.status for name, task in self.tasks.items()}

    def is_ready(self, task):
        awaited_tasks = self._get_dependencies(task) + self._get_subtasks(task)
        return task.status == "pending" and all(each.status != "pending" for each in awaited_tasks)

    def add_tasks(self, tasks):
        self.tasks |= {task.name: task for task in tasks}
        self._settle_tasks()

    def run_task(self, task, final_status):
        if task.subtasks and not task.has_added_subtasks:
            task.has_added_subtasks = True
            self.add_tasks(task.subtasks)
        else:
            task.status = final_status
            self._settle_tasks()

    def cancel_tasks(self, tasks):
        pending_tasks = [task for task in tasks if task.status == "pending"]
        for task in pending_tasks:
            task.status = "cancelled"
        for task in pending_tasks:
            self._cancel_subtasks(task)
        self._settle_tasks()
        return len(pending_tasks)

    def retry_tasks(self, tasks):
        """A task with a failed dependency is retried once this call has retried that one."""
        retried_count = 0
        while retried_tasks := [
            task for task in tasks if task.status != "pending" and not self._is_unrunnable(task)
        ]:
            tasks = [task for task in tasks if self._is_unrunnable(task)]
            for task in retried_tasks:
                self._restore_task(task)
            self._settle_tasks()
            retried_count += len(retried_tasks)
        return retried_count

    def delete_tasks(self, tasks):
        self._remove_tasks(tasks)
        self._settle_tasks()
        return len(tasks)

    def prune_tasks(self, statuses):
        while tasks := self._find_unneeded_tasks(lambda task: task.status in statuses):
            self.delete_tasks(tasks)

    def _get_dependencies(self, task):
        return [self.tasks[name] for name in task.dependency_names if name in self.tasks]

    def _get_subtasks(self, task):
        return [subtask for subtask in task.subtasks if subtask.name in self.tasks]

    def _is_unrunnable(self, task):
        return not task.runs_after_failure and (
            task.has_deleted_dependency
            or any(each.status in FAILURE_STATUSES for each in self._get_dependencies(task))
        )

    def _find_unneeded_tasks(self, predicate):
        needed_names = {
            each.name
            for task in self.tasks.values()
            if task.status != "completed"
            for each in self._get_dependencies(task) + self._get_subtasks(task)
        }
        return [
            task
            for name, task in self.tasks.items()
            if name not in needed_names and predicate(task)
        ]

    def _remove_tasks(self, tasks):
        for task in tasks:
            del self.tasks[task.name]
            self._cancel_subtasks(task)
            for other in self.tasks.values():
                if task.name in other.dependency_names and other.status != "completed":
                    other.has_deleted_dependency = True

    def _cancel_subtasks(self, parent):
        for task in self._get_subtasks(parent):
            was_pending = task.status == "pending"
            if was_pending or task.cancelled_by:
                task.status, task.cancelled_by = "cancelled", "parent"
            if was_pending:
                self._cancel_subtasks(task)

    def _restore_task(self, task):
        task.status, task.cancelled_by = "pending", None
        for subtask in self._get_subtasks(task):
            if subtask.cancelled_by != "parent":
                continue
            if self._is_unrunnable(subtask):
                subtask.cancelled_by = "dependency"
            else:
                self._restore_task(subtask)

    def _settle_tasks(self):
        for task in self.tasks.values():
            is_unrunnable = self._is_unrunnable(task)
            if task.status == "pending" and is_unrunnable:
                task.status, task.cancelled_by = "cancelled", "dependency"
                self._cancel_subtasks(task)
            elif task.cancelled_by == "dependency" and not is_unrunnable:
                self._restore_task(task)
        if tasks := self._find_unneeded_tasks(
            lambda task: task.status == "completed" and task.delete_on_success
        ):
            self.delete_tasks(tasks)
