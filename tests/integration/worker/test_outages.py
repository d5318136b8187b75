"""A worker waits for an unavailable database, and resumes when it is available again."""

import time

import pytest
import sqlalchemy as sa

from tests.support.project import Project

pytestmark = pytest.mark.only("postgresql", "mysql")

LEASE_SECONDS = 3
OUTAGE_MESSAGE = "Waiting for the database"


@pytest.fixture
def project(tmp_path, own_server):
    with own_server.create_temporary_database() as url, Project(tmp_path, url) as project:
        project.write_module(lease=LEASE_SECONDS)
        yield project


def test_outage_while_handlers_finish_repeats_no_task(project, own_server):
    finishing_ids = [project.add_job(gate="down"), project.add_job(gate="down", result=7)]
    long_running_id = project.add_job(gate="up")
    transactional_id = project.add_job(write=1, gate="down")
    ids = [*finishing_ids, long_running_id, transactional_id]
    worker = project.start_worker("--concurrency", 4)
    [pid] = {project.wait_until_started(task_id) for task_id in ids}
    own_server.stop()
    project.open_gate("down")
    time.sleep(1.3 * LEASE_SECONDS)
    own_server.start()
    project.run_process_command("--type", "none")  # Lease recovery ignores the type filter.
    project.open_gate("up")
    project.wait_for_status("completed", *ids)
    output = worker.stop()
    assert sorted(project.get_started_ids()) == [*ids, transactional_id]
    assert {
        event["pid"] for event in project.get_events("end") if event["id"] != transactional_id
    } == {pid}
    assert project.get_states(ids) == {("completed", 1)}
    assert project.execute_sql(f"SELECT result FROM tasks WHERE id = {finishing_ids[1]}") == [
        ("7",)
    ]
    assert project.get_ledger_entries() == [transactional_id]
    assert output.count(OUTAGE_MESSAGE) == 1, output


def test_idle_worker_logs_outage_once_resumes_and_stops_during_outage(project, own_server):
    worker = project.start_worker("--verbose", "--grace", 0.5)
    pid = project.wait_until_started(first_id := project.add_job())
    project.wait_for_status("completed", first_id)
    own_server.stop()
    time.sleep(1.3 * LEASE_SECONDS)
    own_server.start()
    project.queue.close()
    assert project.wait_until_started(project.add_job(gate="never")) == pid
    project.wait_until(lambda: "is back" in worker.output, "the end of the outage to be logged")
    assert worker.output.count(OUTAGE_MESSAGE) == 1, worker.output

    own_server.kill()
    output = worker.stop() + project.run_process_command(code=1)
    assert "Traceback" not in output
    assert sa.make_url(project.url).password not in output


def test_outage_during_exit_defers_last_outcome_to_next_run(project, own_server):
    project.write_module(
        """
        from taskqueue._worker.supervisor.supervisor import Supervisor

        def judge_later(self, judge=Supervisor.get_unresolved_task_ids):
            record_event("judging")
            wait_for_gate("down")
            return judge(self)

        Supervisor.get_unresolved_task_ids = judge_later
        """
    )
    task_id = project.add_job({"timeout": 0.2, "max_retries": 0}, gate="never")
    worker = project.start_command("process", "--limit", 1)
    project.wait_until(lambda: project.get_events("judging"), "the run to reach its limit")
    own_server.stop()
    project.open_gate("down")
    worker.wait()
    own_server.start()
    project.run_process_command()
    assert project.get_state(task_id) == ("failed", 1)


def test_process_exits_with_an_error_if_the_database_does_not_return(project, own_server):
    worker_options = ("--max-time", 6, "--concurrency", 2)
    task_id = project.add_job(gate="down", result=1)
    worker = project.start_command("process", *worker_options)
    project.wait_until_started(task_id)
    own_server.stop()
    project.open_gate("down")
    output = worker.wait(exit_code=1)
    own_server.start()
    assert "Error: Can't use the database" in output
