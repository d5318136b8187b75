"""Task actions from stale pages, the list's filters and the Failures page, in a real browser."""

from playwright.sync_api import expect

from taskqueue import NewTask, TaskFilter


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fail(name, payload):
    raise ValueError("<b>declined</b>")


def get_statuses(queue):
    return [task.status for task in reversed(queue.admin.find())]


def test_retry_applies_only_to_the_displayed_state(sqlite_queue, dashboard_url, page):
    queue, notice = sqlite_queue, page.get_by_role("status")
    queue.add_tasks(NewTask("job", delete_on_success=index == 2) for index in range(3))
    queue.process_pending_tasks(fail)
    page.goto(f"{dashboard_url}/tasks/1")
    for handler, status in ((fail, "failed"), (lambda name, payload: None, "completed")):
        queue.admin.retry(1)
        queue.process_pending_tasks(handler)
        with page.expect_navigation():
            click_button(page, "Retry")
        expect(notice).to_contain_text("Retried 0 tasks. Skipped 1 task that changed")
        assert queue.get_task(1).status == status

    page.goto(f"{dashboard_url}/tasks/3")
    page.get_by_role("button", name="Retry").dblclick()
    expect(page.locator("#status")).to_have_text("Pending")
    page.goto(f"{dashboard_url}/tasks/3?retried=1")  # The second click may have replaced this URL.
    queue.process_pending_tasks(lambda name, payload: None)
    expect(notice).to_contain_text("Task 3 completed and was deleted")

    page.get_by_label("Select all").check()
    click_button(page, "Retry")
    expect(notice).to_contain_text("Retried 1 task. Only failed")
    assert get_statuses(queue) == ["completed", "pending"]


def test_confirmation_covers_only_the_counted_tasks(sqlite_queue, dashboard_url, page):
    sqlite_queue.add_tasks(NewTask("job") for _ in range(28))
    sqlite_queue.admin.cancel(range(1, 28))
    page.goto(f"{dashboard_url}/tasks?status=pending")
    page.get_by_role("link", name="Delete all…").click()
    expect(page.get_by_role("heading")).to_have_text("Delete 1 task?")
    sqlite_queue.admin.retry(TaskFilter())
    click_button(page, "Delete 1 task")
    expect(page.get_by_role("status")).to_contain_text("Deleted 1 task.")
    assert get_statuses(sqlite_queue) == ["pending"] * 27
    page.evaluate("window.isPreviousPage = true; history.back()")
    page.wait_for_function("() => !window.isPreviousPage && document.querySelector('tbody')")
    assert page.url == f"{dashboard_url}/tasks?status=pending"


def test_failure_group_is_retried_and_list_is_searched(sqlite_queue, dashboard_url, page):
    name = "billing.invoices.send_monthly_statement_to_customer"
    sqlite_queue.add_tasks([NewTask(name, lock_key="a"), NewTask(name), NewTask("other")])
    sqlite_queue.process_pending_tasks(fail)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{dashboard_url}/failures")
    expect(page.locator("tbody tr").first).to_contain_text("ValueError: <b>declined</b>")
    page.get_by_role("link", name="Retry these…").first.click()
    click_button(page, "Retry 2 tasks")
    expect(page.get_by_role("status")).to_contain_text("Retried 2 tasks.")
    assert get_statuses(sqlite_queue) == ["pending", "pending", "failed"]

    page.goto(f"{dashboard_url}/tasks?lock_key=a")
    expect(page.get_by_label("Lock key")).to_be_visible()
    assert page.locator("td.wide > div").evaluate("cell => cell.scrollWidth <= cell.clientWidth")

    def search(text):
        page.get_by_role("searchbox").fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    search("x" * 200)
    expect(page.locator("#text-error")).to_contain_text("Search has 200 characters")
    search("#99")
    expect(page.get_by_text("There is no task #99")).to_be_visible()
    search("#1")
    assert page.url == f"{dashboard_url}/tasks/1"


def test_read_only_dashboard_offers_no_retry(sqlite_queue, create_client):
    sqlite_queue.add_task("job")
    sqlite_queue.process_pending_tasks(fail)
    client = create_client(sqlite_queue, read_only=True)
    text = client.get("/failures").text
    assert "ValueError" in text and "Retry" not in text
    assert client.get("/tasks/matching/retry").status_code == 403
    assert "is not a duration" in client.get("/failures?within=soon").text
