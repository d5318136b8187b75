"""The handler body that every target runs in the `steps` measure."""

from collections.abc import Callable

from scripts.benchmarks.adapters import Payload, record_run
from scripts.benchmarks.workflow_counts import RUNS_PER_TASK, STEP_COUNT


def record_step(counter_index: int) -> int:
    """Record the step's run, and return a value for its checkpoint."""
    record_run(counter_index)
    return counter_index


def run_steps(payload: Payload, run_step: Callable[[str, int], object]) -> None:
    """`run_step(name, counter_index)` must call `record_step` as a durable step."""
    first_index = payload["n"] * RUNS_PER_TASK
    record_run(first_index)
    for step_number in range(1, STEP_COUNT + 1):
        run_step(f"step {step_number}", first_index + step_number)
