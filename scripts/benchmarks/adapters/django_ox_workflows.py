"""django-ox with dependencies (its `oxpull` app), tuned: also a short polling interval."""

from django.core.management import call_command
from django.db import transaction
from django.tasks import task

from scripts.benchmarks.adapters import HANDLER_NAME, build_payload, record_run
from scripts.benchmarks.adapters.django_settings import configure_django
from scripts.benchmarks.limit_counts import PEER_POLL_SECONDS

THREAD_COUNTS = {"chain": 1, "fan_in": 4}

configure_django(
    ["django_ox", "oxpull"],
    {
        "BACKEND": "oxpull.backend.OxpullBackend",
        "OPTIONS": {
            "WORKFLOWS": True,
            "WORKER_CLASS": "oxpull.worker.OxpullWorker",
            "SCHEDULES": {
                "oxpull-workflow-reconcile": {
                    "task": "oxpull.workflows.reconcile",
                    "cron": "* * * * *",
                }
            },
        },
    },
)

from oxpull import workflows  # noqa: E402  Must be imported after django.setup().


@task
def noop(payload):
    record_run(payload["n"])


def install() -> None:
    call_command("migrate", verbosity=0)


def add_chain(task_count: int) -> None:
    _add_workflow([[], *([number] for number in range(task_count - 1))])


def add_fan_in(task_count: int) -> None:
    _add_workflow([*([] for _ in range(task_count - 1)), list(range(task_count - 1))])


def run_worker() -> None:
    call_command(
        "ox_worker",
        verbosity=0,
        concurrency=THREAD_COUNTS[HANDLER_NAME],
        interval=PEER_POLL_SECONDS,
    )


@transaction.atomic
def _add_workflow(dependencies_by_task: list[list[int]]) -> None:
    workflow = workflows.create("bench")
    for number, dependencies in enumerate(dependencies_by_task):
        workflow.add(str(number), noop, build_payload(number), depends_on=map(str, dependencies))
    workflow.seal()
