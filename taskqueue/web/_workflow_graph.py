"""The nodes of a task's workflow graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from taskqueue._model.task import Status
from taskqueue.admin import Count, RelatedTask

_MAX_NODE_COUNT = 6
_COLLAPSED_TASK_COUNT = 3
_STATUS_ORDER = ("failed", "expired", "cancelled", "running", "pending", "completed")


class NodeGroup(NamedTuple):
    """Tasks that have their own nodes, and counts of the others. `None` is an unknown status."""

    tasks: Sequence[RelatedTask]
    counts: list[tuple[str | None, Count]]


def collapse_nodes(
    tasks: Sequence[RelatedTask], total: Count | int, status_counts: Mapping[Status, int]
) -> NodeGroup:
    """Of a large group, keep nodes for only a few tasks: failed ones, then unfinished ones."""
    total = total if isinstance(total, Count) else Count(total)
    if total.value > _MAX_NODE_COUNT:
        tasks = sorted(tasks, key=lambda task: _STATUS_ORDER.index(task.status))
        tasks = [task for task in tasks[:_COLLAPSED_TASK_COUNT] if task.status != "completed"]
    hidden: Counter[str] = Counter({str(status): n for status, n in status_counts.items()})
    hidden -= Counter(task.status for task in tasks)
    counts: list[tuple[str | None, Count]] = [
        (status, Count(hidden[status], total.capped)) for status in _STATUS_ORDER if hidden[status]
    ]
    if (other_count := total.value - len(tasks) - hidden.total()) > 0:
        counts.append((None, Count(other_count, total.capped)))
    return NodeGroup(tasks, counts)
