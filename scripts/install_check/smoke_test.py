"""Runs tasks and uses each extra. Copied into an environment with only the package installed."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import taskqueue
from taskqueue import Schedule, TaskQueue, TaskQueueError
from taskqueue._runtime import get_runtime

PROGRAM = Path(sys.executable).with_name("taskqueue")
DJANGO_SETTINGS = """
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.db"}}
INSTALLED_APPS = ["taskqueue.django"]
TASKS = {"default": {"BACKEND": "taskqueue.django.Backend"}}
"""

queue = TaskQueue(os.environ["SMOKE_TEST_URL"])


@queue.handler
def double(payload):
    return 2 * payload["n"]


def run_tasks() -> None:
    queue.install()
    first_id = queue.add_task(double, {"n": 1})
    assert queue.process_pending_tasks().completed == 1
    second_id = queue.add_task(double, {"n": 2})
    queue.schedules.add(Schedule("nightly", "0 3 * * *", timezone="Europe/Paris"))
    for command in ("process", "status"):
        subprocess.run([PROGRAM, command, "-m", __file__], check=True)
    assert [queue.get_task(task_id).result for task_id in (first_id, second_id)] == [2, 4]


def use_web() -> None:
    from taskqueue.web import create_app

    client = create_app(queue, authorize=lambda request: True).test_client()
    assert client.get("/").status_code == 200


def use_http() -> None:
    queue.use("http", allow=["http://127.0.0.1/unused"])


def use_mysql() -> None:
    # Does not connect.
    get_runtime(TaskQueue("mysql://127.0.0.1/unused")).store.database.get_engine()


def use_opentelemetry() -> None:
    queue.use("opentelemetry")
    queue.add_task(double, {"n": 3})
    assert queue.process_pending_tasks().completed == 1


def use_django() -> None:
    import_module("taskqueue.django")
    Path("settings.py").write_text(DJANGO_SETTINGS)
    for command in (["migrate"], ["taskqueue", "process"]):
        subprocess.run(
            [sys.executable, "-m", "django", *command, "--settings=settings"], check=True
        )


def use_reload() -> None:
    task_id = queue.add_task(double, {"n": 4})
    command = [PROGRAM, "work", "-m", __file__, "--reload"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        deadline = time.monotonic() + 60
        while worker.poll() is None and queue.get_task(task_id).result != 8:
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        worker.terminate()
        _, error_output = worker.communicate()
    if queue.get_task(task_id).result != 8:
        raise TaskQueueError(error_output)


def check_extra(name: str, use: Callable[[], object], installed: bool) -> None:
    """Assert that the extra works if installed, and otherwise that the error has the command."""
    try:
        use()
    except TaskQueueError as error:
        assert not installed and f"pip install '.[{name}]'" in str(error), error
    else:
        assert installed, f"{name} works without its extra"


if __name__ == "__main__":
    assert Path(taskqueue.__file__).is_relative_to(sys.prefix), taskqueue.__file__
    run_tasks()
    extra_checks = {
        "web": use_web,
        "mysql": use_mysql,
        "http": use_http,
        "opentelemetry": use_opentelemetry,
        "django": use_django,
        "reload": use_reload,
    }
    for name, use in extra_checks.items():
        check_extra(name, use, installed=sys.argv[1] in (name, "all"))
