"""Queues with different apps, tables or schemas are isolated."""

import pytest

from taskqueue import NewTask, SchemaError, TaskQueue
from tests.support.queue_helpers import (
    HOUR,
    drain,
    execute_sql,
    get_status_and_attempts,
    get_task_names,
    server_only,
)

SIMILAR_LABELS = ["a", "A", "á", "a ", "%", "a'; --", "\\", "%s :a ?"]


def test_app_cannot_access_tasks_of_another_app_by_id(make_queue):
    shop, blog = make_queue(app="shop"), make_queue(app="blog")
    task_id, expired_id = shop.add_task("a", unique_key="k"), shop.add_task("b", expires_at=-HOUR)

    assert blog.get_task(task_id) is None
    assert (blog.mark_completed(task_id), blog.mark_failed(task_id)) == (False, False)
    assert (blog.get_pending_tasks(), drain(blog)) == ([], [])
    assert blog.add_task("a", unique_key="k") != task_id
    assert (
        get_status_and_attempts(shop, task_id)
        == get_status_and_attempts(shop, expired_id)
        == ("pending", 0)
    )


def test_lookalike_apps_are_distinct(make_queue):
    queues = {app: make_queue(app=app) for app in SIMILAR_LABELS}
    for app, queue in queues.items():
        queue.add_task(app)
    assert [drain(queue) for queue in queues.values()] == [[app] for app in SIMILAR_LABELS]


def test_lookalike_types_and_keys_are_distinct(queue):
    assert queue.add_tasks(
        NewTask(label, type=label, unique_key=label) for label in SIMILAR_LABELS
    ) == len(SIMILAR_LABELS)
    assert [drain(queue, only_type=label) for label in SIMILAR_LABELS] == [
        [label] for label in SIMILAR_LABELS
    ]


def test_lookalike_names_are_distinct(queue):
    ids = [queue.add_task(name) for name in SIMILAR_LABELS]
    for name, task_id in zip(SIMILAR_LABELS, ids, strict=True):
        queue.handler(name)(lambda payload: None)
        assert queue.process_pending_tasks().processed == 1
        assert get_status_and_attempts(queue, task_id) == ("completed", 1)


@pytest.mark.only("sqlite", "postgresql", "mysql", reason="other databases have shorter names")
@pytest.mark.parametrize("table", ["order", "t" * 40])
def test_each_table_is_a_separate_queue(make_queue, table):
    default_queue, other_queue = make_queue(), make_queue(table=table)
    default_queue.add_task("default")
    other_queue.add_task("single", unique_key="k", delete_on_success=True)
    other_queue.add_tasks([NewTask("bulk", lock_key="k")])
    assert (drain(other_queue), drain(default_queue)) == (["single", "bulk"], ["default"])


@server_only
def test_tables_are_created_in_given_schema(url, engine, server):
    schema = f"Jobs-{engine.url.database}"
    quoted = engine.dialect.identifier_preparer.quote(schema)
    with TaskQueue(url, schema=schema, backoff=0) as queue:
        with pytest.raises(SchemaError, match="no schema"):
            queue.install()
        execute_sql(engine, f"CREATE SCHEMA {quoted}")
        try:
            queue.install()
            queue.add_task("kept", {"n": 0}, unique_key="k")
            queue.add_tasks([NewTask("deleted", {"n": 1}, lock_key="k", delete_on_success=True)])
            queue.process_pending_tasks(lambda _, payload: 1 / payload["n"], None)
            assert execute_sql(engine, f"SELECT status FROM {quoted}.tasks") == ["failed"]
            assert get_task_names(engine, f"{quoted}.tasks") == ["kept"]
            with (
                TaskQueue(url) as queue_without_schema,
                pytest.raises(SchemaError, match="not installed"),
            ):
                queue_without_schema.add_task("a")
        finally:
            execute_sql(
                engine, f"DROP SCHEMA {quoted} {'CASCADE' * (server.family == 'postgresql')}"
            )
