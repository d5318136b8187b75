"""Injects overlapping faults until the configured number has been applied."""

import faulthandler
import math
import random
import sys
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic

import psutil

from tests.chaos.config import STARTUP_TIMEOUT_SECONDS
from tests.chaos.faults import (
    FAULT_TYPES,
    ChaosEnvironment,
    FaultContext,
    FaultNotApplied,
    FaultType,
)

_COOLDOWN_SECONDS = 0.1  # Between two faults on the same worker.
_TASK_START_TIMEOUT_SECONDS = 0.5  # How long a fault waits for its worker to start a task.
# No longer than the operator retries, so that the stacks are dumped while a stall lasts.
_PROGRESS_TIMEOUT_SECONDS = STARTUP_TIMEOUT_SECONDS


class FaultInjector:
    def __init__(self, environment: ChaosEnvironment) -> None:
        self._environment = environment
        self._config = config = environment.record.config
        self._random = random.Random(config.seed)
        self._fault_types = [
            FAULT_TYPES[name]
            for name in config.fault_names or FAULT_TYPES
            if FAULT_TYPES[name].is_applicable(environment)
        ]
        # Inject each type once before choosing at random, so that a short run covers them all.
        self._pending_faults = self._random.sample(self._fault_types, len(self._fault_types))
        self._running_faults: dict[Future[None], FaultType] = {}

    def run(self) -> None:
        applied_faults = self._environment.record.faults
        started_at = monotonic()
        with ThreadPoolExecutor(len(self._environment.workers) + 2, "chaos-fault") as pool:
            while len(applied_faults) < self._config.faults or self._running_faults:
                last_progress_at = applied_faults[-1].end if applied_faults else started_at
                if monotonic() > last_progress_at + _PROGRESS_TIMEOUT_SECONDS:
                    self._abort_stalled_run()
                self._collect_finished_faults()
                started_count = len(applied_faults) + len(self._running_faults)
                if started_count < self._config.faults and self._start_next_fault(pool):
                    time.sleep(self._config.interval * self._random.uniform(0.2, 1.8))
                else:
                    time.sleep(0.02)

    def _abort_stalled_run(self) -> None:
        workers = self._environment.workers
        faulthandler.dump_traceback(sys.__stderr__)
        stacks = "\n".join(worker.dump_stacks() for worker in workers)
        fault_names = [fault_type.name for fault_type in self._running_faults.values()]
        for worker in workers:
            worker.stop()  # A running fault may be waiting for the worker to exit.
        raise TimeoutError(
            f"No fault was applied for {_PROGRESS_TIMEOUT_SECONDS} s. "
            f"Running faults: {fault_names}.\n{stacks}"
        )

    def _collect_finished_faults(self) -> None:
        for future in [future for future in self._running_faults if future.done()]:
            fault_type = self._running_faults.pop(future)
            try:
                future.result()
            except FaultNotApplied, psutil.NoSuchProcess:
                self._pending_faults.append(fault_type)

    def _start_next_fault(self, pool: ThreadPoolExecutor) -> bool:
        """Start the first pending fault that has a target. Return whether there was one."""
        has_target = any(map(self._find_targets, self._pending_faults))
        if not has_target and len(self._pending_faults) < len(self._fault_types):
            weights = [fault_type.weight for fault_type in self._fault_types]
            self._pending_faults += self._random.choices(self._fault_types, weights)
        for fault_type in self._pending_faults:
            if targets := self._find_targets(fault_type):
                self._pending_faults.remove(fault_type)
                rng = random.Random(self._random.random())
                if worker := rng.choice(targets):
                    worker.next_fault_at = math.inf
                context = FaultContext(fault_type.name, self._environment, worker, rng)
                self._running_faults[pool.submit(_inject_fault, fault_type, context)] = fault_type
                return True
        return False

    def _find_targets(self, fault_type: FaultType) -> Sequence:
        if not fault_type.roles:
            return [None] if all(other.roles for other in self._running_faults.values()) else []
        available_workers = (
            worker
            for worker in self._environment.workers
            if worker.is_ready and worker.next_fault_at < monotonic()
        )
        return [worker for worker in available_workers if worker.role in fault_type.roles]


def _inject_fault(fault_type: FaultType, context: FaultContext) -> None:
    if (worker := context.worker) is None:
        return fault_type.inject(context)
    try:
        worker.started_task.clear()
        worker.started_task.wait(_TASK_START_TIMEOUT_SECONDS)
        if not worker.is_ready:
            raise FaultNotApplied
        return fault_type.inject(context)
    finally:
        worker.next_fault_at = monotonic() + _COOLDOWN_SECONDS
