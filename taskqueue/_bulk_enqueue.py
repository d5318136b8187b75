"""Adding any number of tasks in one transaction, in constant memory."""

from collections.abc import Iterable
from itertools import chain

from taskqueue._database.dialects import TransactionMode
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.task import NewTask
from taskqueue._store import enqueue
from taskqueue._store.rows import RowBuilder
from taskqueue._store.spool import Spool
from taskqueue._store.store import Store
lazy from taskqueue._store.workflows.graph import TaskGraph
lazy from taskqueue._store.workflows.graph_insert import GraphInsert


def enqueue_tasks(
    store: Store, row_builder: RowBuilder, tasks: Iterable[NewTask], connection: object
) -> int:
    """Insert `tasks`, and return the number of new rows. Validation precedes the transaction."""
    with Spool() as spool:
        remaining_tasks, graph = iter(tasks), None
        if first_dependent := spool.write_tasks(remaining_tasks, row_builder):
            graph = TaskGraph(row_builder, spool)
            graph.add_roots(chain([first_dependent], remaining_tasks), spool.row_count)

        def insert_chunks(executor: SqlExecutor) -> int:
            if graph:
                return GraphInsert(executor, store, graph).insert_graph().added_count
            return sum(enqueue.add_many(executor, store, rows) for rows in spool.read_chunks())

        return store.run(insert_chunks, TransactionMode.WRITE, connection) if spool.row_count else 0
