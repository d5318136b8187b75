"""The options of the variant that BENCH_HANDLER selects, for the library and Django adapters."""

from scripts.benchmarks.adapters import HANDLER_NAME, Payload
from scripts.benchmarks.adapters.steps import record_step, run_steps
from scripts.benchmarks.limit_counts import CONCURRENCY_LIMIT, RATE_LIMIT
from taskqueue import ConcurrencyLimit, RateLimit, TaskQueue, current_task

ROOT_TASK_ID = 1  # The first task in a new table.

HANDLER_OPTIONS = {
    "delete_on_success": {"delete_on_success": True},
    "half failing": {"backoff": 3600},
    "max_retries=0": {"max_retries": 0},
    "concurrency limit": {"limits": [ConcurrencyLimit("all", CONCURRENCY_LIMIT)]},
    "rate limit": {"limits": [RateLimit("all", RATE_LIMIT)]},
}.get(HANDLER_NAME, {})

# Returns the options of the task with the number `n`.
build_task_options = {
    "unique_key": lambda n: {"unique_key": f"key {n}"},
    "lock_key, one each": lambda n: {"lock_key": f"key {n}"},
    "lock_key, 1,000 keys": lambda n: {"lock_key": f"key {n % 1000}"},
    "lock_key, one for all": lambda n: {"lock_key": "key"},
    "fairness_key, 10 keys": lambda n: {"fairness_key": f"key {n % 10}"},
    "fairness_key, 10,000 keys": lambda n: {"fairness_key": f"key {n % 10_000}"},
    "metadata": lambda n: {"metadata": {"request_id": f"request {n}"}},
    "dependencies": lambda n: {"depends_on": [ROOT_TASK_ID]},
}.get(HANDLER_NAME, lambda n: {})


def add_root_task(queue: TaskQueue) -> None:
    """Add the task on which all others depend, if the variant has dependencies."""
    if HANDLER_NAME == "dependencies":
        queue.add_task("background")


def run_durable_steps(payload: Payload) -> None:
    task = current_task()
    run_steps(payload, lambda name, index: task.run_step(name, record_step, index))
