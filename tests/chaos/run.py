"""A chaos run: start the workers, inject faults under load, drain the queue, read the tables."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from taskqueue import NewTask, Schedule, TaskQueue
from tests.chaos import journal
from tests.chaos.archive import create_archive
from tests.chaos.config import STARTUP_TIMEOUT_SECONDS, ChaosConfig
from tests.chaos.disk import create_disk
from tests.chaos.faults import ChaosEnvironment
from tests.chaos.injector import FaultInjector
from tests.chaos.ledger import ledger
from tests.chaos.observer import Observer
from tests.chaos.operator_actions import Operator
from tests.chaos.producer import Producer
from tests.chaos.read_only import create_application_account
from tests.chaos.record import Record
from tests.chaos.workers import Worker
from tests.support.proxy import Proxy
from tests.support.servers import Server, create_raw_engine
from tests.support.waiting import wait_until

PRODUCER_COUNT = 2
POLL_INTERVAL_SECONDS = 0.1


def run_chaos(server: Server, config: ChaosConfig, log_directory: Path) -> Record:
    """Run the workload with faults, and return the observations.

    Faults stop and kill `server`, so it must not be shared with other tests.
    """
    record, started_at = Record(config, server.name), time.monotonic()
    with ExitStack() as stack:
        enter = stack.enter_context
        url = enter(server.create_temporary_database())
        urls = server.get_node_urls(url) if server.name == "galera" else [url]
        disk = None
        if server.family == "sqlite":
            disk = enter(create_disk(Path(sa.make_url(url).database), 100 + config.tasks // 1000))
        _install_schema(url)
        operator = Operator(enter(TaskQueue(url, lease=config.lease)), record)
        observer = enter(closing(Observer(server, urls, record)))

        client_urls = create_application_account(server, urls)

        def create_route(client_index: int) -> tuple[str, Proxy | None]:
            """Return a client's URL and its own proxy. Clients are distributed over the nodes."""
            node_url = client_urls[client_index % len(urls)]
            proxy = None if disk else enter(Proxy(node_url))
            return proxy.url if proxy else node_url, proxy

        worker_list = [
            Worker(index, *create_route(index), log_directory, record)
            for index in range(len(config.worker_roles))
        ]
        workers = {worker.name: worker for worker in worker_list}
        routes = [create_route(index) for index in range(PRODUCER_COUNT)]
        producers = [
            Producer(index, client_url, record) for index, (client_url, _) in enumerate(routes)
        ]
        proxies = [proxy for _, proxy in routes]
        environment = ChaosEnvironment(server, disk, worker_list, proxies, observer, record)

        def handle_event(event: journal.Event) -> None:
            record.events.append(event)
            workers[event.worker].handle_event(event)
            operator.handle_event(event)

        with (
            journal.receive_events(log_directory / "journal", handle_event),
            ExitStack() as worker_stack,
        ):
            for worker in worker_list:
                worker_stack.enter_context(worker)
            for thread_name, function in {
                "chaos-observer": partial(_poll_claims, observer),
                "chaos-requests": operator.serve_requests,
                "chaos-cleanup": operator.clean_up_periodically,
            }.items():
                worker_stack.enter_context(_run_in_thread(thread_name, function))
            long_running_workers = [worker for worker in worker_list if worker.role != "cron"]
            wait_for_workers = partial(
                wait_until,
                lambda: all(worker.is_ready for worker in long_running_workers),
                timeout=STARTUP_TIMEOUT_SECONDS,
            )
            wait_for_workers("the workers to start")
            with _run_in_thread("chaos-pauses", operator.pause_periodically):
                _inject_faults_under_load(environment, producers)
            # Otherwise a slow restart would count against `drain_timeout`.
            wait_for_workers("the workers to restart")
            operator.pause_schedules()
            _wait_for_drain(observer, config.drain_timeout)
            record.drained_at = time.monotonic()
        operator.prune_tasks(older_than=0)
        observer.read_tables()
    record.seconds = time.monotonic() - started_at
    return record


def _install_schema(url: str) -> None:
    tick = NewTask("tick")
    # The lease is also the deadline of each database call, so this queue keeps the default.
    with TaskQueue(url) as queue:
        queue.install()
        queue.schedules.add(Schedule("latest", "@every 1s", tick))
        queue.schedules.add(
            Schedule("catch_up", "@every 1s", tick, catch_up=True, allow_overlap=True)
        )
    engine = create_raw_engine(url, poolclass=sa.NullPool)
    ledger.create(engine)
    create_archive(engine)


def _inject_faults_under_load(environment: ChaosEnvironment, producers: list[Producer]) -> None:
    config, applied_faults = environment.record.config, environment.record.faults
    tasks_per_producer = math.ceil(config.tasks / len(producers))

    def get_quota(stop_event: threading.Event) -> float | None:
        """Return each producer's task quota, which grows with the number of applied faults."""
        if stop_event.is_set():
            return None
        return tasks_per_producer * min(1, (len(applied_faults) + 1) / max(config.faults, 1))

    def run_producer(producer: Producer, stop_event: threading.Event) -> None:
        producer.run(partial(get_quota, stop_event))

    with ExitStack() as producer_stack:
        for producer in producers:
            producer_stack.enter_context(
                _run_in_thread("chaos-producer", partial(run_producer, producer))
            )
        wait_until(
            lambda: any(worker.started_task.is_set() for worker in environment.workers),
            "the first task to start",
            timeout=STARTUP_TIMEOUT_SECONDS,
        )
        FaultInjector(environment).run()
        wait_until(
            lambda: all(producer.has_reached_quota(tasks_per_producer) for producer in producers),
            "the producers to finish",
            timeout=STARTUP_TIMEOUT_SECONDS,
        )


def _poll_claims(observer: Observer, stop_event: threading.Event) -> None:
    while not stop_event.wait(POLL_INTERVAL_SECONDS):
        observer.poll_claims()


def _wait_for_drain(observer: Observer, drain_timeout: float) -> None:
    lowest_count, deadline = math.inf, math.inf
    while (unfinished_count := observer.count_unfinished_work()) and time.monotonic() < deadline:
        if unfinished_count < lowest_count:
            lowest_count, deadline = unfinished_count, time.monotonic() + drain_timeout
        time.sleep(0.25 if unfinished_count < 1000 else 2)  # Each count scans the whole table.


@contextmanager
def _run_in_thread(thread_name: str, function: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `function(stop_event)` in a thread. On exit, set the event and re-raise any error."""
    stop_event = threading.Event()
    with ThreadPoolExecutor(1, thread_name) as pool:
        future = pool.submit(function, stop_event)
        try:
            yield
        finally:
            stop_event.set()
            future.result()
