"""Tasks that are inserted or updated by plain SQL."""

from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from tests.support.queue_helpers import drain, execute_sql, get_status_and_attempts, get_task_names


def insert_task(engine, name, **columns):
    names, values = ", ".join(["name", *columns]), ", ".join([f"'{name}'", *columns.values()])
    execute_sql(engine, f"INSERT INTO tasks ({names}) VALUES ({values})")
    return execute_sql(engine, "SELECT max(id) FROM tasks")[0]


def test_documented_insert_creates_task(make_queue, engine):
    queue, received = make_queue(app="shop"), []
    insert_task(
        engine, "welcome", app="'shop'", payload_type="'email'", payload="""'{"user_id": 7}'"""
    )
    queue.process_pending_tasks(lambda *task: received.append(task), only_type="email")
    assert received == [("welcome", {"user_id": 7})]
    assert execute_sql(engine, "SELECT status FROM tasks WHERE attempts = 1") == ["completed"]


def test_priority_and_time_columns_apply(queue, engine):
    queue.add_task("library")
    insert_task(engine, "name alone")
    insert_task(engine, "urgent", priority="5")
    insert_task(engine, "old", scheduled_at="'2001-01-01 00:00:00'")
    insert_task(engine, "future", scheduled_at="'2101-01-01 00:00:00'", priority="9")
    expired_id = insert_task(engine, "late", expires_at="'2001-01-01 00:00:00'")

    expected = ["urgent", "old", "library", "name alone"]
    assert [task.name for task in queue.get_pending_tasks()] == expected
    assert drain(queue) == expected
    assert get_status_and_attempts(queue, expired_id) == ("expired", 0)


def test_all_empty_payload_forms_decode_to_empty_dict(queue, engine):
    received = []
    for payload in ("'[]'", "'{}'", "NULL", "''", "'null'"):
        assert queue.get_task(insert_task(engine, "a", payload=payload)).payload == {}
    queue.process_pending_tasks(lambda _, payload: received.append(payload))
    assert received == [{}] * 5


@pytest.mark.parametrize("is_manual", [False, True])
def test_corrupt_payload_fails_only_its_task_and_is_preserved(
    make_queue, engine, server, is_manual
):
    queue = make_queue(delete_on_success=True)
    corrupt_ids = [queue.add_task("corrupt")]
    execute_sql(engine, "UPDATE tasks SET payload = '{oops'")
    payloads = ["'[1]'", "'7'", f"'{'[' * 20_000}'", """'{"a": NaN}'"""]
    if server.family == "sqlite":
        payloads += ["CAST(x'7b2261223a2022ff227d' AS TEXT)", "x'ff00'"]
    corrupt_ids += [insert_task(engine, "corrupt", payload=payload) for payload in payloads]
    queue.add_task("good")

    assert queue.get_task(corrupt_ids[0]).name == "corrupt"
    names = [task.name for task in queue.get_pending_tasks(1)] if is_manual else drain(queue)

    assert names == ["good"]
    for task in map(queue.get_task, corrupt_ids):
        assert (task.status, "payload" in task.error) == ("failed", True)
    assert execute_sql(engine, f"SELECT payload FROM tasks WHERE id = {corrupt_ids[0]}") == [
        "{oops"
    ]


def test_corrupt_options_do_not_block_other_tasks(queue, engine):
    for options in ("'{oops'", "'[]'", """'{"max_retries": "many", "backoff": []}'"""):
        insert_task(engine, "corrupt", options=options)
    queue.add_task("good")
    assert "good" in drain(queue)
    assert execute_sql(engine, "SELECT id FROM tasks WHERE status = 'running'") == []


@pytest.mark.only("sqlite")
def test_invalid_utf8_in_name_or_type_does_not_block_other_tasks(queue, engine):
    insert_task(engine, "a", payload_type="CAST(x'ff' AS TEXT)")
    execute_sql(engine, "INSERT INTO tasks (name) VALUES (CAST(x'ff' AS TEXT)), (x'ff'), (7)")
    queue.add_task("good")
    assert "good" in drain(queue)


@pytest.mark.only("sqlite")
def test_priority_that_is_not_a_32_bit_integer_is_clamped(queue, engine):
    priorities = {"high": "1e18", "text": "'x'", "low": "-1800000000000"}
    for name, priority in priorities.items():
        task_id = insert_task(engine, name, priority=priority, fairness_key="'a'")
        assert queue.admin.get_wait_reason(task_id).kind == "no_worker"
    queue.add_task("library", priority=1, fairness_key="b")
    assert drain(queue) == ["high", "library", "text", "low"]


@pytest.mark.only("sqlite")
def test_sqlite_time_formats_are_equivalent(queue, engine):
    expected_time = datetime(2040, 1, 4, 10, tzinfo=UTC)
    for literal in [
        *("'2040-01-04 10:00'", "'2040-01-04T10:00'", "'2040-01-04T10:00:00Z'"),
        *("'2040-01-04T12:00:00+02:00'", "'2040-01-04 10:00:00.000000'"),
        *("'2040-01-04T10:00:00.000Z'", "'2040-01-04 05:00:00.000000-05:00'"),
        *(str(int(expected_time.timestamp())), "datetime('2040-01-04 10:00')"),
        "julianday('2040-01-04 10:00')",
    ]:
        task = queue.get_task(insert_task(engine, "a", scheduled_at=literal, expires_at=literal))
        assert (task.scheduled_at, task.expires_at) == (expected_time, expected_time), literal
    insert_task(engine, "due", scheduled_at="strftime('%Y-%m-%dT%H:%M:%SZ', 'now')")
    assert drain(queue) == ["due"]


@pytest.mark.only("sqlite", "postgresql", "mysql")
def test_invalid_time_is_rejected_on_insert(queue, engine):
    for literal in ("'soon'", "'infinity'", "'2040-13-45'"):
        with pytest.raises(sa.exc.DBAPIError):
            insert_task(engine, "a", scheduled_at=literal)
    assert get_task_names(engine) == []


def test_an_update_of_the_status_takes_effect(make_queue, engine):
    queue = make_queue()
    queue.mark_failed(queue.add_task("requeued", max_retries=0))
    cancelled_id = queue.add_task("cancelled", unique_key="k")
    execute_sql(engine, "UPDATE tasks SET status = 'cancelled' WHERE name = 'cancelled'")
    execute_sql(engine, "UPDATE tasks SET status = 'pending' WHERE name = 'requeued'")
    assert drain(make_queue(), only_type="default") == ["requeued"]
    assert queue.add_task("cancelled", unique_key="k") != cancelled_id
