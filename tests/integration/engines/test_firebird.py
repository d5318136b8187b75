"""Error classification by the generic dialect, on Firebird."""

import pytest

from tests.support.project import Project

pytestmark = pytest.mark.only("firebird")


def test_a_worker_detects_an_outage_by_its_sqlstate(tmp_path, own_server):
    with own_server.create_temporary_database() as url, Project(tmp_path, url) as project:
        project.write_module()
        worker = project.start_worker()
        pid = project.wait_until_started(first_task_id := project.add_job())
        project.wait_for_status("completed", first_task_id)
        own_server.stop()
        project.wait_until(
            lambda: "Waiting for the database" in worker.output, "the outage's log line"
        )
        own_server.start()
        project.queue.close()
        assert project.wait_until_started(project.add_job()) == pid
