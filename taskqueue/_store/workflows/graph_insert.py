"""Inserting a `TaskGraph` in one transaction."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sa

from taskqueue._database.dialects import Select
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidTask
from taskqueue._store import bulk
from taskqueue._store.duplicates import add_with_keys
from taskqueue._store.enqueue import add_one, wake_workers
from taskqueue._store.rows import NewRow, build_insert_columns, get_key_hash, with_columns
from taskqueue._store.store import Store, cache_statement, generate_token
from taskqueue._store.tables import DEPENDENT_GROUP
from taskqueue._store.workflows.edges import Edge, EdgeKind, EdgeState, insert_edges, link_tasks
from taskqueue._store.workflows.graph import TaskGraph
from taskqueue._store.workflows.propagation import propagate_changes
from taskqueue._store.workflows.settling import count_edges

_EDGES_PER_STATEMENT = 5000


class GraphInsert:
    """After `insert_graph`, `task_ids` has each node's id, or 0 if it was not needed."""

    def __init__(self, executor: SqlExecutor, store: Store, graph: TaskGraph) -> None:
        self.task_ids = array("q", bytes(8 * graph.spool.row_count))
        self.added_count = 0
        # The state of each stored task that an edge leads to, unless it is unfinished.
        self._stored_states: dict[int, EdgeState] = {}
        self.merged_ids: set[int] = set()  # Stored tasks that nodes with a key stand for.
        self._executor = executor
        self._store = store
        self._graph = graph
        self._duplicate_nodes: set[int] = set()

    def insert_graph(self) -> GraphInsert:
        # First, so that an unknown id leaves nothing in a transaction of the caller's.
        self._link_stored_tasks(self._graph.iterate_stored_ids())
        is_needed = self._insert_idempotent_dependents()
        is_dependent = bytearray(len(self.task_ids))
        for dependent in self._graph.iterate_dependents():
            is_dependent[dependent.node] = True
        nodes = itertools.count()
        for chunk in self._graph.spool.read_chunks():
            entries = [
                (node, row)
                for row, node in zip(chunk, nodes, strict=False)
                if is_needed[node] and not self.task_ids[node]
            ]
            for has_key, group in itertools.groupby(
                entries, lambda entry: bool(get_key_hash(entry[1]))
            ):
                if has_key:
                    self._insert_keyed_rows([*group])
                else:
                    self._insert_rows([*group], is_dependent)
        self.add_edges(self._iterate_edges(is_needed))
        wake_workers(self._executor, self._store)
        return self

    def add_edges(self, edges: Iterable[Edge]) -> None:
        """Insert unfinished edges, each with its dependency's real state, and count them."""
        executor, store, changed_ids = self._executor, self._store, set[int]()
        for batch in itertools.batched(edges, _EDGES_PER_STATEMENT, strict=False):
            known_edges = [
                edge._replace(state=state)
                if (state := self._stored_states.get(edge.dependency_id))
                else edge
                for edge in batch
            ]
            insert_edges(executor, store, known_edges)
            changed_ids |= count_edges(executor, store, [], known_edges)
        propagate_changes(executor, store, changed_ids)

    def _link_stored_tasks(self, task_ids: Iterable[int]) -> None:
        for batch in self._store.split_into_batches(task_ids):
            states = link_tasks(self._executor, self._store, sorted({*batch}))
            if unknown_ids := {*batch} - states.keys():
                raise InvalidTask(
                    f"depends_on names the task {min(unknown_ids)}, which does not exist."
                )
            self._stored_states |= {task_id: state for task_id, state in states.items() if state}

    def _insert_idempotent_dependents(self) -> bytearray:
        """Insert these first: if one is a duplicate, its dependencies are not needed."""
        graph = self._graph
        if not graph.idempotent_rows:
            return bytearray(b"\1" * len(self.task_ids))
        is_needed = graph.is_root.copy()
        for node, edges, _ in graph.iterate_dependents(reverse=True):
            row = graph.idempotent_rows.get(node)
            if is_needed[node] and row and not self._insert_keyed_rows([(node, row)]):
                self._duplicate_nodes.add(node)
                continue
            for index in edges if is_needed[node] else ():
                if graph.is_node[index]:
                    is_needed[graph.targets[index]] = True
        return is_needed

    def _insert_keyed_rows(self, entries: Sequence[tuple[int, NewRow]]) -> int:
        result = add_with_keys(self._executor, self._store, [row for _, row in entries])
        for node, row in entries:
            self.task_ids[node] = result.task_ids[get_key_hash(row) or ""]
        linked_ids = [self.task_ids[node] for node, _ in entries if self._graph.is_linked[node]]
        self._link_stored_tasks(linked_ids)
        if result.added_count < len(entries):
            self.merged_ids.update(linked_ids)
        self.added_count += result.added_count
        return result.added_count

    def _insert_rows(self, entries: Sequence[tuple[int, NewRow]], is_dependent: bytearray) -> None:
        executor, store, is_linked = self._executor, self._store, self._graph.is_linked
        self.added_count += len(entries)
        # The first row gives a lower bound of the others' ids. `add_edges` blocks it if need be.
        (first_node, first_row), *others = entries
        first_row = with_columns(first_row, is_linked=1) if is_linked[first_node] else first_row
        first_id = self.task_ids[first_node] = add_one(executor, store, first_row)
        if not others:
            return
        nodes, token = [node for node, _ in others], generate_token()
        columns = build_insert_columns(
            [row for _, row in others], store.app, lambda: store.get_now(executor)
        )
        columns["claim_token"] = [token + node for node in nodes]  # Identifies the row.
        columns["is_linked"] = [is_linked[node] or None for node in nodes]
        for name, value in (("pending_group", DEPENDENT_GROUP), ("pending_lock_hash", None)):
            if name in columns:
                pairs = zip(nodes, columns[name], strict=True)
                columns[name] = [value if is_dependent[node] else other for node, other in pairs]
        bulk.insert_many(executor, store, store.tasks, columns)
        bounds = {"first_id": first_id, "first_token": token, "last_token": token + nodes[-1]}
        for task_id, claim_token in executor.fetch_all(_build_inserted_ids_query(store), bounds):
            self.task_ids[claim_token - token] = task_id

    def _iterate_edges(self, is_needed: bytearray) -> Iterator[Edge]:
        graph, task_ids = self._graph, self.task_ids
        for node, edges, is_cancelled in graph.iterate_dependents():
            if is_needed[node] and node not in self._duplicate_nodes:
                kind = EdgeKind.REQUIRED if is_cancelled else EdgeKind.AWAITED
                for ordinal, index in enumerate(edges):
                    target = graph.targets[index]
                    yield Edge(
                        task_ids[node],
                        ordinal,
                        task_ids[target] if graph.is_node[index] else target,
                        kind,
                    )


@cache_statement
def _build_inserted_ids_query(store: Store) -> Select:
    c = store.tasks.c
    query = sa.select(c.id, c.claim_token).where(
        c.id > sa.bindparam("first_id"),
        c.claim_token.between(sa.bindparam("first_token"), sa.bindparam("last_token")),
    )
    return store.queries.add_index_hint(query, store.tasks, None)
