from taskqueue import NewTask, TaskFilter
from taskqueue._model.claimed_task import describe_timeout
from taskqueue.admin import Count, _failures
from tests.integration.admin.support import get_ids, get_time_ago, update_tasks
from tests.support.queue_helpers import HOUR

ERRORS_BY_EXCEPTION = {
    "ValueError": ["ValueError", "ValueError; KeyError: 1", "ValueError: é: 2"],
    "valueerror": ["valueerror: 1"],
    "ValueErrors": ["ValueErrors: 1"],
    "Timed out": [describe_timeout(1), describe_timeout(2)],
    "Interrupted": ["Its process ran out of memory.", "Its worker (a:1) died."],
    "Unknown": [None, ": no name"],
    "100%_é": ["100%_é\nsecond line"],
    "x" * 190: ["x" * 190, "x" * 400],
}


def fail(name, payload):
    raise ValueError("declined")


def test_each_group_equals_the_matches_of_its_filter(queue, monkeypatch):
    errors = [(name, error) for name, errors in ERRORS_BY_EXCEPTION.items() for error in errors]
    queue.add_tasks(NewTask("job", max_retries=0) for _ in errors)
    queue.process_pending_tasks(fail, len(errors))
    task_ids = get_ids(queue.admin.find())
    for index, (task_id, (_, error)) in enumerate(zip(task_ids, errors, strict=True)):
        update_tasks(queue, [task_id], error=error, finished_at=get_time_ago((index + 1) * HOUR))
    other_id = queue.add_task("other", max_retries=0)
    queue.process_pending_tasks(fail)

    groups = queue.admin.get_failures()
    assert {group.exception: group.count for group in groups if group.name == "job"} == {
        name: Count(len(errors)) for name, errors in ERRORS_BY_EXCEPTION.items()
    }
    assert groups[0].count == Count(3)
    for group in groups:
        tasks = queue.admin.find(TaskFilter("failed", name=group.name, exception=group.exception))
        assert (len(tasks), tasks[0].id) == (group.count.value, group.sample_task_id)
        assert group.sample_error == (tasks[0].error or "")[:300]
        assert group.first_failed_at == tasks[-1].finished_at
        assert group.last_failed_at == tasks[0].finished_at
    (recent_group,) = queue.admin.get_failures(since=-HOUR / 2)
    assert recent_group.sample_task_id == other_id

    monkeypatch.setattr(_failures, "MAX_GROUPED_COUNT", 3)
    assert [str(group.count) for group in queue.admin.get_failures()] == ["2+", "1+"]
    assert queue.admin.retry(TaskFilter(name="job", exception="ValueError")) == 3
