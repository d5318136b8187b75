"""django-ox, tuned: quiet logs, persistent connections, four threads."""

from collections.abc import Iterable

from django.core.management import call_command
from django.db import connection
from django.tasks import task

from scripts.benchmarks.adapters import HANDLER_NAME, Payload, record_run
from scripts.benchmarks.adapters.django_settings import configure_django

configure_django(["django_ox"], {"BACKEND": "django_ox.backend.OxBackend"})


@task
def noop(payload):
    record_run(payload["n"])


@task
def write(payload):
    record_run(payload["n"])
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO written (n) VALUES (%s)", [payload["n"]])


handler = globals()[HANDLER_NAME]


def install() -> None:
    call_command("migrate", verbosity=0)


def add_each(payloads: Iterable[Payload]) -> None:
    for payload in payloads:
        handler.enqueue(payload)


def add_batches(batches: Iterable[list[Payload]]) -> None:
    from django_ox.bulk import enqueue_many  # Must be imported after django.setup().

    for batch in batches:
        enqueue_many(handler, [([payload], {}) for payload in batch])


def run_worker() -> None:
    call_command("ox_worker", verbosity=0, concurrency=4)


def run_once() -> None:
    call_command("ox_worker", verbosity=0, batch=True)
