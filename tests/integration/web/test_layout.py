"""The shared layout at phone and tablet widths."""

from taskqueue import Schedule

LONG_NAME = "billing.invoices.reminders.send_overdue_reminder_to_customer"
FIND_CLIPPED_TEXT = """() => [...document.querySelectorAll("nav a, .name, .badge, td button")]
  .filter((element) => {
    const container = element.closest(".wide > div, .scroll, nav") ?? document.body;
    return element.getBoundingClientRect().right > container.getBoundingClientRect().right + 1;
  })
  .map((element) => element.textContent)"""


def test_navigation_names_and_badges_are_not_clipped(sqlite_queue, dashboard_url, page):
    sqlite_queue.add_task(LONG_NAME, type=LONG_NAME)
    sqlite_queue.admin.pause_type(LONG_NAME)
    sqlite_queue.schedules.add(Schedule(LONG_NAME, "@yearly"))
    for path in ("/", "/tasks", "/schedules"):
        page.goto(dashboard_url + path)
        for width in (360, 820):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(FIND_CLIPPED_TEXT) == [], (path, width)
            assert page.evaluate("document.documentElement.scrollWidth") == width
