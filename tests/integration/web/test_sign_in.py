"""The sessions of `taskqueue web`."""

import time
from types import SimpleNamespace

from playwright.sync_api import expect

from taskqueue.web import _sessions
from taskqueue.web._sign_in import SignIn

PASSWORD = "correct horse é"
COOKIE_NAME = "taskqueue_session_80"


def test_sessions_are_separate_revocable_and_expire(create_sign_in_client, monkeypatch):
    sign_in = SignIn(PASSWORD)
    first, second = create_sign_in_client(sign_in), create_sign_in_client(sign_in)
    for client in (first, second):
        client.submit_form("/", {"password": PASSWORD})
    cookie = first.get_cookie(COOKIE_NAME)
    assert (cookie.max_age, cookie.secure) == (12 * 3600, False)
    assert first.post("/sign-out").status_code == 403  # No CSRF token.
    assert first.get("/sign-out").status_code == 405
    first.submit_form("/sign-out")
    first.set_cookie(COOKIE_NAME, cookie.value)
    assert (first.get("/tasks").status_code, second.get("/tasks").status_code) == (403, 200)

    monkeypatch.setattr(_sessions, "time", SimpleNamespace(time=lambda: time.time() + 12 * 3600))
    headers = {"Referer": "http://localhost/tasks?status=failed"}
    text = second.submit_form("/types/pause?type=mail", headers=headers).text
    assert "nothing was changed" in text and 'value="/tasks?status=failed"' in text

    for headers in ({"X-Forwarded-Proto": "https"}, {"Origin": "https://localhost"}):
        client = create_sign_in_client(sign_in)
        client.submit_form("/", {"password": PASSWORD}, headers=headers)
        assert client.get_cookie(COOKIE_NAME).secure


def test_sign_in_redirects_only_to_a_dashboard_page(create_sign_in_client):
    client = create_sign_in_client(SignIn(PASSWORD))
    client.get("/")
    form = {"password": PASSWORD, "csrf": client.get_cookie("taskqueue_csrf").value}
    for next_url, expected_url in {
        "/tasks?text=a%26b": "/tasks?text=a%26b",
        "https://other.example/tasks": "/tasks",
        "//other.example": "/",
        "/\\other.example": "/",
        "////other.example": "/",
        "javascript:alert(1)": "/",
        "http://[": "/",
        "/sign-out": "/",
    }.items():
        assert client.post("/", data=form | {"next": next_url}).location == expected_url


def test_browser_returns_to_requested_page_and_signs_out(sqlite_queue, serve_dashboard, page):
    url = serve_dashboard(sqlite_queue, SignIn(PASSWORD), read_only=True) + "/tasks?status=failed"
    page.goto(url)
    page.get_by_label("Password").fill("incorrect")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Incorrect password")).to_be_visible()
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page).to_have_url(url)
    cookies = page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    page.context.add_cookies(cookies)
    assert page.goto(url).status == 403
