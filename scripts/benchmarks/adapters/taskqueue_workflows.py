"""taskqueue with default settings, for the `workflows` suite."""

from collections.abc import Iterable
from datetime import timedelta

from scripts.benchmarks.adapters import Payload, build_payload
from scripts.benchmarks.adapters.taskqueue_default import install, noop, queue
from scripts.benchmarks.adapters.variants import run_durable_steps
from scripts.benchmarks.peak_memory import get_peak_megabytes
from taskqueue import NewTask, current_task

__all__ = ["install", "queue"]

empty_handler = queue.handler("configured")(noop)
steps = queue.handler("steps")(run_durable_steps)


@queue.handler
def sleeping(payload):
    current_task().sleep("delay", timedelta(days=30))


def add_batches(batches: Iterable[Iterable[Payload]]) -> None:
    for batch in batches:
        queue.add_tasks(map(steps.task, batch))


def add_chain(task_count: int) -> None:
    chain: list[NewTask] = []
    for number in range(task_count):
        chain.append(empty_handler.task(build_payload(number), depends_on=chain[-1:]))
    queue.add_tasks(chain)


def add_fan_in(task_count: int) -> float:
    """Return the peak megabytes of this process."""
    dependencies = (empty_handler.task(build_payload(number)) for number in range(task_count - 1))
    queue.add_task(empty_handler, build_payload(task_count - 1), depends_on=dependencies)
    return get_peak_megabytes()


def suspend_one_task() -> None:
    queue.add_task(sleeping, build_payload(0))
    queue.process_pending_tasks()
