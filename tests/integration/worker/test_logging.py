"""A program's logging configuration must not disable taskqueue's loggers by accident."""

import subprocess
import sys

import pytest

HEADER_SOURCE = """\
import logging, logging.config
CONFIG = {
    "version": 1,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"]},
}
other_logger = logging.getLogger("other")
"""
QUEUE_SOURCE = """
from taskqueue import TaskQueue, current_task
queue = TaskQueue("sqlite:///tasks.db", max_retries=0)
queue.install()

@queue.handler
def charge(payload):
    current_task().log("calling the bank", logging.WARNING)
    other_logger.error("from another library")
    raise ValueError("declined")
"""
DICT_CONFIG_SOURCE = "logging.config.dictConfig(CONFIG)\n"
FILE_CONFIG_SOURCE = """
import io
logging.config.fileConfig(io.StringIO(
    "[loggers]\\nkeys=root\\n[handlers]\\nkeys=\\n[formatters]\\nkeys=\\n[logger_root]\\nhandlers="
))
"""
ARGUMENTS_BY_MODE = {
    "library": ["-c", "import jobs; jobs.queue.process_pending_tasks()"],
    "process": ["-m", "taskqueue", "process", "-m", "jobs"],
    "work": ["-m", "taskqueue", "work", "-m", "jobs", "--max-tasks", "1"],
}


def run_failing_task(directory, source, mode):
    """Return the standard error of a run with one failing task and one that has no handler."""
    enqueue_source = (
        "\nif not queue.get_task(1): queue.add_task(charge), queue.add_task('unhandled')\n"
    )
    stop_hook_source = (
        "queue.on_failure(lambda task, error: os.kill(os.getppid(), signal.SIGTERM))\n"
    )
    shutdown_source = f"import os, signal\n{stop_hook_source}" if mode == "work" else ""
    (directory / "jobs.py").write_text(HEADER_SOURCE + source + enqueue_source + shutdown_source)
    command = [sys.executable, *ARGUMENTS_BY_MODE[mode]]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("mode", "source"),
    [
        *((mode, QUEUE_SOURCE + DICT_CONFIG_SOURCE) for mode in ARGUMENTS_BY_MODE),
        ("library", QUEUE_SOURCE + FILE_CONFIG_SOURCE),
        (
            "library",
            "logging.getLogger('taskqueue').setLevel('INFO')\n" + DICT_CONFIG_SOURCE + QUEUE_SOURCE,
        ),
        (
            "library",
            QUEUE_SOURCE
            + "TaskQueue('sqlite:///tasks.db').process_pending_tasks()\n"
            + DICT_CONFIG_SOURCE,
        ),
    ],
    ids=[*ARGUMENTS_BY_MODE, "file_config", "before_import", "after_first_run"],
)
def test_disable_existing_loggers_does_not_affect_taskqueue(tmp_path, mode, source):
    if mode == "work" and sys.platform == "win32":
        pytest.skip("The worker is stopped by SIGTERM.")
    output = run_failing_task(tmp_path, source, mode)
    assert "failed: ValueError: declined" in output
    assert "calling the bank" in output
    assert "No handler here is named 'unhandled'" in output
    assert "from another library" not in output


@pytest.mark.parametrize("mode", ["library", "process"])
@pytest.mark.parametrize(
    "source",
    [
        "CONFIG['loggers'] = {'taskqueue': {'level': 'CRITICAL'}}\n" + DICT_CONFIG_SOURCE,
        "logging.getLogger('taskqueue').disabled = True\n",
    ],
    ids=["level", "disabled"],
)
def test_a_logger_that_is_silenced_explicitly_stays_silent(tmp_path, mode, source):
    assert "declined" not in run_failing_task(tmp_path, QUEUE_SOURCE + source, mode)


def test_a_logger_that_is_disabled_after_dict_config_stays_silent(tmp_path):
    source = QUEUE_SOURCE + DICT_CONFIG_SOURCE + "logging.getLogger('taskqueue').disabled = True\n"
    assert "declined" not in run_failing_task(tmp_path, source, "process")
