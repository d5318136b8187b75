"""The interface by which claims apply constraints and finished tasks notify them."""

import pytest

from taskqueue import Fail, NewTask, current_task
from taskqueue._runtime import get_runtime
from taskqueue._store import claim as claim_module
from taskqueue._store import finishing
from taskqueue._store.claim import ClaimRequest, claim_tasks
from taskqueue._store.constraints.registry import CONSTRAINTS
from taskqueue._store.outcomes import record_plain_completions
from taskqueue._store.selection import Selection
from taskqueue._store.snapshot import get_queue_snapshot
from taskqueue._store.transitions import TaskState
from tests.support.queue_helpers import HOUR, execute_sql


class RecordingConstraint:
    def __init__(self):
        self.notifications = []

    def release_tasks(self, executor, store, changes):
        self.notifications += [
            (task.id, change.state, change.delete) for change in changes for task in change.tasks
        ]


@pytest.fixture
def notifications(monkeypatch):
    constraint = RecordingConstraint()
    monkeypatch.setattr(finishing, "CONSTRAINTS", (*CONSTRAINTS, constraint))
    return constraint.notifications


def claim_batch(queue, claim_token, count=10):
    store = get_runtime(queue).store
    request = ClaimRequest(Selection(), 1, "worker", claim_token, count, count)
    return store.write(lambda executor: claim_tasks(executor, store, request))


def test_worker_outcomes_notify_constraints_once(queue, notifications):
    def run_task(name, payload):
        if name == "fails":
            raise Fail("expected")
        if name == "uses_connection":
            assert current_task().connection is not None

    expected = [
        (queue.add_task("plain"), TaskState.COMPLETED, False),
        (queue.add_task("uses_connection"), TaskState.COMPLETED, False),
        (queue.add_task("deleted", delete_on_success=True), TaskState.COMPLETED, True),
        (queue.add_task("fails"), TaskState.FAILED, False),
        (queue.add_task("expired", expires_at=-HOUR), TaskState.EXPIRED, False),
    ]
    queue.process_pending_tasks(run_task)
    # After a slow task, the runner releases the rest of its batch, and claims it again.
    assert sorted(each for each in notifications if each[1] is not TaskState.READY) == expected


def test_manual_and_admin_changes_notify_constraints_once(queue, notifications):
    marked_id, cancelled_id, deleted_id = (queue.add_task("job") for _ in range(3))
    queue.mark_completed(marked_id)
    queue.admin.cancel(cancelled_id)
    queue.admin.delete(deleted_id)
    assert notifications == [
        (marked_id, TaskState.COMPLETED, False),
        (cancelled_id, TaskState.CANCELLED, False),
        (deleted_id, None, True),
    ]


def test_expired_candidate_passes_its_lock_key_position_to_the_next_task(
    queue, engine, notifications, monkeypatch
):
    expired_id = queue.add_task("expired", lock_key="key", expires_at=-HOUR)
    running_id = queue.add_task("running", lock_key="key")
    queue.add_task("blocked", lock_key="key")

    def hide_next_expiry(*arguments, **options):
        """Skip promotion, as if another transaction had locked the expired task."""
        return get_queue_snapshot(*arguments, **options)._replace(next_expiry=None)

    monkeypatch.setattr(claim_module, "get_queue_snapshot", hide_next_expiry)
    assert claim_batch(queue, 6).tasks == []
    assert [task.id for task in claim_batch(queue, 7).tasks] == [running_id]
    assert notifications == [(expired_id, TaskState.EXPIRED, False)]
    assert execute_sql(engine, "SELECT holders FROM tasks_locks") == ['{"7":[1,1]}']
    assert claim_batch(queue, 8).tasks == []


def test_completing_plain_tasks_executes_one_statement(queue):
    queue.add_tasks(NewTask("job") for _ in range(10))
    store, tasks = get_runtime(queue).store, claim_batch(queue, 1).tasks
    executor_calls = []

    class RecordingExecutor:
        def __init__(self, executor):
            self._executor = executor

        def __getattr__(self, name):
            executor_calls.append(name)
            return getattr(self._executor, name)

    def complete_tasks(executor):
        return record_plain_completions(RecordingExecutor(executor), store, tasks)

    assert store.write(complete_tasks) == 10
    assert executor_calls == ["execute"]
