"""Overriding and listing limits, and how `health` treats the tasks that wait for one."""

import json
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from taskqueue import (
    ConcurrencyLimit,
    InvalidSetting,
    NewTask,
    NotFound,
    RateLimit,
    current_task,
)
from taskqueue._runtime import get_runtime
from taskqueue.admin import Count, _limits
from tests.integration.admin.commands import (
    ESCAPES,
    MARKUP,
    CommandRunner,
    assert_no_control_characters,
)
from tests.integration.admin.support import keep_task_running
from tests.support.project import Project
from tests.support.queue_helpers import HOUR

with_and_without_key = pytest.mark.parametrize("key", [None, "customer"])


def register_job(queue, *limits, name="job"):
    queue.handler(name, limits=limits)(lambda payload: None)


def add_overdue_jobs(queue, count, customer=7):
    queue.add_tasks(NewTask("job", {"customer": customer}, -HOUR) for _ in range(count))


def run_due_tasks(queue):
    return queue.process_pending_tasks(limit=None).completed


@with_and_without_key
def test_override_applies_before_any_worker_and_outlives_a_deploy(queue, make_queue, key):
    register_job(queue, RateLimit("api", 2, HOUR, key=key))
    add_overdue_jobs(queue, 10)
    queue.admin.set_limit("api", 0)
    assert run_due_tasks(queue) == 0
    make_queue().admin.set_limit("api", 3)
    new_release = make_queue()
    register_job(new_release, RateLimit("api", 5, HOUR, key=key))
    assert run_due_tasks(new_release) == 3
    [status] = make_queue().admin.get_limits()
    assert (status.kind, status.period, status.key_field) == ("rate", 3600, key)
    assert (status.count, status.defined_count, status.override_count) == (3, 5, 3)
    assert (status.handlers, status.used, status.waiting) == (("job",), Count(3), Count(7))
    queue.admin.reset_limit("api")
    assert run_due_tasks(new_release) == 2


def test_key_override_compares_as_text(queue):
    register_job(queue, RateLimit("api", 1, HOUR, key="customer"))
    customer_id = uuid4()
    for customer in (7, "8", str(customer_id), "other"):
        add_overdue_jobs(queue, 5, customer)
    for key, count in (("7", 2), (8, 3), (customer_id, 4)):
        queue.admin.set_limit("api", count, key)
    assert run_due_tasks(queue) == 10
    queue.admin.reset_limit("api", key=7)
    assert queue.admin.get_limits()[0].key_overrides == {"8": 3, str(customer_id): 4}


def test_invalid_override_is_rejected(queue):
    with pytest.raises(NotFound, match="stored when a worker"):
        queue.admin.reset_limit("exports")
    register_job(queue, ConcurrencyLimit("exports", 1))
    with pytest.raises(NotFound, match="Did you mean 'exports'"):
        queue.admin.set_limit("export", 1)
    for arguments, expected_message in (
        (("exports", -1), "count must be"),
        (("exports", None), "count must be"),
        (("exports", 2**31), "count must be"),
        (("exports", 1, 7), "has no key field"),
        (("exports", 1, object()), "key must be"),
        ((None, 1), "name must be"),
    ):
        with pytest.raises(InvalidSetting, match=expected_message):
            queue.admin.set_limit(*arguments)
    assert queue.admin.get_limits()[0].override_count is None


def test_listing_stores_nothing_and_caps_its_counts(queue, make_queue, monkeypatch):
    monkeypatch.setattr(_limits, "_MAX_WAITING_COUNT", 4)
    register_job(queue, ConcurrencyLimit("exports", 1))
    queue.add_task("job")
    queue.add_task("job", None, HOUR)
    add_overdue_jobs(queue, 2)
    assert queue.admin.get_limits()[0].waiting == Count(3)
    add_overdue_jobs(queue, 5)
    assert queue.admin.get_limits()[0].waiting == Count(4, capped=True)
    assert make_queue().admin.get_limits() == []


@pytest.mark.parametrize("should_fail", [False, True])
def test_override_commits_with_the_handlers_transaction(queue, should_fail):
    @queue.handler(limits=[ConcurrencyLimit("exports", 1)], max_retries=0)
    def job(payload):
        assert current_task().connection
        queue.admin.set_limit("exports", 4)
        assert not should_fail

    queue.add_task(job)
    assert run_due_tasks(queue) == (0 if should_fail else 1)
    assert queue.admin.get_limits()[0].count == (1 if should_fail else 4)


