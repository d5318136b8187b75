"""A SQLite file that is deleted or replaced while it is in use."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from taskqueue import SchemaError, TaskQueue
from tests.support.drivers import create_database_argument
from tests.support.project import Project

pytestmark = pytest.mark.only("sqlite", reason="needs a file")

SUFFIXES = ("", "-wal", "-shm")


def delete_database(url, suffixes=SUFFIXES):
    for suffix in suffixes:
        Path(sa.make_url(url).database + suffix).unlink(missing_ok=True)


def install_in_other_process(url):
    subprocess.run([sys.executable, "-m", "taskqueue", "install", "--url", url], check=True)


@pytest.mark.parametrize(
    ("driver", "suffixes"), [("url", SUFFIXES), ("url", [""]), ("pysqlite", SUFFIXES)]
)
def test_producer_reopens_reinstalled_file(url, driver, suffixes):
    install_in_other_process(url)
    queue = TaskQueue(create_database_argument(url, driver))
    queue.add_task("old")
    delete_database(url, suffixes)
    install_in_other_process(url)

    queue.add_task("new")

    with TaskQueue(url) as other_queue:
        assert [task.name for task in other_queue.get_pending_tasks()] == ["new"]


def test_producer_does_not_write_to_deleted_file(url, queue):
    queue.add_task("old")
    delete_database(url)

    with pytest.raises(SchemaError, match="not installed"):
        queue.add_task("lost")


def test_worker_serves_renamed_file_and_exits_without_one(tmp_path, url):
    with Project(tmp_path, url) as project:
        project.write_module(lease=2)
        worker = project.start_worker("--poll", 600)  # Only the file watch can wake it.
        project.wait_for_status("completed", project.add_job())
        project.engine.dispose()
        replacement_path = tmp_path / "replacement.db"
        install_in_other_process(f"sqlite:///{replacement_path}")

        worker.signal_process_tree(signal.SIGSTOP)
        delete_database(url, SUFFIXES[1:])
        replacement_path.rename(sa.make_url(url).database)
        worker.signal_process_tree(signal.SIGCONT)

        for _ in range(2):
            project.wait_for_status("completed", project.add_job())
        delete_database(url)
        assert "not installed" in worker.wait(exit_code=1)
