"""The main workflows, in a real browser and under a URL prefix."""

import re
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from msgspec import Meta
from playwright.sync_api import expect
from werkzeug.wrappers import Response

from taskqueue import NewTask, Schedule, current_task
from taskqueue.web import create_app
from taskqueue.web._sign_in import SignIn

LARGE_INTEGER = 2**64 + 1
UNSAFE_TEXT = "\"'></pre></title><img src=x class=injected>\x1b[31m=cmd()"


@dataclass
class Cleanup:
    account: int
    days: Annotated[int, Meta(title="Older than", ge=1)] = 30


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm_dialog(page):
    page.locator("dialog [value=yes]").click()


def fail(name, payload):
    raise RuntimeError("no luck")


def test_schedule_is_created_run_edited_paused_and_deleted(sqlite_queue, dashboard_url, page):
    @sqlite_queue.handler
    def cleanup(payload: Cleanup):
        """Remove old uploads."""
        return {"account": payload.account}

    page.goto(f"{dashboard_url}/schedules")
    page.get_by_role("link", name="New schedule").click()
    page.get_by_label("Name", exact=True).fill("night/ly")
    page.get_by_label("Handler").select_option(label="cleanup \N{EN DASH} Remove old uploads.")
    expect(page.get_by_label("Older than")).to_have_value("30")
    page.get_by_label("Account").fill(str(LARGE_INTEGER))
    page.get_by_label("Older than").fill("0")
    page.get_by_label("Cron expression").fill("61 4 * * *")
    expect(page.locator("#preview")).to_contain_text("not a valid minute")
    page.get_by_label("Cron expression").fill("15 4 * * *")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    expect(page.locator("#preview li")).to_contain_text(["04:15 JST"] * 5)
    click_button(page, "Save schedule")
    expect(page.get_by_label("Older than")).to_have_accessible_description(re.compile(">= 1"))
    expect(page.get_by_label("Older than")).to_be_focused()
    page.get_by_label("Older than").fill("7")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("saved")
    assert sqlite_queue.schedules.get("night/ly").schedule.task.payload == {
        "account": LARGE_INTEGER,
        "days": 7,
    }

    click_button(page, "Run now")
    expect(page.locator("#status")).to_have_text("Completed")
    expect(page.locator("pre").first).to_contain_text(str(LARGE_INTEGER))
    page.get_by_role("link", name="night/ly").click()
    expect(page.get_by_role("link", name="#1 cleanup")).to_be_visible()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Description").fill("Tidies up")
    click_button(page, "Save schedule")
    click_button(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    state = sqlite_queue.schedules.get("night/ly")
    assert (state.paused, state.schedule.description) == (True, "Tidies up")
    assert state.schedule.task.payload == {"account": LARGE_INTEGER, "days": 7}

    click_button(page, "Delete")
    page.keyboard.press("Escape")
    click_button(page, "Delete")
    assert sqlite_queue.schedules.all()
    confirm_dialog(page)
    expect(page.get_by_text("No schedules yet")).to_be_visible()


@pytest.mark.parametrize("deleted", [False, True])
def test_run_now_page_refreshes_until_task_finishes(sqlite_queue, dashboard_url, page, deleted):
    release = threading.Event()

    @sqlite_queue.handler(delete_on_success=deleted)
    def export(payload):
        current_task().set_progress(3, 10)
        release.wait(100)

    sqlite_queue.schedules.add(Schedule("export", "@yearly"))
    try:
        page.goto(f"{dashboard_url}/schedules")
        click_button(page, "Run now")
        expect(page.get_by_text("3 of 10")).to_be_visible()
        expect(page.locator("#status")).to_have_text("Running")
    finally:
        release.set()
    if deleted:
        expect(page.get_by_role("status")).to_contain_text("Task 1 ended as completed")
    else:
        expect(page.locator("#status")).to_have_text("Completed")


def test_tasks_are_searched_and_changed_in_bulk(sqlite_queue, dashboard_url, page):
    sqlite_queue.add_tasks(NewTask("mail", {"to": f"user{n % 2}"}) for n in range(6))
    sqlite_queue.process_pending_tasks(fail)
    page.goto(f"{dashboard_url}/tasks?status=failed")
    page.get_by_role("searchbox").fill("user1")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.get_by_role("button", name="Retry", exact=True)).to_be_disabled()
    page.get_by_label("Select task 2").check()
    click_button(page, "Retry")
    expect(page.get_by_role("status")).to_contain_text("Retried 1 task.")
    page.get_by_label("Select all").check()
    click_button(page, "Delete")
    confirm_dialog(page)
    expect(page.get_by_text("No tasks match")).to_be_visible()
    page.get_by_role("link", name="Show all tasks").click()
    page.get_by_role("link", name="Cancel all…").click()
    click_button(page, "Cancel 1 task")
    expect(page.get_by_role("status")).to_contain_text("Cancelled 1 task.")
    statuses = {task.id: task.status for task in sqlite_queue.admin.find()}
    assert statuses == {1: "failed", 2: "cancelled", 3: "failed", 5: "failed"}


