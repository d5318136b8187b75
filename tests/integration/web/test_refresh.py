"""Auto-refresh during interaction, in a real browser."""

import pytest
from playwright.sync_api import expect

from taskqueue import ConcurrencyLimit


@pytest.fixture
def open_page(page, dashboard_url):
    """Return a function that opens a page whose timers run only when the test advances them."""

    def open_page(path):
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        page.goto(dashboard_url + path)

    return open_page


def test_refresh_moves_no_action_under_focus_or_pointer(sqlite_queue, page, open_page):
    sqlite_queue.add_task("job", type="mail")
    open_page("/")
    button = page.locator("form[action*='type=mail'] button")
    button.focus()
    button.hover()
    sqlite_queue.add_task("job", type="billing")
    page.clock.run_for(5000)
    expect(page.locator("form[action*='type=billing'] button")).to_be_disabled()
    expect(button).to_be_focused()
    page.locator("form[action*='type=billing'] button").click(force=True)
    button.press("Enter")
    expect(button).to_have_text("Resume")
    assert [*sqlite_queue.admin.paused_types()] == ["mail"]

    button.focus()
    sqlite_queue.admin.resume_type("mail")
    page.clock.run_for(5000)
    expect(button).to_have_text("Pause")
    expect(page.locator("main")).to_be_focused()


def test_indicator_reports_why_the_page_is_not_updating(sqlite_queue, page, open_page):
    sqlite_queue.handler("job", limits=[ConcurrencyLimit("pool", 4)])(lambda payload: None)
    open_page("/limits")
    indicator, count_input = page.locator("#live"), page.get_by_label("Count of pool")
    requests = []
    page.route("**/limits", lambda route: requests.append(route))  # It withholds each response.

    count_input.fill("7")
    count_input.blur()
    page.clock.run_for(5000)
    expect(indicator).to_have_text("Paused while editing")
    expect(count_input).to_have_value("7")
    count_input.clear()
    page.get_by_role("heading", name="Limits").click(click_count=3)
    expect(indicator).to_have_text("Paused while selecting")
    page.clock.run_for(5000)
    assert not requests
    page.evaluate("getSelection().empty()")
    expect(indicator).to_have_text("Live")

    with page.expect_request("**/limits"):
        page.clock.run_for(8000)
    expect(indicator).to_have_text("Not updating")
    page.unroute("**/limits")  # This releases the request.
    expect(indicator).to_have_text("Live")
