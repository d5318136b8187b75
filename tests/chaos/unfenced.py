"""The application with fencing disabled, in which each task's first run loses its claim."""

import os

import sqlalchemy as sa

from taskqueue import current_task
from taskqueue._store import task_transaction
from taskqueue._worker import stop_requests
from tests.chaos import application
from tests.chaos.application import queue, run_library_worker  # noqa: F401
from tests.support.servers import create_raw_engine

_REQUEUE_TASK = sa.text(
    "UPDATE tasks SET status = 'pending', pending_group = 0, runner_id = NULL, "
    "claim_token = NULL WHERE id = :id"
)
record_completion_in_transaction = task_transaction.record_completion_in_transaction
write_entry = application.write_entry
requeued_ids = set()


def record_without_fencing(executor, store, outcome):
    record_completion_in_transaction(executor, store, outcome)
    return True


def write_entry_after_losing_claim():
    if (task_id := current_task().id) not in requeued_ids:
        requeued_ids.add(task_id)
        engine = create_raw_engine(os.environ["CHAOS_URL"], poolclass=sa.NullPool)
        with engine.begin() as connection:
            connection.execute(_REQUEUE_TASK, {"id": task_id})
    write_entry()


application.write_entry = write_entry_after_losing_claim
task_transaction.record_completion_in_transaction = record_without_fencing
# Otherwise the worker could stop the task before its commit.
stop_requests.read_stop_reasons = lambda store, attempts: {}
