"""The fault types. A fault is added to the record only if it was applied."""

import math
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty
from time import monotonic
from typing import Any

import psutil

from tests.chaos.config import STARTUP_TIMEOUT_SECONDS
from tests.chaos.disk import Disk
from tests.chaos.observer import Observer
from tests.chaos.read_only import reject_writes
from tests.chaos.record import Effect, Fault, Record
from tests.chaos.workers import Worker
from tests.support.proxy import COMMIT, Proxy
from tests.support.servers import Server
from tests.support.waiting import wait_until

SUPERVISED_ROLES = ("work", "cron")
ALL_ROLES = (*SUPERVISED_ROLES, "library")
_KILL_REQUEST_TIMEOUT_SECONDS = 1
_KILL_EVENT_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class ChaosEnvironment:
    server: Server
    disk: Disk | None
    workers: Sequence[Worker]
    producer_proxies: Sequence[Proxy]
    observer: Observer
    record: Record


@dataclass(frozen=True)
class FaultContext:
    """The target and the random generator of one fault injection."""

    name: str
    environment: ChaosEnvironment
    worker: Worker | None
    random: random.Random

    def draw_duration(self, minimum: float, maximum: float) -> float:
        """Return a random number of seconds, between `minimum` and `maximum` leases."""
        return self.environment.record.config.lease * self.random.uniform(minimum, maximum)

    @contextmanager
    def record_fault(self, effect: Effect | None = None, **fields: Any) -> Iterator[Fault]:
        if self.worker:
            fields |= {"workers": (self.worker.name,), "pid": self.worker.lifetime.pid}
        fault = Fault(self.name, monotonic(), effect=effect, **fields)
        yield fault
        fault.end = min(fault.end, monotonic())
        self.environment.record.faults.append(fault)


@dataclass(frozen=True)
class FaultType:
    name: str
    inject: Callable[[FaultContext], None]
    weight: float  # Relative frequency. Slow faults have low weights.
    # The worker roles that it can target. Empty for a fault that targets no worker.
    roles: Sequence[str]
    is_applicable: Callable[[ChaosEnvironment], object]


FAULT_TYPES: dict[str, FaultType] = {}


def _register_fault(
    weight: float, roles: Sequence[str] = (), is_applicable: Callable = lambda environment: True
):
    def register(inject: Callable[[FaultContext], None]) -> Callable[[FaultContext], None]:
        name = inject.__name__.replace("_", " ")
        FAULT_TYPES[name] = FaultType(name, inject, weight, roles, is_applicable)
        return inject

    return register


def _has_network(environment: ChaosEnvironment) -> bool:
    return environment.disk is None


def _has_single_primary(environment: ChaosEnvironment) -> bool:
    return _has_network(environment) and environment.server.name != "galera"


@_register_fault(14, SUPERVISED_ROLES)
def kill_child(context: FaultContext) -> None:
    child = context.worker.runner
    with context.record_fault("child crash", child_pid=child.pid):
        child.kill()


@_register_fault(7, ALL_ROLES)
def kill_worker(context: FaultContext) -> None:
    _terminate_worker(context, signal.SIGKILL)


@_register_fault(8, ALL_ROLES)
def kill_after_return(context: FaultContext) -> None:
    worker = context.worker
    worker.kill_request_path.touch()
    try:
        event = worker.kill_events.get(timeout=_KILL_REQUEST_TIMEOUT_SECONDS)
    except Empty:
        with suppress(FileNotFoundError):
            worker.kill_request_path.unlink()
            raise FaultNotApplied from None
        # A process has taken the request. A poison task may kill it before it writes the event.
        try:
            event = worker.kill_events.get(timeout=_KILL_EVENT_TIMEOUT_SECONDS)
        except Empty:
            raise FaultNotApplied from None
    is_supervised = worker.role in SUPERVISED_ROLES
    with context.record_fault("child crash" if is_supervised else "crash") as fault:
        fault.start, fault.child_pid = event.timestamp, event.pid
        for lifetime in context.environment.record.lifetimes:
            if lifetime.pid == event.pid:  # The library worker may have restarted already.
                fault.pid, lifetime.was_terminated = lifetime.pid, True
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(event.pid)
            wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE, "the process to exit")


