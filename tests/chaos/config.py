"""The parameters of a chaos run.

The seed determines the tasks and the faults, but not their timing.
"""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class LimitDefinition(NamedTuple):
    count: int
    period: float | None = None  # None for a concurrency limit.
    key: str | None = None


# By handler name.
LIMITS = {
    "concurrency_limited": LimitDefinition(2),
    "keyed_concurrency_limited": LimitDefinition(1, key="tenant"),
    "rate_limited": LimitDefinition(5, 0.25),
    "keyed_rate_limited": LimitDefinition(2, 0.25, "tenant"),
    "batch_write": LimitDefinition(2),
}
PAUSED_TYPE = "pausable"
LIBRARY_CONCURRENCY = 3
FAILING_MAX_RETRIES = 2  # `max_retries` of the handler that always raises.
CONCURRENCY_LEVELS = (4, 1)  # `--concurrency` of the CLI workers, in rotation.
STACK_DUMP_SIGNAL = getattr(signal, "SIGUSR1", None)  # Windows has none.
STARTUP_TIMEOUT_SECONDS = 90  # For workers and cluster nodes to start, and producers to catch up.
POISON_MAX_RETRIES = 1  # `max_retries` of the handler that kills its own process.


@dataclass(frozen=True)
class ChaosConfig:
    """All durations are in seconds."""

    faults: int = 100
    tasks: int = 20_000
    seed: int = 1
    lease: float = 3
    # Mean time between faults. Most faults last longer, so they overlap.
    interval: float = 0.45
    tolerance: float = 1  # Added to each guaranteed time limit, to allow for machine load.
    drain_timeout: float = 60  # The final drain stops when no task has finished for this long.
    # "work" runs `taskqueue work`, "cron" runs `taskqueue process` repeatedly, and "library" calls
    # `process_pending_tasks` in a loop.
    worker_roles: Sequence[str] = ("work", "work", "library", "work", "cron")
    # None selects every fault that applies to the engine.
    fault_names: Sequence[str] | None = None
    scenario_names: Sequence[str] | None = None  # None selects every scenario.
    module: str = "tests.chaos.application"
