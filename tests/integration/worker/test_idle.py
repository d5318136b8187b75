"""How an idle worker detects new tasks: notifications and polling."""

import os
import signal
import time
from datetime import timedelta
from itertools import pairwise

import pytest

# An idle runner's polling interval doubles until it reaches --poll. This starts it at --poll.
DISABLE_POLLING_SOURCE = """
    from taskqueue._worker.runner import pacing
    pacing._FIRST_POLL_DELAY_SECONDS = 3600
"""


def start_idle_worker(project):
    # On SQLite, a lease renewal also wakes it.
    project.write_module(DISABLE_POLLING_SOURCE, lease=3600)
    first_id = project.add_job()
    worker = project.start_worker("--poll", "1h", "--grace", "1h")
    project.wait_for_status("completed", first_id)
    time.sleep(0.5)
    return worker


@pytest.mark.only("postgresql", "sqlite", "mysql")
def test_a_new_task_wakes_a_worker(project, engine_id):
    if engine_id == "generic" or engine_id.startswith("mysql"):
        pytest.skip("MySQL and the generic path only poll.")
    project.queue.add_task("unhandled", priority=1)  # It stays the first ready task.
    worker = start_idle_worker(project)

    def add_in_transaction():
        with project.engine.begin() as connection:
            task_id = project.add_job({"connection": connection})
            time.sleep(0.2)
        return task_id

    def add_beside_uncommitted_task():
        if engine_id == "sqlite":  # It has one writer at a time.
            return project.add_job()
        with project.engine.connect() as connection:
            project.add_job({"connection": connection})
            time.sleep(0.1)
            project.wait_for_status("completed", task_id := project.add_job())
        return task_id

    for add in (
        add_beside_uncommitted_task,
        lambda: project.add_job(),
        lambda: project.add_jobs(3)[-1],
        add_in_transaction,
        lambda: project.add_job({"scheduled_at": timedelta(seconds=0.5)}),
    ):
        project.wait_for_status("completed", add())
        time.sleep(0.2)  # Notifications in quick succession are coalesced.
    [warning] = worker.stop().splitlines()
    assert "'unhandled'" in warning


@pytest.mark.only("postgresql")
def test_notifications_resume_after_listener_connection_is_terminated(project):
    start_idle_worker(project)
    other_sessions_clause = (
        "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    assert project.execute_sql(
        f"SELECT pg_terminate_backend(pid) {other_sessions_clause} AND query ILIKE 'LISTEN%%'"
    )
    project.wait_until(
        lambda: project.add_job() and len(project.get_started_ids()) > 1, "a wake-up"
    )


def test_idle_child_exits_immediately_on_sigterm(sqlite_project):
    worker = start_idle_worker(sqlite_project)
    [start] = sqlite_project.get_events("start")
    os.kill(start["pid"], signal.SIGTERM)
    sqlite_project.wait_for_exit(start["pid"])
    assert worker.stop() == ""


def test_polling_finds_a_task_that_was_added_by_plain_sql(project):
    worker = project.start_worker("--poll", 0.05)
    project.wait_for_status("completed", project.add_job())
    project.execute_sql("INSERT INTO tasks (name) VALUES ('job')")
    project.wait_until(lambda: len(project.get_events("end")) == 2, "the task to run")
    assert worker.stop() == ""


SLOW_POLLING_SOURCE = """
    from taskqueue._worker.runner import claim_loop

    def poll_slowly(*arguments, poll=claim_loop.poll_for_tasks):
        record_event("poll", at=time.monotonic())
        time.sleep(0.06)
        return poll(*arguments)

    claim_loop.poll_for_tasks = poll_slowly
"""


def test_worker_backs_off_after_slow_poll_and_still_finds_tasks(sqlite_project):
    sqlite_project.write_module(SLOW_POLLING_SOURCE, database=f"{sqlite_project.url}?wakeups=off")
    sqlite_project.start_worker("--poll", 0.01)
    sqlite_project.wait_until(lambda: len(sqlite_project.get_events("poll")) >= 3, "three polls")
    poll_times = [poll["at"] for poll in sqlite_project.get_events("poll")]
    assert min(later - earlier for earlier, later in pairwise(poll_times)) > 0.6
    sqlite_project.wait_for_status("completed", sqlite_project.add_job())


def test_task_without_handler_stays_pending_until_a_worker_has_one(sqlite_project):
    new_id = sqlite_project.queue.add_task("new", priority=1)
    old_worker = sqlite_project.start_worker()
    sqlite_project.wait_for_status("completed", *sqlite_project.add_jobs(3))
    assert sqlite_project.get_state(new_id) == ("pending", 0)
    sqlite_project.write_module("queue.handler('new')(lambda payload: None)")
    sqlite_project.run_process_command()
    assert sqlite_project.get_state(new_id) == ("completed", 1)
    assert old_worker.stop().count("'new'") == 1


FREQUENT_STATISTICS_SOURCE = """
    from taskqueue._worker import bootstrap
    from taskqueue._worker.maintenance import run_recorder

    bootstrap.WRITE_INTERVAL_SECONDS = run_recorder.WRITE_INTERVAL_SECONDS = 0.1
"""


@pytest.mark.only("mysql")
def test_an_idle_worker_makes_at_most_ten_queries_a_second(project):
    def get_query_count(connection):
        return int(connection.exec_driver_sql("SHOW GLOBAL STATUS LIKE 'Questions'").one()[1])

    project.write_module(FREQUENT_STATISTICS_SOURCE)
    project.start_worker()
    project.wait_for_status("completed", project.add_job())
    project.wait_until(lambda: project.queue.admin.get_statistics().handlers, "its last write")
    time.sleep(1)
    with project.engine.connect() as connection:
        started_at, initial_count = time.monotonic(), get_query_count(connection)
        time.sleep(5)  # The longest interval of a maintenance thread.
        query_count = get_query_count(connection) - initial_count - 1
    assert 0 < query_count <= 10 * (time.monotonic() - started_at)
