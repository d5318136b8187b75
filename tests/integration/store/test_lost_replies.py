"""A commit may succeed even though its reply is lost."""

import contextlib
import itertools
import threading

import pytest
import sqlalchemy as sa

from taskqueue import DatabaseUnavailable, NewTask, current_task
from taskqueue._runtime import get_runtime
from tests.support.queue_helpers import execute_sql, get_ledger_entries, get_task_names, ledger


@pytest.fixture
def queue(make_queue):
    return make_queue(lease=4)  # The reconnect delay is a fraction of the lease.


@pytest.fixture
def lose_reply(queue, monkeypatch):
    """Return a function that makes one later commit of this thread succeed, and then raise."""

    def lose_reply(commit_index):
        """Return a list that gets an entry when the commit with this index loses its reply."""
        dialect, commit_counter, lost_indexes = (
            get_runtime(queue).store.dialect,
            itertools.count(),
            [],
        )
        # On other databases SQLAlchemy commits, and only `finish_commit` follows.
        method_name = "commit" if dialect.has_native_driver else "finish_commit"
        commit, thread = getattr(dialect, method_name), threading.current_thread()

        def commit_and_disconnect(driver):
            commit(driver)
            if threading.current_thread() is thread and next(commit_counter) == commit_index:
                lost_indexes.append(commit_index)
                raise sa.exc.DBAPIError("COMMIT", None, OSError(), connection_invalidated=True)

        monkeypatch.setattr(dialect, method_name, commit_and_disconnect)
        return lost_indexes

    return lose_reply


def test_add_is_not_retried_after_lost_reply(queue, engine, lose_reply):
    queue.add_task("first")
    lose_reply(0)
    with pytest.raises(DatabaseUnavailable):
        queue.add_tasks([NewTask("once")])
    assert get_task_names(engine) == ["first", "once"]


@pytest.mark.parametrize(
    "options", [{}, {"max_retries": 0}, {"delete_on_success": True}], ids="".join
)
def test_task_runs_exactly_once_whichever_reply_is_lost(queue, engine, lose_reply, options):
    ledger.create(engine)
    run_task_ids = []

    def record_run(name, payload):
        run_task_ids.append(task_id := current_task().id)
        if name == "writes":
            current_task().connection.execute(ledger.insert().values(n=task_id))

    for commit_index in range(6):
        task_ids = [queue.add_task(name, **options) for name in ("plain", "writes", "plain")]
        lost_indexes = lose_reply(commit_index)
        for _ in range(2):
            with contextlib.suppress(DatabaseUnavailable):
                queue.process_pending_tasks(record_run, None)
        assert lost_indexes or commit_index > 2
        assert [run_task_ids.count(task_id) for task_id in task_ids] == [1, 1, 1], commit_index
        assert task_ids[1] in get_ledger_entries(engine)
        assert execute_sql(engine, "SELECT id FROM tasks WHERE status <> 'completed'") == [], (
            commit_index
        )
        assert execute_sql(engine, "SELECT id FROM tasks WHERE attempts <> 1") == [], commit_index
