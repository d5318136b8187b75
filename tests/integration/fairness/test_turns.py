from taskqueue import NewTask
from taskqueue._runtime import get_runtime
from taskqueue._store.fairness.key_scan import KeyScan, TaskSource
from taskqueue._store.fairness.turns import Ring, fetch_in_turn_order
from taskqueue._store.tables import READY_GROUP


def test_passing_locked_tasks_locks_few_more_than_it_takes(queue):
    queue.add_tasks(NewTask("a") for _ in range(1000))
    store, locked_ids = get_runtime(queue).store, []
    available_ids = sorted(task.id for task in queue.admin.find(limit=1000))[320:]

    def lock_available_tasks(task_ids):
        rows = [(task_id,) for task_id in task_ids if task_id >= available_ids[0]]
        locked_ids.extend(rows)
        return rows

    def fetch_turns(executor):
        ring = Ring("", KeyScan(executor, store, [TaskSource.from_group(READY_GROUP)]), {}, 10)
        return fetch_in_turn_order([ring], 10, lock_available_tasks)[0]

    assert [turn.task_id for turn in store.read(fetch_turns)] == available_ids[:10]
    assert len(locked_ids) <= 110
