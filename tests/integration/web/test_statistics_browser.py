from playwright.sync_api import expect

from taskqueue import NewTask
from taskqueue.admin import _admin
from tests.support.queue_helpers import fail, succeed


def test_counts_agree_and_notices_name_the_type(sqlite_queue, dashboard_url, page, monkeypatch):
    monkeypatch.setattr(_admin, "_MAX_OVERVIEW_COUNT", 5)
    page.goto(f"{dashboard_url}/statistics")
    expect(page.get_by_text("No runs in the last hour")).to_be_visible()
    for task_type, count, handler in (
        ("small", 3, succeed),
        ("big", 20, succeed),
        ("big", 4, fail),
    ):
        sqlite_queue.add_tasks(NewTask(f"<b>{task_type}", type=task_type) for _ in range(count))
        sqlite_queue.process_pending_tasks(handler, count)
    page.get_by_role("link", name="Last week").click()
    expect(page.get_by_role("row", name="<b>big 24 16.7%")).to_be_visible()

    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("link", name="Completed 23", exact=True)).to_be_visible()
    expect(page.get_by_text("23 completed", exact=True)).to_be_visible()
    small_row = page.get_by_role("row", name="small 0 0 3 0")
    small_row.get_by_role("button", name="Pause").click()
    expect(page.get_by_text("Type 'small' is paused.")).to_be_visible()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Type 'small' was resumed.")).to_be_visible()
    assert page.goto(f"{dashboard_url}/statistics?period=x").status == 400
