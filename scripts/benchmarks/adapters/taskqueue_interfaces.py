"""The variants of `taskqueue_options`, through the library, the CLI and the dashboard.

Each `measure_` action takes a task count, and returns the result of `measure_call`. Commands and
requests run in this process, so their times exclude Python's startup.
"""

import contextlib
import html
import json
import re
import sys
from collections.abc import Callable

from scripts.benchmarks.adapters import HANDLER_NAME, build_payload, run_counter, taskqueue_options
from scripts.benchmarks.adapters.actions import add_at_once, measure_call
from scripts.benchmarks.adapters.taskqueue_options import build_task, queue
from scripts.benchmarks.adapters.variants import build_task_options
from taskqueue import Schedule
from tests.support.waiting import wait_until

_OPTION_FORMATTERS = {"fairness_key": str, "metadata": json.dumps, "depends_on": lambda ids: ids[0]}

# Connect before any timing starts, since a fixed cost would hide the growth of the time per task.
queue.get_pending_tasks(1)


def measure_library(count: int) -> tuple[float, float]:
    queue.process_pending_tasks(only_type="absent")  # Imports the runner.
    return measure_call(lambda: queue.process_pending_tasks(limit=None))


def measure_add_tasks(count: int) -> tuple[float, float]:
    return measure_call(lambda: add_at_once(taskqueue_options, count))


def measure_add(count: int) -> tuple[float, float]:
    from taskqueue._cli import cli

    def add_task(number: int) -> None:
        options = [
            f"--{name.replace('_', '-')}={_OPTION_FORMATTERS[name](value)}"
            for name, value in build_task_options(number).items()
        ]
        command = ["add", "configured", json.dumps(build_payload(number)), *options]
        cli([*command, "-m", taskqueue_options.__name__], standalone_mode=False)

    with contextlib.redirect_stdout(sys.stderr):
        return _measure_each(add_task, count)


def measure_import(count: int) -> tuple[float, float]:
    from scripts.benchmarks.adapters.taskqueue_import import import_file

    options = ["--fairness-key-column", "n"] if HANDLER_NAME.startswith("fairness_key") else []
    return import_file(count, "csv", "configured", *options, module=taskqueue_options.__name__)


def measure_new_task(count: int) -> tuple[float, float]:
    _, submit_form = _open_dashboard()

    def add_task(number: int) -> None:
        submit_form(
            "/tasks/new",
            handler="configured",
            rendered_handler="configured",
            payload=json.dumps(build_payload(number)),
            **build_task_options(number),
        )

    return _measure_each(add_task, count)


def measure_run_now(count: int) -> tuple[float, float]:
    read_page, submit_form = _open_dashboard()
    paths = []
    for number in range(count):
        queue.schedules.add(Schedule(f"s{number}", "0 3 1 1 *", build_task(build_payload(number))))
        page = read_page(f"/schedules/show?name=s{number}")
        paths.append(html.unescape(re.search(r'"(/schedules/run\?[^"]+)"', page)[1]))

    def run_all() -> None:
        for path in paths:
            submit_form(path)
        wait_until(lambda: not run_counter.count_incorrect_runs(), "each task to run once")

    return measure_call(run_all)


def _open_dashboard() -> tuple[Callable[[str], str], Callable[..., None]]:
    """Return a function that gets a page, and one that posts a form."""
    from taskqueue.web import create_app

    client = create_app(queue, authorize=lambda request: True).test_client()
    csrf_token = re.search(r'name="csrf" value="(\w+)"', client.get("/tasks/new").text)[1]

    def submit_form(path: str, **inputs: str) -> None:
        response = client.post(path, data={"csrf": csrf_token, **inputs})
        if not response.location:
            raise RuntimeError(f"POST {path} returned {response.status}; expected a redirect")

    return lambda path: client.get(path).text, submit_form


def _measure_each(function: Callable[[int], None], count: int) -> tuple[float, float]:
    return measure_call(lambda: [function(number) for number in range(count)])
