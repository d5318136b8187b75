"""New tasks and the dependencies between them, validated and buffered before their transaction."""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from taskqueue._model.dependencies import MAX_NESTING_DEPTH
from taskqueue._model.errors import InvalidTask
from taskqueue._model.task import NewTask, build_bulk_add_error, check_new_task
from taskqueue._model.text import format_value
from taskqueue._store.rows import NewRow, RowBuilder, get_key_hash
from taskqueue._store.spool import Spool


class Dependent(NamedTuple):
    node: int
    edges: range  # Indexes into the graph's `targets`.
    is_cancelled_by_failure: bool


class TaskGraph:
    """A node is a row's index in the spool. Each node comes after its dependencies.

    Rows are in the spool's file. Each edge takes nine bytes of memory, and each node two.
    """

    def __init__(self, builder: RowBuilder, spool: Spool | None = None) -> None:
        self.spool = spool or Spool()
        self.targets = array("q")  # Each is a node, or else the id of a stored task.
        self.is_node = bytearray()
        self.is_linked = bytearray(self.spool.row_count)
        # The nodes that the caller listed. The others are needed only as dependencies.
        self.is_root = bytearray(b"\1" * self.spool.row_count)
        self.idempotent_rows: dict[int, NewRow] = {}  # Those of dependents, by node.
        self._builder = builder
        self._dependents = array("q")  # Four numbers for each: see `iterate_dependents`.

    def add_root(self, task: object) -> int:
        """Add a task that the caller listed, with its dependencies, and return its node."""
        task = check_new_task(task)
        node = self.spool.find_node(task)
        if node is None or self.is_root[node]:
            node = self._add_node(task, 0)
        self.is_root[node] = True
        return node

    def add_roots(self, tasks: Iterable[object], first_index: int = 0) -> array[int]:
        nodes = array("q")
        try:
            for task in tasks:
                nodes.append(self.add_root(task))
        except InvalidTask as error:
            raise build_bulk_add_error(first_index + len(nodes), error) from error
        return nodes

    def iterate_dependents(self, *, reverse: bool = False) -> Iterator[Dependent]:
        offsets = range(0, len(self._dependents), 4)
        for offset in reversed(offsets) if reverse else offsets:
            node, start, stop, is_cancelled = self._dependents[offset : offset + 4]
            yield Dependent(node, range(start, stop), bool(is_cancelled))

    def iterate_stored_ids(self) -> Iterator[int]:
        return (
            target
            for target, is_node in zip(self.targets, self.is_node, strict=True)
            if not is_node
        )

    def _add_node(self, task: NewTask, depth: int) -> int:
        row = self._builder.build_own_row(task)
        targets, is_node = array("q"), bytearray()
        for dependency in task.options.get("depends_on", ()):
            is_node.append(is_new := isinstance(dependency, NewTask))
            targets.append(
                self._add_dependency(dependency, depth + 1) if is_new else _check_id(dependency)
            )
        node = self.spool.append_row(task, row)
        self.is_root.append(False)
        self.is_linked.append(bool(targets))
        if targets:
            is_cancelled = task.options.get("on_dependency_failure") != "run"
            start = len(self.targets)
            self._dependents.extend((node, start, start + len(targets), is_cancelled))
            self.targets += targets
            self.is_node += is_node
            if get_key_hash(row):
                self.idempotent_rows[node] = row
        return node

    def _add_dependency(self, task: NewTask, depth: int) -> int:
        """One `NewTask` object is one task, however many others depend on it."""
        if (node := self.spool.find_node(task)) is None:
            if depth > MAX_NESTING_DEPTH:
                raise InvalidTask(
                    f"NewTasks in depends_on are nested more than {MAX_NESTING_DEPTH} deep. "
                    "For a longer chain, pass its tasks to add_tasks in order."
                )
            node = self._add_node(task, depth)
        self.is_linked[node] = True
        return node


def _check_id(dependency: object) -> int:
    if type(dependency) is not int:
        hint = " Pass its id." if hasattr(dependency, "id") else ""
        if callable(dependency):
            hint = " For a handler, pass its .task(...)."
        raise InvalidTask(
            f"depends_on takes task ids and NewTasks, not {format_value(dependency)}.{hint}"
        )
    if not 0 <= dependency < 2**63:
        raise InvalidTask(f"depends_on names the task {dependency}, which does not exist.")
    return dependency
