"""A task's page: its wait reason, workflow graph, signal form and payload."""

import json
import re

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from taskqueue import Fail, NewTask, Schedule, Snooze, current_task
from taskqueue._cli.tasks import show
from tests.support.queue_helpers import execute_sql
from tests.support.servers.server import create_raw_engine


@pytest.fixture
def order_id(sqlite_queue):
    """A task that has nine finished dependencies and one dependent, and waits for a signal."""

    @sqlite_queue.handler
    def order(payload):
        current_task().run_step("<b>charge</b>", int, "7")
        return current_task().wait_for_signal("approval")

    sqlite_queue.handler("part")(lambda payload: None)
    task_id = sqlite_queue.add_task(order, depends_on=[NewTask("part") for _ in range(9)])
    sqlite_queue.add_task("ship", depends_on=[task_id])
    sqlite_queue.process_pending_tasks(limit=None)
    return task_id


def test_workflow_view_and_signal_form(sqlite_queue, order_id, dashboard_url, page):
    page.goto(f"{dashboard_url}/tasks/{order_id}")
    expect(page.locator("#wait-reason")).to_have_text("The task waits for signal 'approval'.")
    expect(page.locator(".inputs .node.completed")).to_have_text(["9 tasksCompleted"])
    expect(page.locator(".outputs .node.pending")).to_contain_text(["ship"])
    expect(page.locator("#steps li")).to_contain_text(["<b>charge</b>", "approval"])

    payload_field = page.get_by_label("Signal payload")
    payload_field.fill("{yes")
    page.get_by_role("heading", name="Steps").click()
    expect(page.locator("#live")).to_have_text("Paused while editing")
    page.get_by_role("button", name="Send signal").click()
    expect(page.locator("#signal_payload-error")).to_contain_text("not JSON")
    expect(payload_field).to_have_value("{yes")
    payload_field.fill('"yes"')
    page.get_by_role("button", name="Send signal").dblclick()
    expect(page.locator("#wait-reason")).to_contain_text("no live worker")
    sqlite_queue.process_pending_tasks()
    assert sqlite_queue.get_task(order_id).result == "yes"


def test_signal_is_validated_and_idempotent(sqlite_queue, order_id, create_client):
    client, path = create_client(sqlite_queue), f"/tasks/{order_id}"
    for name, payload, invalid_field in (
        ("", "1", "name"),
        ("x" * 999, "1", "name"),
        ("approval", "NaN", "payload"),
        ("approval", "[" * 100_000, "payload"),
        ("approval", '"\\ud800"', "payload"),
    ):
        response = client.submit_form(path, {"signal_name": name, "signal_payload": payload})
        assert response.status_code == 400
        assert f'id="signal_{invalid_field}-error"' in response.text
    read_only_client = create_client(sqlite_queue, read_only=True)
    assert "Send a signal" not in read_only_client.get(path).text
    assert read_only_client.submit_form(path, {"signal_name": "approval"}).status_code == 403
    for payload, notice in (("1", "Sent signal"), ("2", "already has this signal")):
        form = {"signal_name": "approval", "signal_payload": payload}
        assert notice in client.submit_form(path, form).text
    assert [each.payload for each in sqlite_queue.admin.get_workflow(order_id).signals] == [1]


def test_large_fan_in_keeps_a_node_for_its_failure(sqlite_queue, create_client):
    @sqlite_queue.handler
    def part(payload):
        if payload["n"] == 70:
            raise Fail("expected")

    parts = [NewTask(part, {"n": n}) for n in range(80)]
    task_id = sqlite_queue.add_task("join", depends_on=parts)
    sqlite_queue.process_pending_tasks(limit=None)
    html = create_client(sqlite_queue).get(f"/tasks/{task_id}").text
    node_classes = re.findall('class="node ([^"]+)', html)
    assert node_classes == ["failed", "collapsed completed", "current cancelled"]
    assert "79 more" in html