def test_overview_auto_refresh_preserves_focus(sqlite_queue, dashboard_url, page):
    page.clock.install()
    page.goto(dashboard_url)
    tile = page.get_by_role("link", name="Pending")
    tile.focus()
    sqlite_queue.add_task("mail")
    page.clock.fast_forward(5000)
    expect(tile.locator("b")).to_have_text("1")
    expect(tile).to_be_focused()


def test_user_text_is_escaped_and_pages_fit_mobile_viewport(sqlite_queue, dashboard_url, page):
    @sqlite_queue.handler(UNSAFE_TEXT, type=UNSAFE_TEXT)
    def log_and_fail(payload):
        current_task().log(UNSAFE_TEXT)
        raise RuntimeError(UNSAFE_TEXT + "x" * 300)

    sqlite_queue.schedules.add(
        Schedule(
            UNSAFE_TEXT,
            "@daily",
            log_and_fail.task({UNSAFE_TEXT: UNSAFE_TEXT}),
            description=UNSAFE_TEXT,
        )
    )
    sqlite_queue.schedules.trigger(UNSAFE_TEXT)
    sqlite_queue.process_pending_tasks()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})

    def assert_page_is_escaped(title):
        expect(page).to_have_title(re.compile(title))
        expect(page.locator("main")).to_contain_text("<img src=x class=injected>\\x1b[31m=cmd()")
        assert page.locator(".injected").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.goto(dashboard_url)
    assert_page_is_escaped("Overview")
    page.locator("a.name").click()
    assert_page_is_escaped("Tasks")
    page.get_by_role("link", name="#1").click()
    assert_page_is_escaped("#1")
    page.locator("a[href*='schedules/show']").click()
    assert_page_is_escaped(r"cmd\(\) ·")
    page.get_by_role("link", name="Edit").click()
    assert_page_is_escaped("Edit")
    page.goto(f"{dashboard_url}/schedules")
    assert_page_is_escaped("Schedules")
    assert all(url.startswith(dashboard_url) for url in requests)


def test_cross_origin_form_is_rejected_despite_valid_token(
    sqlite_queue, dashboard_url, page, serve_app
):
    task_id = sqlite_queue.add_task("mail")
    page.goto(f"{dashboard_url}/tasks/{task_id}")
    token = page.locator("[name=csrf]").first.input_value()
    action = f"{dashboard_url}/tasks/1/delete"
    form = f'<form method=post action="{action}"><button name=csrf value={token}>Go'
    page.goto(serve_app(Response(form, mimetype="text/html")))
    click_button(page, "Go")
    expect(page.locator("main")).to_contain_text("came from another site")
    assert sqlite_queue.get_task(task_id)


def test_token_link_signs_in_and_is_removed_from_url(sqlite_queue, page, serve_app):
    sign_in = SignIn(None)
    app = create_app(sqlite_queue, authorize=sign_in.is_authenticated)
    sign_in.install_hook(app)
    base_url = serve_app(app)
    page.goto(f"{base_url}/{sign_in.query}")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert page.url == f"{base_url}/"
    assert page.evaluate("document.cookie") == ""
