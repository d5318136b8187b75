"""Concurrency limits, rate limits, lock keys and fairness."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.limit_counts import RATE_LIMIT
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.process import Worker
from scripts.benchmarks.suites.task_options import PLAIN_BACKLOG, TARGET, sample_drains
from scripts.benchmarks.targets import DBOS, PGQUEUER, TASKQUEUE, Target
from scripts.benchmarks.trial import Trial
from taskqueue import NewTask, TaskQueue
from tests.integration.limits.intervals import get_max_window_count

IN_PROCESS = replace(TARGET, uses_cli=False)
WAITING_TARGET = replace(
    TARGET, unfinished_sql=f"{TASKQUEUE.unfinished_sql} AND name = 'configured'"
)
LIMIT_PEERS = {"postgresql": [PGQUEUER, DBOS], "sqlite": [DBOS], "mariadb": []}
LIMIT_BACKLOGS = {IN_PROCESS: 50_000, PGQUEUER: 5_000, DBOS: 1_000}
RATE_WORKER_COUNT = 3
WAITING_TASK_COUNT = 1_000_000
WAITING_VARIANTS = ("waiting, no key", "waiting, one key")
IDLE_INTERVAL_SECONDS, MAX_IDLE_CPU_SECONDS = 0.5, 0.015


def measure_concurrency(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second under a global concurrency limit of 10, in one worker process."""

    def take_sample(target: Target) -> float:
        task_count = context.scale_count(LIMIT_BACKLOGS[target])
        with context.create_trial(
            target, task_count=task_count, handler="concurrency limit", times_every_task=True
        ) as trial:
            trial.prefill()
            with trial.start_worker() as worker:
                return _compute_rate(trial.collect_start_times(worker, range(task_count)))

    peers = LIMIT_PEERS[context.database_name] if context.with_peers else []
    samples = context.sample_interleaved([IN_PROCESS, *peers], take_sample)
    own_rate, *peer_rates = (
        Measurement(target.name, rates, "/s") for target, rates in samples.items()
    )
    yield from (own_rate, *peer_rates)
    if peer_rates:
        yield compute_speedup(own_rate, max(peer_rates, key=lambda rate: rate.median), at_least=10)


