import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from taskqueue import NewTask, Schedule, current_task
from taskqueue._runtime import get_runtime
from taskqueue.admin import TaskSelection
from taskqueue.web._formatting import format_relative_time

each_database = pytest.mark.only(
    "postgresql", "mysql", "sqlite", reason="the queries differ by engine"
)
INVALID_VALUES = [
    "\0",
    "é🙂",
    "%",
    "-1",
    "9" * 30,
    "9" * 5000,
    "<b>",
    " ",
    "1e999",
    "99999d",
    "\x1b",
    "٣",
]


def build_selection_form(queue):
    return {"selection": TaskSelection.from_tasks(queue.admin.find()).encode()}


def get_listed_ids(response):
    return [int(task_id) for task_id in re.findall(r'name="id" value="(\d+)"', response.text)]


@each_database
def test_pages_show_task_outcomes(queue, create_client):
    @queue.handler(max_retries=1, backoff=0, type="billing")
    def charge(payload):
        current_task().log("calling the bank")
        raise RuntimeError("declined")

    queue.schedules.add(Schedule("renewals", "@yearly", charge.task({"card": 2**70})))
    queue.handler("mail")(lambda payload: {"sent": True})
    failed, completed = queue.schedules.trigger("renewals"), queue.add_task("mail")
    queue.process_pending_tasks()
    queue.add_task("late", scheduled_at=-timedelta(hours=1), type="forgotten")
    client = create_client(queue)

    for period in ("hour", "day"):
        text = client.get(f"/?period={period}").text
        assert f"1 completed and 2 failed in the last {period}" in text
        assert "type 'forgotten' has been due" in html.unescape(text) and "Healthy" not in text
    for query in (
        "status=failed",
        "type=billing",
        "name=charge",
        "text=DECLINED",
        "schedule=renewals",
    ):
        assert get_listed_ids(client.get(f"/tasks?{query}&within=1h")) == [failed], query
    text = client.get(f"/tasks/{failed}").text
    assert text.count("calling the bank") == text.count("Traceback") == 2
    assert str(2**70) in text and "/schedules/show?name=renewals" in text
    assert client.get(f"/tasks/{completed}/result.json").json == {"sent": True}
    assert '<tr class="failed">' in client.get("/schedules").text
    assert f'href="/tasks/{failed}"' in client.get("/schedules/show?name=renewals").text


@each_database
def test_invalid_parameter_returns_error_page(queue, create_client):
    queue.add_task("mail")
    client = create_client(queue)
    for value in INVALID_VALUES:
        for path, names in {
            "/": "period _scheme",
            "/tasks": "status type name schedule text within before _method exception lock_key",
            "/failures": "within",
            "/schedules/show": "name",
            "/schedules/preview": "cron timezone start_at",
            "/schedules/fields": "handler",
        }.items():
            for name in names.split():
                response = client.get(path, query_string={name: value})
                assert response.status_code in (200, 400, 404), (path, name, value[:9])
                assert "<b><" not in response.text and "\x1b" not in response.text
        assert client.get(f"/tasks/{value}").status_code in (400, 404)
        assert client.submit_form("/tasks/selected/delete", {"id": value}).status_code == 400
        assert client.submit_form("/tasks/matching/delete", {"selection": value}).status_code == 400
    assert "is not a status" in client.get("/tasks?status=done").text
    assert queue.get_task(1)


def test_pagination_preserves_filter_and_lists_every_task(sqlite_queue, create_client):
    sqlite_queue.add_tasks(NewTask("a&b" if n % 2 else "other") for n in range(240))
    client, path, results = create_client(sqlite_queue), "/tasks?name=a%26b", []
    for _ in range(10):
        response = client.get(path)
        results += get_listed_ids(response)
        if not (next_link := re.search(r'rel="next" href="(.*?)"', response.text)):
            break
        path = html.unescape(next_link[1])
    assert results == list(range(240, 0, -2))


def test_action_notice_is_shown_once(sqlite_queue, create_client):
    sqlite_queue.add_task("mail")
    client = create_client(sqlite_queue)
    form = build_selection_form(sqlite_queue)
    assert "Cancelled 1 task." in client.submit_form("/tasks/1/cancel", form).text
    assert "Cancelled 1 task." not in client.get("/tasks/1").text
    assert "Cancelled 0 tasks. Skipped 1" in client.submit_form("/tasks/1/cancel", form).text
    assert client.submit_form("/tasks/1/retry").status_code == 400
    response = client.submit_form("/tasks/1/retry", build_selection_form(sqlite_queue))
    assert response.request.args["retried"] and sqlite_queue.get_task(1).status == "pending"
    form = build_selection_form(sqlite_queue)
    assert "Deleted 1 task." in client.submit_form("/tasks/1/delete", form).text
    assert "already been deleted" in client.submit_form("/tasks/1/delete", form).text
    assert client.get("/tasks/1").status_code == 404


def test_type_is_paused_and_resumed(sqlite_queue, create_client):
    client = create_client(sqlite_queue)
    assert "/types/resume?type=a/b" in client.submit_form("/types/pause?type=a/b").text
    assert sqlite_queue.admin.paused_types() == ["a/b"]
    client.submit_form("/types/resume?type=a/b")
    assert sqlite_queue.admin.paused_types() == []


def test_worker_is_listed_with_its_task(sqlite_queue, create_client):
    results = []
    sqlite_queue.add_task("export")
    sqlite_queue.process_pending_tasks(
        lambda name, payload: results.append(create_client(sqlite_queue).get("/").text)
    )
    assert re.search(r'href="/tasks/1">.*export', results[0].partition("Workers")[2])


@pytest.mark.only("postgresql", reason="the app filter is independent of the engine")
def test_task_of_other_app_is_inaccessible(make_queue, create_client):
    other = make_queue(app="other")
    task_id = other.add_task("mail")
    client = create_client(make_queue())
    assert client.get(f"/tasks/{task_id}/payload.json").status_code == 404
    client.submit_form("/tasks/selected/delete", {"id": task_id} | build_selection_form(other))
    assert other.get_task(task_id)


def test_large_and_corrupt_payloads_are_rendered(sqlite_queue, create_client):
    sqlite_queue.add_task("huge", {"text": "x" * 3_000_000}, datetime(9000, 1, 1, tzinfo=UTC))
    with get_runtime(sqlite_queue).store.database.get_engine().begin() as connection:
        connection.exec_driver_sql("INSERT INTO tasks (name, payload) VALUES ('broken', '{oops')")
    client = create_client(sqlite_queue)
    listing = client.get("/tasks")
    assert get_listed_ids(listing) == [2, 1]
    assert "xxx…" in listing.text and len(listing.text) < 20_000
    assert len(client.get("/tasks/1").text) < 150_000
    assert len(client.get("/tasks/1/payload.json").json["text"]) == 3_000_000
    assert client.get("/tasks/2").status_code == 200


def test_relative_time_is_rounded_before_its_unit_is_chosen():
    now = datetime.now(UTC)
    texts = [
        format_relative_time(now + timedelta(seconds=n), now) for n in (0.4, -59.7, 7199, -172_799)
    ]
    assert texts == ["now", "1 min ago", "in 2 h", "2 d ago"]
