"""PgBouncer in transaction mode, with the queue's default settings."""

from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from tests.support.project import Project

pytestmark = pytest.mark.only("pgbouncer")


@pytest.fixture
def project(tmp_path, url):
    with Project(tmp_path, url) as project:
        yield project


def test_four_workers_run_each_task_once(project):
    gated_ids = project.add_jobs(4, gate="all four")
    workers = []
    for task_id in gated_ids:  # Block each worker, which proves that all four claim tasks.
        workers.append(project.start_worker())
        project.wait_until_started(task_id)
    writer_ids = project.add_jobs(200, write=1)
    task_ids = [*gated_ids, *writer_ids, *project.add_jobs(2000)]
    project.open_gate("all four")
    project.wait_for_status("completed", *task_ids)
    assert [worker.stop() for worker in workers] == [""] * 4
    assert sorted(project.get_started_ids()) == task_ids
    assert project.get_ledger_entries() == writer_ids
    assert len({event["pid"] for event in project.get_events("start")}) == 4


def test_wake_ups_fall_back_to_polling(project):
    worker = project.start_worker()
    for _ in range(3):
        project.wait_for_status("completed", project.add_job())
    # A LISTEN would stay on a pooled session, and its notifications would reach other clients.
    channel_count_sql = "SELECT count(*) FROM pg_listening_channels()"
    session_count_sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    [(session_count,)] = project.execute_sql(session_count_sql)
    with ExitStack() as stack:  # Each open transaction takes another of the pool's sessions.
        for _ in range(session_count):
            assert (
                stack.enter_context(project.engine.connect()).scalar(sa.text(channel_count_sql))
                == 0
            )
    assert worker.stop() == ""
