"""taskqueue through the `django.tasks` API, with the same Django settings as django-ox."""

from collections.abc import Iterable

from django.core.management import call_command
from django.db import connection
from django.tasks import Task, task

from scripts.benchmarks.adapters import HANDLER_NAME, Payload, build_payload, record_run
from scripts.benchmarks.adapters.actions import measure_call
from scripts.benchmarks.adapters.django_settings import configure_django
from scripts.benchmarks.adapters.variants import (
    HANDLER_OPTIONS,
    add_root_task,
    build_task_options,
    run_durable_steps,
)
from taskqueue.django import get_queue

configure_django(["taskqueue.django"], {"BACKEND": "taskqueue.django.Backend"})


@task(**HANDLER_OPTIONS)
def noop(payload):
    record_run(payload["n"])


@task
async def handle_async(payload):
    record_run(payload["n"])


@task(atomic=True)
def write(payload):
    record_run(payload["n"])
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO written (n) VALUES (%s)", [payload["n"]])


@task
def steps(payload):
    run_durable_steps(payload)


_TASKS = {"async handler": handle_async, "connection": write, "steps": steps}

queue = get_queue()


@queue.handler
def background(payload):
    """The root task of the dependencies, which the run counter ignores."""


def install() -> None:
    call_command("migrate", verbosity=0)
    add_root_task(queue)


def add_each(payloads: Iterable[Payload]) -> None:
    for payload in payloads:
        _configure_task(payload).enqueue(payload)


def add_batches(batches: Iterable[Iterable[Payload]]) -> None:
    for batch in batches:
        queue.add_tasks(_configure_task(payload).task(payload) for payload in batch)


def measure_django_enqueue(count: int) -> tuple[float, float]:
    return measure_call(lambda: add_each(map(build_payload, range(count))))


def _configure_task(payload: Payload) -> Task:
    django_task = _TASKS.get(HANDLER_NAME, noop)
    options = build_task_options(payload["n"])
    return django_task.using(**options) if options else django_task