@_register_fault(2, ALL_ROLES)
def interrupt_worker(context: FaultContext) -> None:
    _terminate_worker(context, signal.SIGINT)


@_register_fault(5, ALL_ROLES)
def freeze_worker(context: FaultContext) -> None:
    worker = context.worker
    _freeze_processes(
        context, {worker.process, worker.runner}, "unresponsive", context.draw_duration(1.5, 2)
    )


@_register_fault(18, ALL_ROLES)
def freeze_worker_briefly(context: FaultContext) -> None:
    worker = context.worker
    _freeze_processes(
        context, {worker.process, worker.runner}, "unresponsive", context.draw_duration(0.02, 0.3)
    )


@_register_fault(3, SUPERVISED_ROLES)
def freeze_supervisor(context: FaultContext) -> None:
    _freeze_processes(
        context, {context.worker.process}, "unresponsive", context.draw_duration(0.8, 2)
    )


@_register_fault(6, SUPERVISED_ROLES)
def freeze_child(context: FaultContext) -> None:
    _freeze_processes(
        context, {context.worker.runner}, "child freeze", context.draw_duration(0.2, 1)
    )


@_register_fault(16, ALL_ROLES, _has_network)
def cut_connections(context: FaultContext) -> None:
    with context.record_fault("disconnect"):
        context.worker.proxy.close_connections()


@_register_fault(3, ALL_ROLES, _has_network)
def refuse_connections(context: FaultContext) -> None:
    proxy = context.worker.proxy
    with context.record_fault("unresponsive") as fault:
        proxy.is_rejecting = True
        proxy.close_connections()
        time.sleep(context.draw_duration(0.5, 2))
        fault.end = monotonic()
        proxy.is_rejecting = False


@_register_fault(3, ALL_ROLES, _has_network)
def black_hole_connections(context: FaultContext) -> None:
    """New connections work, so the worker must replace its connections and keep its lease."""
    with context.record_fault("disconnect") as fault:
        context.worker.proxy.black_hole_connections()
        _wait_with_black_hole(context, fault)


@_register_fault(1.5, ALL_ROLES, _has_network)
def partition_worker(context: FaultContext) -> None:
    """New connections are black-holed too."""
    with context.record_fault("unresponsive") as fault:
        context.worker.proxy.is_silent = True
        _wait_with_black_hole(context, fault)


@_register_fault(18, ALL_ROLES, _has_network)
def drop_commit_reply(context: FaultContext) -> None:
    with context.record_fault("disconnect"):
        _drop_reply(context.worker.proxy, COMMIT)


@_register_fault(6, is_applicable=_has_network)
def drop_producer_reply(context: FaultContext) -> None:
    # `add_task` sends one autocommit statement and no COMMIT, so match it by its payload.
    request = context.random.choice([COMMIT, rb'\{\\?"key'])
    with context.record_fault():
        _drop_reply(context.random.choice(context.environment.producer_proxies), request)


@_register_fault(0.6, is_applicable=_has_single_primary)
def restart_database(context: FaultContext) -> None:
    _restart_server(context, context.environment.server.stop)


@_register_fault(0.9, is_applicable=_has_single_primary)
def kill_database(context: FaultContext) -> None:
    _restart_server(context, context.environment.server.kill)


@_register_fault(1.5, is_applicable=_has_network)
def make_server_read_only(context: FaultContext) -> None:
    with context.record_fault(blocks_database=True), reject_writes(context.environment.server):
        time.sleep(context.draw_duration(0.1, 1.5))


