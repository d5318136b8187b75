"""Concurrent and stale requests, each served by a dashboard with its own queue."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from taskqueue import Schedule, TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.testing import advance_time


def test_concurrent_duplicate_requests_act_once(queue, create_client):
    with TaskQueue(get_runtime(queue).store.dialect.url, app=queue.app) as other_queue:
        clients = [create_client(queue), create_client(other_queue)]

        def submit_twice(path, form=None):
            with ThreadPoolExecutor(2) as pool:
                first, second = pool.map(lambda each: each.submit_form(path, form), clients)
            assert (first.status_code, second.status_code) == (200, 200)
            assert first.request.url == second.request.url

        form = {"name": "s", "handler": "job", "cron": "@yearly", "timezone": "UTC"}
        submit_twice("/schedules/new", form)
        page = clients[0].get("/schedules/edit?name=s").text
        version = re.search(r'name="version" value="(\w+)"', page)[1]
        submit_twice("/schedules/edit?name=s", form | {"version": version, "cron": "@daily"})
        assert queue.schedules.get("s").schedule.cron == "@daily"
        for run_count in (1, 2):
            submit_twice(clients[0].get_action_urls("s")["run"])
            assert len(queue.admin.find()) == run_count
        submit_twice("/tasks/new", {"handler": "job", "nonce": "1"})
        assert len(queue.admin.find()) == 3
        submit_twice(clients[0].get_action_urls("s")["delete"])
        assert not queue.schedules.all()


def test_stale_actions_change_nothing_but_firing_is_no_conflict(queue, create_client):
    client = create_client(queue)
    queue.schedules.add(Schedule("s", "@daily"))
    urls = client.get_action_urls("s")
    queue.schedules.pause("s")
    urls |= client.get_action_urls("s")
    queue.schedules.add(Schedule("s", "@hourly"))
    assert urls.keys() == {"run", "pause", "resume", "delete"}
    expected = queue.schedules.all()
    for url in (*urls.values(), *(f"/schedules/{action}?name=s" for action in urls)):
        assert "Nothing was done" in client.submit_form(url).text
        assert queue.schedules.all() == expected

    queue.schedules.resume("s")
    urls = client.get_action_urls("s")
    advance_time(queue, timedelta(hours=1), force=True)
    queue.schedules.enqueue_due()
    assert "for a worker to run" in client.submit_form(urls["run"]).text
    assert len(queue.admin.find()) == 2


def test_overdue_schedule_shows_its_reason(queue, create_client):
    client = create_client(queue)
    start_at = datetime(2020, 1, 1, tzinfo=UTC)
    queue.schedules.add(Schedule("s", "@daily", start_at=start_at, catch_up=True))
    assert "No process has fired it" in client.get("/schedules").text
    [task_id] = queue.schedules.enqueue_due()
    for path in ("/schedules", "/schedules/show?name=s"):
        assert f"its last task, {task_id}, which is pending" in client.get(path).text


@pytest.mark.parametrize(
    ("inputs", "name"),
    [
        ({"delay": "soon"}, "delay"),
        ({"run_at": "soon"}, "run_at"),
        ({"delay": "1m", "run_at": "2030-01-31"}, "delay"),
        ({"run_at": "2030-01-31", "timezone": "Mars/Base"}, "timezone"),
        ({"priority": "9" * 30}, "priority"),
        ({"payload": '{"a": 1e999}'}, "payload"),
        ({"handler": ""}, "handler"),
    ],
)
def test_new_task_error_is_shown_beside_its_field(sqlite_queue, create_client, inputs, name):
    form = {"handler": "job", "timezone": "UTC", "payload": "{}"} | inputs
    response = create_client(sqlite_queue).submit_form("/tasks/new", form)
    assert re.findall(r'class="error" id="(\w+)-error"', response.text) == [name]
    assert response.status_code == 400 and not sqlite_queue.admin.find()
