"""The schedule pages and the New task page, in Chromium with delayed responses."""

import re
from datetime import UTC, datetime
from decimal import Decimal

import sqlalchemy as sa
from playwright.sync_api import expect

from taskqueue import NewTask, Schedule
from taskqueue._runtime import get_runtime


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit_twice(page, name):
    """Click a button whose form the server has already received, as in a double click."""
    button = page.get_by_role("button", name=name, exact=True)
    button.evaluate(
        """async ({form}) => {
            const body = `${new URLSearchParams(new FormData(form))}`.replaceAll("%0A", "%0D%0A");
            const options = {method: "POST", body: new URLSearchParams(body), redirect: "manual"};
            await fetch(form.action, options);
        }"""
    )
    button.click()


def test_new_task_keeps_typed_values_and_is_added_once(sqlite_queue, dashboard_url, page):
    @sqlite_queue.task
    def bill(price: Decimal, footer: str = "Thanks,\nAda"): ...

    sqlite_queue.handler("other")(len)
    emulation = page.context.new_cdp_session(page)
    emulation.send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
    page.goto(f"{dashboard_url}/tasks")
    page.get_by_role("link", name="New task").click()
    expect(page.get_by_label("Time zone")).to_have_value("Asia/Tokyo")
    page.get_by_label("Handler").select_option("bill")
    page.get_by_label("Price").fill("19.90")
    page.get_by_label("Run at").fill("2090-01-01 09:00")
    page.get_by_label("Handler").select_option("other")
    expect(page.get_by_label("Payload")).to_be_visible()
    page.get_by_label("Handler").select_option("bill")
    expect(page.get_by_label("Price")).to_have_value("19.90")
    page.get_by_role("link", name="Cancel").click()
    page.go_back()
    expect(page.get_by_label("Price")).to_have_value("19.90")
    submit_twice(page, "Add task")
    expect(page).to_have_url(re.compile("/tasks/1$"))
    [task] = sqlite_queue.admin.find()
    assert task.payload == {"price": "19.90", "footer": "Thanks,\nAda"}
    assert task.scheduled_at == datetime(2090, 1, 1, tzinfo=UTC)


def test_schedule_is_saved_and_run_once(sqlite_queue, dashboard_url, page):
    @sqlite_queue.schedules.cron("@daily")
    @sqlite_queue.handler(max_retries=1, backoff=600)
    def declared(payload):
        raise RuntimeError("unavailable")

    page.goto(f"{dashboard_url}/schedules")
    expect(page.get_by_role("link", name="declared")).to_be_visible()
    page.get_by_role("link", name="New schedule").click()
    page.get_by_label("Name", exact=True).fill("declared")
    page.get_by_label("Handler").select_option("declared")
    expect(page.get_by_label("Payload")).to_be_visible()
    click_button(page, "Save schedule")
    expect(page.locator("#name-error")).to_contain_text("already a schedule")
    page.get_by_label("Name", exact=True).fill("s")
    page.get_by_text("More options").click()
    page.get_by_label("Start at").fill("2020-01-01")
    expect(page.locator("#preview").get_by_text("due now")).to_have_count(1)
    page.get_by_label("Catch up").check()
    expect(page.locator("#preview li").first).to_contain_text("01 Jan 2020, 03:00")
    submit_twice(page, "Save schedule")
    expect(page.get_by_text("No process has fired it")).to_be_visible()
    submit_twice(page, "Run now")
    expect(page).to_have_url(re.compile("/tasks/1$"))
    assert len(sqlite_queue.admin.find()) == 1
    page.goto(f"{dashboard_url}/schedules")
    expect(page.get_by_role("link", name="Retrying")).to_be_visible()


def test_second_tab_gets_a_conflict(sqlite_queue, dashboard_url, page):
    start_at = datetime(2090, 1, 1, 9, tzinfo=UTC)
    task = NewTask("job", metadata={"tenant": 7})
    sqlite_queue.schedules.add(Schedule("s", "@daily", task, start_at=start_at))
    other_page = page.context.new_page()
    for tab in (page, other_page):
        tab.goto(f"{dashboard_url}/schedules/edit?name=s")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    click_button(page, "Save schedule")
    expect(page.get_by_text("was saved")).to_be_visible()
    other_page.get_by_label("Description").fill("Later")
    click_button(other_page, "Save schedule")
    expect(other_page.get_by_role("alert")).to_contain_text("was changed after")
    expect(other_page.get_by_label("Description")).to_have_value("Later")
    schedule = sqlite_queue.schedules.get("s").schedule
    assert (schedule.description, schedule.start_at) == ("", start_at.replace(hour=0))
    assert schedule.task.options == task.options


def test_unusual_schedules_can_be_opened_and_deleted(sqlite_queue, dashboard_url, page):
    sqlite_queue.schedules.add(
        Schedule("late", "@yearly", start_at=datetime(9998, 6, 1, tzinfo=UTC))
    )
    sqlite_queue.schedules.add(Schedule("mars", "@daily", timezone="Asia/Tokyo"))
    store = get_runtime(sqlite_queue).store
    table = store.tables.schedules
    definition = sa.func.replace(table.c.definition, "Asia/Tokyo", "Mars/Base")
    store.write(lambda executor: executor.execute(sa.update(table).values(definition=definition)))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{dashboard_url}/schedules")
    for name, text in (("late", "01 Jan 9999"), ("mars", "not a known time zone")):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.get_by_text(text)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        click_button(page, "Delete")
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        expect(page.get_by_text(f"'{name}' was deleted")).to_be_visible()
    expect(page.get_by_text("No schedules yet")).to_be_visible()
