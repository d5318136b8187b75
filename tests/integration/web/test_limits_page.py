"""The Limits page."""

import html
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from taskqueue import ConcurrencyLimit, NewTask, RateLimit

UNSAFE_KEY = "<img src=x>\n\x1b"


def add_limited_tasks(queue):
    limits = [RateLimit("api", 2, 3600, key="tenant"), ConcurrencyLimit("pool", 4)]
    queue.handler("sync", limits=limits)(lambda payload: None)
    tenants = ["small"] + ["large"] * 7 + [UNSAFE_KEY] * 3
    queue.add_tasks(NewTask("sync", {"tenant": tenant}) for tenant in tenants)
    queue.process_pending_tasks(limit=None)


def test_overrides_apply_only_to_the_state_that_was_shown(queue, create_client):
    client = create_client(queue)
    assert "No limits yet" in client.get("/limits").text
    add_limited_tasks(queue)
    keys = queue.admin.get_limits()[0].busiest_keys
    assert [(each.key, each.used.value, each.waiting.value) for each in keys] == [
        ("large", 2, 5),
        (UNSAFE_KEY, 2, 1),
        ("small", 1, 0),
    ]

    for key in (None, UNSAFE_KEY):
        path = "/limits/override?" + urlencode({"name": "api"} | ({"key": key} if key else {}))
        for form, notice, expected_count in [
            ({"count": "0", "expected": ""}, "is 0.", 0),
            ({"count": "0", "expected": ""}, "is 0.", 0),  # A double click.
            ({"count": "9", "expected": ""}, "Nothing was changed", 0),
            ({"reset": "", "expected": "9"}, "Nothing was changed", 0),
            ({"reset": "", "expected": "0"}, "was removed", None),
            ({"reset": "", "expected": "0"}, "was removed", None),
            ({"count": "9", "expected": "0"}, "Nothing was changed", None),
            ({"count": "9" * 10}, "Enter a whole number", None),
        ]:
            text = client.submit_form(path, form).text
            assert notice in text and "<img src=x>" not in text
            status = queue.admin.get_limits()[0]
            assert (
                status.key_overrides.get(key) if key else status.override_count
            ) == expected_count

    assert client.submit_form("/limits/override?name=absent", {"count": "1"}).status_code == 404
    assert client.submit_form("/limits/override?name=pool&key=x", {"count": "1"}).status_code == 400
    assert (
        "<form" not in create_client(queue, read_only=True).get("/limits").text.split("<dialog")[0]
    )


def test_override_is_set_and_reset_in_a_browser(sqlite_queue, dashboard_url, page):
    add_limited_tasks(sqlite_queue)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{dashboard_url}/limits")
    count_input = page.get_by_label("Count of api for another key")
    page.get_by_label("Key of api").fill("new")
    count_input.fill("-1")
    page.keyboard.press("Enter")
    expect(count_input).to_have_accessible_description(re.compile("whole number"))
    expect(page.get_by_label("Key of api")).to_have_value("new")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    count_input.fill("0")
    page.locator("footer button").dblclick()
    expect(page.get_by_role("row", name="new")).to_contain_text("Stopped")
    assert sqlite_queue.admin.get_limits()[0].key_overrides == {"new": 0}
    page.go_back()  # To the form with errors, which was the response to a POST.
    page.get_by_role("button", name="Reset").click()
    expect(page.get_by_role("status")).to_contain_text("'api' for the key 'new' was removed")
    assert not sqlite_queue.admin.get_limits()[0].key_overrides


def test_override_of_a_listed_key_applies_to_a_truncated_or_escaped_key(queue, create_client):
    queue.handler("sync", limits=[RateLimit("api", 1, 3600, key="tenant")])(lambda payload: None)
    # The first two differ only in the part that truncation removes.
    tenants = [f"{'é' * 2000}{middle}{'é' * 2000}" for middle in "ab"] + ["a\0b"]
    queue.add_tasks(NewTask("sync", {"tenant": tenant}) for tenant in tenants * 3)
    assert queue.process_pending_tasks(limit=None).completed == 3
    client = create_client(queue)
    for url in re.findall(r'action="(/limits/override[^"]*key=[^"]*)"', client.get("/limits").text):
        assert "is 2." in client.submit_form(html.unescape(url), {"count": "2"}).text
    assert queue.process_pending_tasks(limit=None).completed == 3
    for tenant in tenants:
        queue.admin.reset_limit("api", tenant)
    assert not queue.admin.get_limits()[0].key_overrides