@with_and_without_key
def test_health_ignores_tasks_only_while_their_limit_is_exhausted(queue, make_queue, key):
    register_job(queue, RateLimit("api", 2, HOUR, key=key))
    monitor, other_app = make_queue().admin, make_queue(app="other").admin
    add_overdue_jobs(queue, 5)
    assert not monitor.health()
    assert run_due_tasks(queue) == 2
    add_overdue_jobs(queue, 2)  # No worker has seen these two.
    queue.add_task("job", {"customer": 7})
    assert monitor.health().problems == []
    assert monitor.overview().oldest_due_age is None
    assert other_app.overview().other_apps == []
    monitor.set_limit("api", 3)
    assert "has been due for 1 h" in monitor.health().problems[0]
    monitor.set_limit("api", 0)
    assert monitor.health()
    queue.add_task("unlimited", None, -HOUR)
    assert not monitor.health()


def test_health_reports_another_key_behind_an_exhausted_one(queue):
    register_job(queue, ConcurrencyLimit("customer", 1, key="customer"))
    queue.admin.set_limit("customer", 0, key=7)
    add_overdue_jobs(queue, 3)
    assert queue.admin.health()
    add_overdue_jobs(queue, 1, customer=8)
    assert not queue.admin.health()


@with_and_without_key
def test_health_reports_tasks_whose_permit_holder_is_dead(queue, make_queue, key):
    register_job(queue, ConcurrencyLimit("exports", 1, key=key))
    add_overdue_jobs(queue, 3)
    monitor, store = make_queue().admin, get_runtime(queue).store
    with keep_task_running(queue):
        assert monitor.health().problems == []
        update = store.tables.leases.update().values(renewed_at=datetime(2020, 1, 1, tzinfo=UTC))
        store.write(lambda executor: executor.execute(update))
        assert monitor.overview().oldest_due_age >= 3600


@pytest.mark.only("sqlite", reason="the output does not depend on the database")
def test_commands_show_names_and_keys_as_text(queue, url):
    run = CommandRunner(url)
    assert run("limit", "list").stdout == "There are no limits.\n"
    register_job(queue, RateLimit("api", 5, 60, key="customer"), ConcurrencyLimit(MARKUP, 2))
    queue.admin.reset_limit("api")  # Stores the definitions.
    assert run("limit", "set", "api", 9).stdout == "The count of 'api' is 9.\n"
    assert_no_control_characters(run("limit", "set", "api", 0, "--key", ESCAPES).stdout)
    text = run("limit", "list").stdout
    assert "api\trate\tcustomer\t9\t5\t1 min\t0\t0\tjob\n" in text
    assert_no_control_characters(text)
    assert MARKUP in run.run_on_terminal("limit", "list")
    document = json.loads(run("limit", "reset", "api", "--json").stdout)
    assert (document["count"], document["key_overrides"]) == (5, {ESCAPES: 0})
    assert json.loads(run("limit", "list", "--json").stdout)[1] == document
    assert "Did you mean 'api'" in run.get_error_line("limit", "set", "apy", 1, exits=1)


def test_raised_count_reaches_a_running_worker(tmp_path, url):
    with Project(tmp_path, url) as project:
        project.write_module("""
            from taskqueue import ConcurrencyLimit

            @queue.handler(limits=[ConcurrencyLimit("all", 1)])
            def unkeyed(payload): ...

            @queue.handler(limits=[ConcurrencyLimit("each", 1, key="customer")])
            def keyed(payload): ...
        """)
        queue = project.queue
        project.start_worker()
        project.wait_until(queue.admin.get_limits, "the definitions")
        for limit_name, task_name in (("all", "unkeyed"), ("each", "keyed")):
            queue.admin.set_limit(limit_name, 0)
            task_id = queue.add_task(task_name, {"customer": 7})
            project.wait_for_status("completed", project.add_job())
            assert project.get_state(task_id) == ("pending", 0)
            if task_name == "keyed":
                assert "limits" in project.run_process_command("--id", task_id, code=1)
            queue.admin.reset_limit(limit_name)
            project.wait_for_status("completed", task_id)


@with_and_without_key
def test_worker_stays_when_a_permit_becomes_free_after_its_claim(queue, key):
    """With a short period, the limit often opens just before the worker decides whether to wait."""
    register_job(queue, RateLimit("api", 2, 0.01, key=key))
    add_overdue_jobs(queue, 60)
    assert queue.process_pending_tasks(limit=None, max_time=60).completed == 60