def test_retrying_paused_locked_cancelled_and_damaged_tasks(
    sqlite_queue, dashboard_url, page, tmp_path
):
    queue, url = sqlite_queue, f"sqlite:///{tmp_path}/tasks.db"
    queue.handler("divide", max_retries=1, backoff=3600)(lambda payload: 1 / 0)
    queue.schedules.add(Schedule("nightly", "0 3 * * *", NewTask("divide")))
    page.goto(f"{dashboard_url}/schedules")
    page.get_by_role("button", name="Run now").click()
    expect(page.locator("#status .failed")).to_have_text("Retrying")
    expect(page.locator("#wait-reason")).to_contain_text("retry delay")
    for path in ("tasks", "schedules"):
        page.goto(f"{dashboard_url}/{path}")
        expect(page.locator("td .badge.failed")).to_have_text("Retrying")
        expect(page.locator("td .error")).to_contain_text("ZeroDivisionError")

    first_id, second_id = (queue.add_task("job", lock_key="k") for _ in range(2))
    page.goto(f"{dashboard_url}/tasks/{second_id}")
    expect(page.locator("#wait-reason")).to_contain_text("lock key 'k'")
    engine = create_raw_engine(url)
    execute_sql(engine, f"UPDATE tasks SET payload = '<i>damaged' WHERE id = {first_id}")
    queue.admin.pause_type("default")
    page.get_by_role("link", name=f"Open task {first_id}").click()
    expect(page.locator("#wait-reason")).to_contain_text("is paused")
    expect(page.locator("pre")).to_have_text("<i>damaged")

    arguments = [str(first_id), "--url", url]
    output = CliRunner().invoke(show, arguments).stdout
    assert output.startswith("The task's type 'default' is paused.")
    assert "<i>damaged" in output
    document = json.loads(CliRunner().invoke(show, [*arguments, "--json"]).stdout)
    assert document["wait_reason"]["kind"] == "paused"
    assert document["unreadable_payload"] == "<i>damaged"

    execute_sql(engine, f"UPDATE tasks SET status = 'running' WHERE id = {first_id}")
    engine.dispose()
    queue.admin.cancel(first_id)
    page.reload()
    expect(page.locator("#wait-reason")).to_contain_text("Cancellation was requested")


def test_snoozed_and_suspended_tasks(queue, create_client):
    @queue.handler(max_retries=1, backoff=0)
    def poll(payload):
        raise ValueError("expected") if current_task().attempts == 1 else Snooze(after=3600)

    queue.handler("sleep")(lambda payload: current_task().sleep("pause", 3600))
    queue.handler("approve")(lambda payload: current_task().wait_for_signal("yes", timeout=3600))
    snoozed_id, *suspended_ids = map(queue.add_task, ("poll", "sleep", "approve"))
    for _ in range(2):
        queue.process_pending_tasks(limit=None)
    client = create_client(queue)
    html = client.get(f"/tasks/{snoozed_id}").text
    assert "Retrying" not in html and "retry delay" not in html
    assert "ValueError: expected" in html and "Make due now" in html and "Send a signal" in html
    for task_id, kind in zip(suspended_ids, ("sleep", "signal"), strict=True):
        assert queue.admin.get_wait_reason(task_id).kind == kind
        assert "Make due now" not in client.get(f"/tasks/{task_id}").text


def test_confirmation_covers_a_bounded_count(queue, create_client, monkeypatch):
    monkeypatch.setattr("taskqueue.web._tasks._MAX_CONFIRMED_COUNT", 3)
    queue.admin.cancel([queue.add_task("job") for _ in range(3)])
    queue.add_tasks([NewTask("job")] * 2)
    client, path = create_client(queue), "/tasks/matching/delete"
    for expected_count in (3, 2):
        html = client.get(path).text
        assert ("More tasks may match" in html) == (expected_count == 3)
        form = {"selection": re.search('name="selection" value="(.*?)"', html)[1]}
        assert f"Deleted {expected_count} tasks." in client.submit_form(path, form).text
