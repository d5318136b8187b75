import re

import pytest
from flask import redirect

from taskqueue import InvalidSetting, Schedule, TaskQueue
from taskqueue.web import create_app

SECRET = "a-secret-of-twenty-characters"
FORM = {"id": "1", "until": "2099-01-01T00:00Z", "name": "new", "handler": "x", "cron": "@daily"}
FORM |= {"timezone": "UTC"}


@pytest.fixture
def get_state(sqlite_queue):
    """Populate the queue, and return a function that reads everything an action can change."""
    sqlite_queue.add_task("mail")
    sqlite_queue.schedules.add(Schedule("nightly", "@yearly"))
    return lambda: (
        sqlite_queue.admin.find(),
        sqlite_queue.schedules.all(),
        sqlite_queue.admin.paused_types(),
    )


def list_paths(client, method):
    """Return a path for every route, so that these tests also cover new routes."""
    route_paths = {
        urls.build(
            rule.endpoint, {name: route_arguments[name] for name in rule.arguments}, method=method
        )
        for urls in [client.application.url_map.bind("localhost")]
        for rule in client.application.url_map.iter_rules()
        for action in ("retry", "cancel", "delete")
        for route_arguments in [{"task_id": "1", "action": action, "field_name": "payload"}]
        if method in rule.methods and rule.endpoint not in ("static", "cron")
    }
    assert len(route_paths) > 8
    return [
        path + ("?type=x" if "types" in path else "?name=nightly") for path in sorted(route_paths)
    ]


def test_get_requests_change_nothing(sqlite_queue, create_client, get_state):
    client, before = create_client(sqlite_queue), get_state()
    pages = list_paths(client, "GET")
    for path in list_paths(client, "POST"):
        response = client.get(path, follow_redirects=True)
        assert response.status_code == (200 if path in pages else 405), path
    assert get_state() == before


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://localhost:81"},
        {"Origin": "null"},
    ],
)
def test_cross_origin_post_is_rejected(sqlite_queue, create_client, get_state, headers):
    client, before = create_client(sqlite_queue), get_state()
    for path in list_paths(client, "POST"):
        assert client.submit_form(path, FORM, headers=headers).status_code == 403, path
    assert get_state() == before


def test_post_requires_matching_csrf_token(sqlite_queue, create_client, get_state):
    client, before = create_client(sqlite_queue), get_state()
    for path in list_paths(client, "POST"):
        client.set_cookie("taskqueue_csrf", "")
        assert client.post(path, data=FORM | {"csrf": ""}).status_code == 403, path
        assert client.submit_form(path, FORM | {"csrf": "é" * 32}).status_code == 403, path
    assert get_state() == before


def test_csrf_token_is_valid_across_processes(sqlite_queue, create_client, get_state):
    first, second = create_client(sqlite_queue), create_client(sqlite_queue)
    token = re.search(r'name="csrf" value="(\w+)"', first.get("/tasks/1").text)[1]
    second.set_cookie("taskqueue_csrf", first.get_cookie("taskqueue_csrf").value)
    selection = re.search(r'name="selection" value="(.*?)"', first.get("/tasks/1").text)[1]
    form = {"csrf": token, "selection": selection}
    second.post("/tasks/1/cancel", data=form, headers={"Origin": "http://localhost"})
    assert sqlite_queue.get_task(1).status == "cancelled"


def test_unauthorized_client_cannot_read_or_modify(sqlite_queue, create_client, get_state):
    client, before = (
        create_client(sqlite_queue, lambda request: False, cron_secret=SECRET),
        get_state(),
    )
    bearer = {"Authorization": f"Bearer {SECRET}"}
    for path in list_paths(client, "GET"):
        response = client.get(path, headers=bearer)
        assert response.status_code == 403 and "nightly" not in response.text, path
    for path in list_paths(client, "POST"):
        assert client.submit_form(path, FORM, headers=bearer).status_code == 403, path
    assert get_state() == before


async def authorize_async(request):
    return False


@pytest.mark.parametrize(
    "authorize", [authorize_async, lambda _: redirect("/login"), lambda _: "no"]
)
def test_authorize_must_return_a_boolean(sqlite_queue, create_client, get_state, authorize, caplog):
    client = create_client(sqlite_queue, authorize)
    client.application.testing = False
    response = client.get("/tasks")
    assert response.status_code == 500
    assert "must return True or False" in caplog.text and "mail" not in response.text


def test_read_only_has_no_actions(sqlite_queue, create_client, get_state):
    client, before = create_client(sqlite_queue, read_only=True), get_state()
    for path in list_paths(client, "POST"):
        assert client.submit_form(path, FORM).status_code == 403, path
    for path in ("/", "/tasks", "/tasks/1", "/schedules", "/schedules/show?name=nightly"):
        response = client.get(path)
        assert response.status_code == 200
        assert not re.search("csrf|/edit|/new|formaction", response.text), path
    assert client.get("/schedules/new").status_code == 403
    assert get_state() == before


def test_cron_requires_only_its_secret_and_is_disabled_without_one(
    sqlite_queue, create_client, get_state
):
    sqlite_queue.handler("mail")(lambda payload: None)
    assert create_client(sqlite_queue).get(f"/cron?key={SECRET}").status_code == 404
    assert create_client(sqlite_queue, cron_secret=SECRET).post("/cron").status_code == 401
    client = create_client(sqlite_queue, lambda request: False, cron_secret=SECRET)
    assert client.post(f"/cron?key={SECRET}").json["completed"] == 1


def test_every_response_has_security_headers(sqlite_queue, create_client, get_state):
    client = create_client(sqlite_queue)
    for path in [*list_paths(client, "GET"), "/absent"]:
        headers = client.get(path).headers
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["Cache-Control"] == "no-store"


def test_invalid_arguments_are_rejected(sqlite_queue):
    with pytest.raises(InvalidSetting, match="authorize"):
        create_app(sqlite_queue, authorize=True)
    with pytest.raises(InvalidSetting, match="20 characters"):
        create_app(sqlite_queue, authorize=bool, cron_secret="")
    with pytest.raises(InvalidSetting, match="TaskQueue"):
        create_app("sqlite://", authorize=bool)


def test_missing_tables_return_error_page(tmp_path, create_client):
    with TaskQueue(f"sqlite:///{tmp_path}/absent.db") as queue:
        response = create_client(queue).get("/")
    assert response.status_code == 503 and "install" in response.text
