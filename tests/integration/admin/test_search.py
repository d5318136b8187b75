import random
from datetime import UTC, datetime, timedelta

import pytest

from scripts.benchmarks.finished_tasks import insert_finished_tasks
from taskqueue import InvalidSetting, NewTask, TaskFilter
from taskqueue.admin import _search
from tests.integration.admin.support import add_finished_task, get_ids, get_time_ago, update_tasks
from tests.support.queue_helpers import HOUR, execute_sql


def test_search_results_match_reference_implementation(queue, url, make_queue, monkeypatch):
    insert_finished_tasks(url, 130)
    make_queue(app="other").add_tasks(NewTask("send_email") for _ in range(20))
    queue.add_tasks(NewTask("send_email", None, n % 2 * HOUR, type="email") for n in range(20))
    admin = queue.admin
    # A cluster of three gives each node every third id.
    all_tasks = [task for n in range(600, 0, -1) if (task := queue.get_task(n))]
    assert len(all_tasks) == 150
    median_time = all_tasks[80].finished_at
    monkeypatch.setattr(_search, "_INITIAL_ID_SPAN", 7)
    monkeypatch.setattr(_search, "_INITIAL_TEXT_BATCH_SIZE", 5)

    def get_filter_time(task):
        return task.finished_at or task.created_at

    criteria = [
        ("status", "failed", lambda task: task.status == "failed"),
        ("status", ["pending", "completed"], lambda task: task.status in ("pending", "completed")),
        ("type", "email", lambda task: task.type == "email"),
        ("name", "send_webhook", lambda task: task.name == "send_webhook"),
        ("schedule", "nightly", lambda task: task.schedule == "nightly"),
        ("text", "USER1", lambda task: "user1" in str(task.payload)),
        ("since", median_time, lambda task: get_filter_time(task) >= median_time),
        ("until", median_time, lambda task: get_filter_time(task) < median_time),
    ]
    generator = random.Random(5)
    pairs = [generator.sample(criteria[1:], 2) for _ in range(8)]
    for n, selected_criteria in enumerate([[], *([criterion] for criterion in criteria), *pairs]):
        monkeypatch.setattr(_search, "_MAX_INDEX_ENTRIES", 1000 if n % 2 else 10)
        task_filter = TaskFilter(**{field: value for field, value, _ in selected_criteria})
        expected = [
            task
            for task in all_tasks
            if all(predicate(task) for *_, predicate in selected_criteria)
        ]
        assert admin.find(task_filter, limit=1000) == expected
        older = [task for task in expected if task.id < all_tasks[60].id]
        assert admin.find(task_filter, limit=3, before_id=all_tasks[60].id) == older[:3]
        assert sum(admin.counts(task_filter).values()) == len(expected)
        page = admin.search(task_filter, 40, max_time=0)
        paged_tasks = page.tasks
        while page.before_id:
            page = admin.search(task_filter, 40, page.before_id, max_time=0)
            paged_tasks += page.tasks
        assert paged_tasks == expected


def test_empty_queue_has_no_matches(queue):
    assert queue.admin.find() == []
    assert queue.admin.search().before_id is None
    assert queue.admin.counts() == dict.fromkeys(
        ("pending", "running", "completed", "failed", "expired", "cancelled"), 0
    )


def test_text_matches_literally_and_labels_match_exactly(queue):
    texts = ["100%", "a_b", 'say "hi"', "back\\slash", "x/y", "'; DROP TABLE tasks; --", "Élan 🎉"]
    task_ids = {text: queue.add_task("job", {"note": text}) for text in texts}
    queue.add_task("job", {"note": "1000 axb"})
    for text, task_id in task_ids.items():
        assert get_ids(queue.admin.find(TaskFilter(text=text))) == [task_id]
    labels = {label: queue.add_task(label, type=label) for label in ("É", "é", "e", "e ")}
    for label, task_id in labels.items():
        assert get_ids(queue.admin.find(TaskFilter(type=label, name=label))) == [task_id]
    assert labels["É"] in get_ids(queue.admin.find(TaskFilter(text="É")))