def measure_lock_key(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second through `taskqueue work`, with one `lock_key` for all."""
    return _compare_drains(context, ["lock_key, one for all"], at_least=0.25)


def measure_fairness(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second through `taskqueue work`, with a `fairness_key` on each."""
    variants = ["fairness_key, 10 keys", "fairness_key, 10,000 keys"]
    return _compare_drains(context, variants, at_least=0.5, min_task_count=10_000)


def measure_rate(context: BenchmarkContext) -> Iterator[Measurement]:
    """A rate limit of 1,000 per second with three workers, by handler start times (one run)."""
    task_count = RATE_LIMIT * context.scale_count(12)
    with (
        context.create_trial(
            TARGET, task_count=task_count, handler="rate limit", times_every_task=True
        ) as trial,
        ExitStack() as stack,
    ):
        trial.run_action("install")
        workers = [stack.enter_context(trial.start_worker()) for _ in range(RATE_WORKER_COUNT)]
        for worker in workers:
            worker.wait_until_idle()
        trial.run_action("add_at_once", task_count)
        start_times = trial.collect_start_times(workers[0], range(task_count))
    # The first window's tasks may all start at once, so counting them would overstate the rate.
    percent = 100 * _compute_rate(start_times[RATE_LIMIT - 1 :]) / RATE_LIMIT
    yield Measurement("share of the limit", [percent], "%", ("at least", 90))
    yield Measurement("share of the limit, upper bound", [percent], "%", ("at most", 100))
    max_count = get_max_window_count(start_times, 1)
    yield Measurement("max starts in one second", [max_count], "", ("at most", RATE_LIMIT))


def measure_waiting(context: BenchmarkContext) -> Iterator[Measurement]:
    """Other tasks per second through `taskqueue work`, while a million wait on one limit."""
    with ExitStack() as stack:
        # A backlog is slow to add, so each variant keeps one database and worker for all runs.
        workloads = {
            variant: stack.enter_context(_start_workload(context, variant))
            for variant in ("plain", *WAITING_VARIANTS)
        }
        samples = context.sample_interleaved(
            list(workloads), lambda variant: workloads[variant].measure_next_run()
        )
        megabytes = {
            variant: workload.worker.get_peak_megabytes() for variant, workload in workloads.items()
        }
    plain = Measurement("plain", samples["plain"], "/s")
    for variant, workload in workloads.items():
        rate = Measurement(variant, samples[variant], "/s")
        yield rate
        yield from workload.warm_up_measurements
        if variant in WAITING_VARIANTS:
            yield compute_speedup(rate, plain, at_least=0.8)
            yield Measurement(f"{variant}, peak", [megabytes[variant]], "MB", ("under", 150))


@dataclass
class Workload:
    """A running worker, which is given `tasks_per_run` tasks without a limit in each run."""

    trial: Trial
    queue: TaskQueue
    worker: Worker
    tasks_per_run: int
    added_count: int = 0
    warm_up_measurements: Sequence[Measurement] = ()

    def measure_next_run(self) -> float:
        """Add one run's tasks in one transaction, and return the tasks per second."""
        numbers = range(self.added_count, self.added_count + self.tasks_per_run)
        self.queue.add_tasks(NewTask("configured", {"n": number}) for number in numbers)
        self.added_count = numbers.stop
        started_at = self.trial.collect_start_times(self.worker, numbers)[0]
        # Include the completions: a warm worker may claim a small run in one batch.
        return len(numbers) / (self.trial.wait_until_finished(self.worker) - started_at)


@contextmanager
def _start_workload(context: BenchmarkContext, variant: str) -> Iterator[Workload]:
    """Add the variant's waiting tasks, start a worker, and make one warm-up run."""
    tasks_per_run = context.scale_count(PLAIN_BACKLOG)
    task_count = tasks_per_run * (context.runs + 1)
    with (
        context.create_trial(
            WAITING_TARGET, task_count=task_count, handler=variant, times_every_task=True
        ) as trial,
        TaskQueue(trial.database.url) as queue,
    ):
        queue.install()
        if variant in WAITING_VARIANTS:
            # One more, because the first task runs and exhausts the limit.
            backlog_count = context.scale_count(WAITING_TASK_COUNT) + 1
            queue.add_tasks(NewTask("waiting", {"tenant": 1}) for _ in range(backlog_count))
            trial.database.analyze()
        launched_at = time.monotonic()
        with trial.start_worker() as worker:
            workload = Workload(trial, queue, worker, tasks_per_run)
            warm_up_rate = workload.measure_next_run()
            start_seconds = trial.run_counter.get_first_start_time() - launched_at
            # The worker may still be blocking its backlog, which would slow the other variants.
            idle_seconds = _wait_for_idle_cpu(worker) - launched_at
            workload.warm_up_measurements = [
                Measurement(f"{variant}, warm-up", [warm_up_rate], "/s"),
                Measurement(f"{variant}, launch to first start", [1000 * start_seconds], "ms"),
                Measurement(f"{variant}, launch to idle", [1000 * idle_seconds], "ms"),
            ]
            yield workload
            if variant in WAITING_VARIANTS:
                trial.check_row_count(
                    "tasks WHERE name = 'waiting' AND status = 'pending'", backlog_count - 1
                )


def _wait_for_idle_cpu(worker: Worker) -> float:
    """Return the monotonic start of the first interval in which `worker` used almost no CPU."""

    def is_idle() -> bool:
        cpu_before = worker.get_cpu_seconds()
        time.sleep(IDLE_INTERVAL_SECONDS)
        return worker.get_cpu_seconds() - cpu_before < MAX_IDLE_CPU_SECONDS

    worker.wait_until(is_idle)
    return time.monotonic() - IDLE_INTERVAL_SECONDS


def _compare_drains(
    context: BenchmarkContext, variants: list[str], at_least: float, min_task_count: int = 0
) -> Iterator[Measurement]:
    """Compare each variant with a plain drain, of at least `min_task_count` tasks after scaling."""
    backlog = max(PLAIN_BACKLOG, round(min_task_count / context.scale))
    samples = sample_drains(context, dict.fromkeys(("plain", *variants), backlog))
    plain, *others = (
        Measurement(variant, [rate for rate, _ in variant_samples], "/s")
        for variant, variant_samples in samples.items()
    )
    yield from (plain, *others)
    yield from (compute_speedup(other, plain, at_least) for other in others)


def _compute_rate(sorted_start_times: list[float]) -> float:
    return (len(sorted_start_times) - 1) / (sorted_start_times[-1] - sorted_start_times[0])


MEASURES = [measure_concurrency, measure_lock_key, measure_fairness, measure_rate, measure_waiting]
