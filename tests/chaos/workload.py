"""The scenarios: groups of tasks that a producer adds together, for `application.py`'s handlers."""

import itertools
import random
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from taskqueue import NewTask
from tests.chaos.config import PAUSED_TYPE

TIMEOUT_HANDLERS = ("timeout", "async_timeout", "ledger_timeout", "stuck_timeout")
_KEY_COUNT = 4  # Of lock keys, tenants and fairness keys.
_TASKS_PER_UNIQUE_KEY = 200  # The key changes, so that a later add cannot hide a dropped one.
_UNREACHED_SECONDS = 86_400  # Longer than any run.


class TaskFactory:
    """Builds tasks with distinct payload keys, and collects the keys of one enqueue call."""

    def __init__(self, name: str, rng: random.Random) -> None:
        self.random = rng
        self.keys: list[str] = []
        self.unique_keys: dict[str, str] = {}  # By payload key.
        self._name = name
        self._key_counter = itertools.count()

    def begin_call(self) -> None:
        self.keys, self.unique_keys = [], {}

    def generate_key(self) -> str:
        return f"{self._name} {next(self._key_counter)}"

    def build_task(
        self, name: str, fields: dict[str, Any] | None = None, **options: Any
    ) -> NewTask:
        """The payload fields "delay" and "expires_after" also set the task's times."""
        payload = {"key": self.generate_key(), **(fields or {})}
        self.keys.append(payload["key"])
        scheduled_at, expires_at = (
            timedelta(seconds=payload[field]) if field in payload else None
            for field in ("delay", "expires_after")
        )
        return NewTask(name, payload, scheduled_at, expires_at, **options)

    def build_dependent(
        self, dependencies: list[NewTask], on_dependency_failure: str = "cancel"
    ) -> NewTask:
        fields = {
            "dependency_keys": [task.payload["key"] for task in dependencies],
            "on_dependency_failure": on_dependency_failure,
        }
        return self.build_task(
            "dependent",
            fields,
            depends_on=dependencies,
            on_dependency_failure=on_dependency_failure,
        )

    def build_duplicates(self) -> list[NewTask]:
        """Return two tasks with one `unique_key`, which the other producer also uses."""
        key = self.generate_key()
        unique_key = self.unique_keys[key] = str(next(self._key_counter) // _TASKS_PER_UNIQUE_KEY)
        payload = {"key": key, "unique_key": unique_key}
        return [NewTask("unique", payload, unique_key=unique_key) for _ in range(2)]


class Scenario(NamedTuple):
    weight: float  # Relative frequency. Slow and large scenarios have low weights.
    build_tasks: Callable[[TaskFactory], list[NewTask]]


def _build_single(name: str, factory: TaskFactory, **fields: Any) -> list[NewTask]:
    """A field whose value is a pair gets a random number in that range."""
    values = {
        field: factory.random.uniform(*value) if isinstance(value, tuple) else value
        for field, value in fields.items()
    }
    options = {}
    if name.endswith("locked"):
        options["lock_key"] = f"{name} {factory.random.randrange(_KEY_COUNT)}"
    if name in ("poison", PAUSED_TYPE):
        options["type"] = name  # The library worker has no supervisor, so it skips "poison".
    return [factory.build_task(name, values, **options)]


def _build_burst(name: str, factory: TaskFactory) -> list[NewTask]:
    """Return enough tasks to exhaust the handler's limit."""
    return [factory.build_task(name, {"tenant": n % 2, "seconds": 0.01}) for n in range(10)]


def _build_tenant_backlog(factory: TaskFactory) -> list[NewTask]:
    fairness_key = factory.random.randrange(_KEY_COUNT)
    return [factory.build_task("fair", fairness_key=fairness_key) for _ in range(8)]


def _build_chain(factory: TaskFactory) -> list[NewTask]:
    first_task = factory.build_task("slow_ledger_write", {"seconds": 0.02})
    return [factory.build_dependent([factory.build_dependent([first_task])])]


def _build_fan_in(factory: TaskFactory) -> list[NewTask]:
    names = "noop", "noop", "ledger_write", "own_transaction", "batch_write", "flaky"
    return [factory.build_dependent([factory.build_task(name) for name in names])]


def _build_failed_dependency(factory: TaskFactory) -> list[NewTask]:
    dependencies = [factory.build_task("failing"), factory.build_task("noop")]
    return [
        factory.build_dependent([factory.build_dependent(dependencies)]),
        factory.build_dependent(dependencies, on_dependency_failure="run"),
    ]


def _build_parent(factory: TaskFactory) -> list[NewTask]:
    subtask_keys = [factory.generate_key() for _ in range(3)]
    return [factory.build_task("parent", {"subtask_keys": subtask_keys})]


def _build_batch(behavior: str | None, factory: TaskFactory) -> list[NewTask]:
    tasks = [factory.build_task("batch_write") for _ in range(7)]
    if behavior:
        options = {"max_retries": 1} if behavior == "batch_raise" else {}
        task = factory.build_task("batch_write", {"behavior": behavior}, **options)
        tasks.insert(factory.random.randrange(len(tasks)), task)
    return tasks


# The weight and the payload fields of each scenario of one task, by handler name.
_SINGLE_TASKS = {
    "noop": (15_000, {}),
    "async_sleep": (1300, {"seconds": 0.002}),
    "ledger_write": (900, {}),
    "locked": (300, {"seconds": 0.005}),
    "pausable": (150, {}),
    "own_transaction": (120, {}),
    "flaky": (100, {}),
    "at_most_once": (100, {"seconds": 0.02}),
    "chain": (60, {}),
    "expiring": (60, {"expires_after": (0.001, 0.5)}),
    "steps": (30, {"seconds": 0.1}),
    "signalled": (30, {}),
    "slow_ledger_write": (25, {"seconds": (0.3, 1)}),
    "slow_locked": (25, {"seconds": (0.3, 1)}),
    "failing": (20, {}),
    "cancel_race": (20, {"seconds": (0, 0.1)}),
    "cancel_pending": (20, {"delay": _UNREACHED_SECONDS}),
    "expiring_retry": (10, {"expires_after": 2}),
    "cancel_running": (6, {"seconds": _UNREACHED_SECONDS}),
    "timeout": (4, {"seconds": _UNREACHED_SECONDS}),
    "async_timeout": (3, {"seconds": _UNREACHED_SECONDS}),
    "stuck_timeout": (2, {"seconds": _UNREACHED_SECONDS}),
    "ledger_timeout": (1, {"seconds": _UNREACHED_SECONDS}),
    "poison": (1, {}),
}
SCENARIOS = {
    **{
        name: Scenario(weight, partial(_build_single, name, **fields))
        for name, (weight, fields) in _SINGLE_TASKS.items()
    },
    "delayed": Scenario(150, partial(_build_single, "noop", delay=(0, 1))),
    "unique": Scenario(60, TaskFactory.build_duplicates),
    "concurrency limit": Scenario(10, partial(_build_burst, "concurrency_limited")),
    "keyed concurrency limit": Scenario(10, partial(_build_burst, "keyed_concurrency_limited")),
    "rate limit": Scenario(8, partial(_build_burst, "rate_limited")),
    "keyed rate limit": Scenario(8, partial(_build_burst, "keyed_rate_limited")),
    "fairness": Scenario(15, _build_tenant_backlog),
    "dependency chain": Scenario(15, _build_chain),
    "fan-in": Scenario(10, _build_fan_in),
    "failed dependency": Scenario(8, _build_failed_dependency),
    "subtasks": Scenario(12, _build_parent),
    "batch": Scenario(25, partial(_build_batch, None)),
    "batch with a failure": Scenario(5, partial(_build_batch, "batch_fail")),
    "batch with an exception": Scenario(3, partial(_build_batch, "batch_raise")),
    "batch with a cancel": Scenario(4, partial(_build_batch, "batch_cancel")),
}