@_register_fault(2, is_applicable=lambda environment: environment.server.name == "failover")
def fail_over(context: FaultContext) -> None:
    with context.record_fault(blocks_database=True):
        context.environment.server.fail_over()


@_register_fault(1.5, is_applicable=lambda environment: environment.server.name == "galera")
def kill_node(context: FaultContext) -> None:
    nodes = context.environment.server.nodes
    node_index = context.random.randrange(len(nodes))
    affected_workers = [
        worker for worker in context.environment.workers if worker.index % len(nodes) == node_index
    ]
    names = tuple(worker.name for worker in affected_workers)
    # The other nodes reject writes until they agree on the new membership, and again while the node
    # rejoins.
    with context.record_fault(
        "unresponsive", workers=names, pid=affected_workers[0].lifetime.pid
    ) as fault:
        nodes[node_index].kill()
        wait_until(
            lambda: nodes[node_index - 1].get_cluster_size() == len(nodes) - 1,
            "the cluster membership to change",
            timeout=STARTUP_TIMEOUT_SECONDS,
        )
        fault.outages.append((fault.start, monotonic()))
        time.sleep(context.draw_duration(1.5, 2))
        rejoin_started_at = monotonic()
        nodes[node_index].start()
        fault.outages.append((rejoin_started_at, monotonic()))


@_register_fault(3, is_applicable=lambda environment: environment.disk)
def fill_disk(context: FaultContext) -> None:
    runners = [worker.runner for worker in context.environment.workers if worker.runner]
    with context.record_fault(blocks_database=True), context.environment.disk.block_writes(runners):
        time.sleep(context.draw_duration(0.1, 1.4))


class FaultNotApplied(Exception):
    """The fault had no target, so it is not recorded."""


def _terminate_worker(context: FaultContext, signal_number: int) -> None:
    lifetime, process = context.worker.lifetime, context.worker.process
    with context.record_fault("crash"):
        lifetime.was_terminated = True
        process.send_signal(signal_number)
        wait_until(
            lambda: lifetime.exit_code is not None,
            "the worker to exit",
            timeout=math.inf,
            interval=0.01,
        )


def _freeze_processes(
    context: FaultContext, processes: set[psutil.Process], effect: Effect, seconds: float
) -> None:
    with context.record_fault(effect) as fault:
        frozen = [process for process in processes if _try_send_signal(process, signal.SIGSTOP)]
        if not frozen:
            raise FaultNotApplied
        try:
            if seconds > context.environment.record.config.lease / 2 or context.environment.disk:
                fault.blocks_database = context.environment.observer.has_idle_lock_holder()
            time.sleep(max(0, fault.start + seconds - monotonic()))
        finally:
            # Set before SIGCONT: a resumed process may run before this thread does.
            fault.end = monotonic()
            for process in frozen:
                _try_send_signal(process, signal.SIGCONT)


def _wait_with_black_hole(context: FaultContext, fault: Fault) -> None:
    """Finally close the black-holed connections: a handler's own statements have no deadline."""
    proxy, ends_at = context.worker.proxy, fault.start + context.draw_duration(0.5, 2)
    try:
        fault.blocks_database = context.environment.observer.has_idle_lock_holder()
        time.sleep(max(0, ends_at - monotonic()))
    finally:
        fault.end = monotonic()
        proxy.is_silent = False
        proxy.close_black_holed_connections()


def _try_send_signal(process: psutil.Process, signal_number: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal_number)
        return True
    return False


def _drop_reply(proxy: Proxy, request: bytes) -> None:
    dropped = proxy.drop_reply(request)
    dropped.wait(2)
    proxy.cancel_reply_drop()
    if not dropped.wait(0.2):
        raise FaultNotApplied


def _restart_server(context: FaultContext, stop_server: Callable[[], None]) -> None:
    with context.record_fault(blocks_database=True):
        stop_server()
        time.sleep(context.draw_duration(0, 1.5))
        context.environment.server.start()
