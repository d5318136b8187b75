"""`--max-memory`."""

import os

import pytest

from taskqueue import InvalidSetting
from taskqueue._cli.value_types import parse_size


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("500M", 500 * 2**20),
        ("1.5G", 3 * 2**29),
        ("512MiB", 2**29),
        (" 2 gb", 2 * 10**9),
        ("100B", 100),
        ("0", 0),
    ],
)
def test_size_is_parsed(text, expected):
    assert parse_size(text) == expected


@pytest.mark.parametrize("text", ["500", "", "-1G", "M", "1,5G", "5X", "infG", "9" * 400 + "G"])
def test_invalid_size_is_refused_with_an_example(text):
    with pytest.raises(InvalidSetting, match="500M"):
        parse_size(text)


def test_child_is_replaced_after_its_running_tasks_end(sqlite_project):
    project = sqlite_project
    project.write_module("""
        leaked = []

        @queue.handler
        def leak(payload):
            leaked.append(b"x" * 200 * 2**20)
    """)
    sibling_id = project.add_job(gate="gate")
    worker = project.start_worker("--max-memory", "200M", "--concurrency", 2, "-v")
    first_pid = project.wait_until_started(sibling_id)
    assert project.wait_until_started(project.add_job()) == first_pid
    project.wait_for_status("completed", project.queue.add_task("leak"))
    project.wait_until(lambda: "will be replaced" in worker.output, "the limit to be exceeded")
    next_id = project.add_job()
    project.open_gate("gate")
    assert project.wait_until_started(next_id) != first_pid
    project.wait_for_status("completed", sibling_id)
    assert project.get_started_ids().count(sibling_id) == 1
    assert "WARNING" not in worker.stop()


def test_limit_below_the_initial_size_warns_and_makes_progress(sqlite_project):
    project = sqlite_project
    task_ids = project.add_jobs(2)
    output = project.run_process_command(env=os.environ | {"TASKQUEUE_MAX_MEMORY": "1M"})
    assert "--max-memory (1.0 MiB), before its first task" in output
    assert project.get_states(task_ids) == {("completed", 1)}
    assert len({event["pid"] for event in project.get_events("start")}) == 2