def test_text_is_found_in_errors_and_keys(queue):
    failed = add_finished_task(queue, "failed")
    keyed = queue.add_task("job", unique_key="order-7", lock_key="shop-9")
    for text, task_id in (("NO GOOD", failed), ("order-7", keyed), ("shop-9", keyed)):
        assert get_ids(queue.admin.find(TaskFilter(text=text))) == [task_id]


def test_time_bounds_use_finish_time_or_creation_time(queue):
    old_and_just_failed, old_completed = (
        add_finished_task(queue, "failed"),
        add_finished_task(queue, "completed"),
    )
    old, new = queue.add_task("old"), queue.add_task("new")
    update_tasks(
        queue, [old_and_just_failed, old_completed, old], created_at=get_time_ago(5 * HOUR)
    )
    update_tasks(queue, [old_completed], finished_at=get_time_ago(4 * HOUR))
    assert get_ids(queue.admin.find(TaskFilter(since=-HOUR))) == [new, old_and_just_failed]
    assert get_ids(queue.admin.find(TaskFilter(until=-HOUR))) == [old, old_completed]


def test_search_returns_cursor_after_timeout(queue):
    needle = queue.add_task("job", {"note": "needle"})
    queue.add_tasks(NewTask("job") for _ in range(300))
    task_filter = TaskFilter(text="needle")
    page = queue.admin.search(task_filter, max_time=0)
    assert (page.tasks, page.stopped_early) == ([], True)
    next_page = queue.admin.search(task_filter, before_id=page.before_id, max_time=0)
    assert (get_ids(next_page.tasks), next_page.before_id, next_page.stopped_early) == (
        [needle],
        None,
        False,
    )


def test_rare_status_is_found_through_its_index(queue, engine, monkeypatch):
    failed = add_finished_task(queue, "failed")
    execute_sql(engine, "INSERT INTO tasks (id, name) VALUES (1000000000000, 'far')")
    calls = []
    find_in_id_range = _search.TaskIdScanner._find_in_id_range
    monkeypatch.setattr(
        _search.TaskIdScanner,
        "_find_in_id_range",
        lambda *arguments: calls.append(arguments) or find_in_id_range(*arguments),
    )
    assert get_ids(queue.admin.search(TaskFilter("failed"), max_time=30).tasks) == [failed]
    assert len(calls) == 1
    assert get_ids(queue.admin.search(max_time=30).tasks) == [10**12, failed]


def test_task_with_corrupt_payload_is_found(queue, engine):
    execute_sql(engine, "INSERT INTO tasks (name, payload) VALUES ('damaged', '{oops')")
    assert [task.name for task in queue.admin.find(TaskFilter(text="oops"))] == ["damaged"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"status": "done"}, "'done' is not a status. Use one of: pending,"),
        ({"status": []}, "is not a status"),
        ({"status": ["failed", None]}, "None is not a status"),
        ({"type": ""}, "type must be a string that isn't empty"),
        ({"text": ""}, "text must be a string that isn't empty"),
        ({"text": "a\0"}, "NUL"),
        ({"name": 7}, "name must be a string"),
        ({"since": datetime(2030, 1, 1)}, "no time zone"),
        ({"until": timedelta(days=30)}, "lies in the future"),
    ],
)
def test_invalid_filter_is_rejected(fields, message):
    with pytest.raises(InvalidSetting, match=message):
        TaskFilter(**fields)


@pytest.mark.only("sqlite")
def test_invalid_arguments_are_rejected(queue):
    admin = queue.admin
    for call in (
        lambda: admin.find({"status": "failed"}),
        lambda: admin.find(limit=0),
        lambda: admin.find(before_id=-1),
        lambda: admin.activity(0),
        lambda: admin.activity(buckets=5000),
        lambda: admin.health(max_age=-1),
        lambda: admin.delete(None),
        lambda: admin.delete("7"),
        lambda: admin.delete(True),
        lambda: admin.delete([1, "2"]),
        lambda: admin.affected("drop", TaskFilter()),
        lambda: admin.prune(older_than=-1),
        lambda: admin.prune(older_than=0, status="pending"),
        lambda: admin.pause_type(""),
    ):
        with pytest.raises(InvalidSetting):
            call()
    assert admin.find(TaskFilter(since=datetime.max.replace(tzinfo=UTC))) == []
