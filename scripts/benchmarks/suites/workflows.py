"""Durable steps, dependencies and sleeping tasks.

A run is valid only if each handler and step ran once, no task started before its dependencies, and
the database holds every completion and checkpoint.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise

from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.database import Database
from scripts.benchmarks.measurement import Measurement, compute_speedup
from scripts.benchmarks.process import BenchmarkError
from scripts.benchmarks.suites.limits import WAITING_TARGET, Workload
from scripts.benchmarks.suites.task_options import PLAIN_BACKLOG
from scripts.benchmarks.targets import DBOS, DJANGO_OX, PEER_PYTHON, TASKQUEUE, Target
from scripts.benchmarks.workflow_counts import RUNS_PER_TASK, SLOT_COUNT, STEP_COUNT
from taskqueue import TaskQueue

LARGE_TASK_COUNT = 1_000_000
TASKQUEUE_MODULE = "scripts.benchmarks.adapters.taskqueue_workflows"


@dataclass(frozen=True)
class WorkflowTarget:
    """A target, with the FROM and WHERE clauses that select the rows that its work must leave."""

    target: Target
    completed_sql: str
    checkpoints_sql: str = ""


def _define_dbos_target(table_prefix: str) -> WorkflowTarget:
    workflows = f"{table_prefix}workflow_status"
    unfinished_sql = (
        f"(SELECT workflow_uuid AS id, status FROM {workflows}) AS workflows "
        "WHERE status IN ('ENQUEUED', 'PENDING')"
    )
    return WorkflowTarget(
        replace(DBOS, unfinished_sql=unfinished_sql),
        f"{workflows} WHERE status = 'SUCCESS'",
        f"{table_prefix}operation_outputs",
    )


DEFAULT_SETTINGS = WorkflowTarget(
    replace(TASKQUEUE, module=TASKQUEUE_MODULE), "tasks WHERE status = 'completed'", "tasks_steps"
)
# The peers run tasks concurrently, and only concurrent steps can share a commit.
MANY_SLOTS = replace(
    DEFAULT_SETTINGS,
    target=replace(
        DEFAULT_SETTINGS.target,
        name=f"taskqueue, {SLOT_COUNT} slots",
        worker_options=("--concurrency", str(SLOT_COUNT)),
    ),
)
ABSURD = WorkflowTarget(
    Target(
        "absurd-sdk",
        "scripts.benchmarks.adapters.absurd",
        "(SELECT task_id AS id, state FROM absurd.t_default) AS tasks "
        "WHERE state IN ('pending', 'running')",
        PEER_PYTHON,
    ),
    "absurd.t_default WHERE state = 'completed'",
    "absurd.c_default",
)
OXPULL = WorkflowTarget(
    replace(DJANGO_OX, module="scripts.benchmarks.adapters.django_ox_workflows"),
    # The reconciler's runs are tasks in the same table.
    "django_ox_oxtask WHERE status = 'SUCCESSFUL' AND task_path <> 'oxpull.workflows.reconcile'",
)
# The backlog of each peer, by database.
STEP_PEERS = {
    "postgresql": {ABSURD: 500, _define_dbos_target("dbos."): 200},
    "sqlite": {_define_dbos_target(""): 150},
    "mariadb": {},
}
DEPENDENCY_PEERS = {"postgresql": {OXPULL: 150}, "sqlite": {}, "mariadb": {OXPULL: 150}}


def measure_steps(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second in one worker, with three durable steps in each task."""

    def take_sample(subject: WorkflowTarget, task_count: int) -> float:
        with context.create_trial(
            subject.target, task_count=task_count * RUNS_PER_TASK, handler="steps"
        ) as trial:
            trial.prefill(task_count)
            seconds = trial.drain()
            trial.check_row_count(subject.completed_sql, task_count)
            trial.check_row_count(subject.checkpoints_sql, task_count * STEP_COUNT)
        return task_count / seconds

    backlogs = {DEFAULT_SETTINGS: 1_000, MANY_SLOTS: 2_000}
    return _compare_with_peers(context, backlogs, STEP_PEERS, take_sample, at_least=4)


def measure_chain(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second in one worker, where each task depends on the previous one."""

    def take_sample(subject: WorkflowTarget, task_count: int) -> float:
        rate, start_times = _drain_graph(context, subject, "chain", task_count)
        if any(earlier > later for earlier, later in pairwise(start_times)):
            raise BenchmarkError(f"{subject.target.name}: a task started before its dependency")
        return rate

    backlogs = {DEFAULT_SETTINGS: 500}
    return _compare_with_peers(context, backlogs, DEPENDENCY_PEERS, take_sample, at_least=4)


def measure_fan_in(context: BenchmarkContext) -> Iterator[Measurement]:
    """Tasks per second in one worker, where one task depends on all the others."""

    def take_sample(subject: WorkflowTarget, task_count: int) -> float:
        rate, start_times = _drain_graph(context, subject, "fan_in", task_count)
        _check_dependent_started_last(subject, start_times)
        return rate

    backlogs = {DEFAULT_SETTINGS: 20_000}
    return _compare_with_peers(context, backlogs, DEPENDENCY_PEERS, take_sample, at_least=80)


def measure_large_fan_in(context: BenchmarkContext) -> Iterator[Measurement]:
    """Peak RSS of the producer and of `taskqueue work`, for a fan-in of a million (one run)."""
    task_count = context.scale_count(LARGE_TASK_COUNT)
    with context.create_trial(
        DEFAULT_SETTINGS.target, task_count=task_count, times_every_task=True
    ) as trial:
        trial.run_action("install")
        producer_megabytes = trial.run_action("add_fan_in", task_count)
        trial.database.analyze()
        with trial.start_worker() as worker:
            rate = task_count / trial.time_drain(worker)
            worker_megabytes = worker.get_peak_megabytes()
        trial.check_row_count(DEFAULT_SETTINGS.completed_sql, task_count)
        _check_dependent_started_last(DEFAULT_SETTINGS, list(trial.run_counter.start_times))
    yield Measurement("producer, peak", [producer_megabytes], "MB", ("under", 150))
    yield Measurement("worker, peak", [worker_megabytes], "MB", ("under", 150))
    yield Measurement("drain", [rate], "/s")


def measure_sleeping(context: BenchmarkContext) -> Iterator[Measurement]:
    """Plain tasks per second through `taskqueue work`, while a million other tasks sleep."""
    sleeping_counts = {"plain": 0, "sleeping": context.scale_count(LARGE_TASK_COUNT)}
    with ExitStack() as stack:
        # A backlog is slow to add, so each variant keeps one database and worker for all runs.
        workloads = {
            variant: stack.enter_context(_start_workload(context, sleeping_count))
            for variant, sleeping_count in sleeping_counts.items()
        }
        samples = context.sample_interleaved(
            list(workloads), lambda variant: workloads[variant].measure_next_run()
        )
    plain, sleeping = (Measurement(variant, rates, "/s") for variant, rates in samples.items())
    yield from (plain, sleeping, compute_speedup(sleeping, plain, at_least=0.8))


def _compare_with_peers(
    context: BenchmarkContext,
    own_backlogs: Mapping[WorkflowTarget, int],
    peers_by_database: Mapping[str, Mapping[WorkflowTarget, int]],
    take_sample: Callable[[WorkflowTarget, int], float],
    at_least: float,
) -> Iterator[Measurement]:
    """Yield each rate, and each taskqueue variant's speedup over the fastest peer."""
    peer_backlogs = peers_by_database[context.database_name] if context.with_peers else {}
    backlogs = {**own_backlogs, **peer_backlogs}
    samples = context.sample_interleaved(
        list(backlogs), lambda subject: take_sample(subject, context.scale_count(backlogs[subject]))
    )
    rates = {
        subject: Measurement(subject.target.name, samples[subject], "/s") for subject in samples
    }
    yield from rates.values()
    if peer_backlogs:
        fastest_peer = max((rates[peer] for peer in peer_backlogs), key=lambda rate: rate.median)
        for subject in own_backlogs:
            yield compute_speedup(rates[subject], fastest_peer, at_least)


def _drain_graph(
    context: BenchmarkContext, subject: WorkflowTarget, graph_name: str, task_count: int
) -> tuple[float, list[float]]:
    """Return the tasks per second, and the start time of each task by its number."""
    with context.create_trial(
        subject.target, task_count=task_count, handler=graph_name, times_every_task=True
    ) as trial:
        trial.run_action("install")
        trial.run_action(f"add_{graph_name}", task_count)
        trial.database.analyze()
        seconds = trial.drain()
        trial.check_row_count(subject.completed_sql, task_count)
        return task_count / seconds, list(trial.run_counter.start_times)


@contextmanager
def _start_workload(context: BenchmarkContext, sleeping_count: int) -> Iterator[Workload]:
    """Add `sleeping_count` sleeping tasks, start a worker, and make one warm-up run."""
    tasks_per_run = context.scale_count(PLAIN_BACKLOG)
    with (
        context.create_trial(
            replace(WAITING_TARGET, module=TASKQUEUE_MODULE),
            task_count=tasks_per_run * (context.runs + 1),
            times_every_task=True,
        ) as trial,
        TaskQueue(trial.database.url) as queue,
    ):
        queue.install()
        if sleeping_count:
            trial.run_action("suspend_one_task")
            _copy_sleeping_task(trial.database, sleeping_count)
            trial.database.analyze()
        with trial.start_worker() as worker:
            workload = Workload(trial, queue, worker, tasks_per_run)
            workload.measure_next_run()
            yield workload
        trial.check_row_count("tasks WHERE status = 'pending'", sleeping_count)
        trial.check_row_count("tasks_steps WHERE state = 'waiting'", sleeping_count)


def _copy_sleeping_task(database: Database, total_count: int) -> None:
    """Copy the only task and its checkpoint, since suspending each task would take a commit."""
    columns = ", ".join(database.get_insertable_columns("tasks", excluded_name="id"))
    row_count = 1
    while copy_count := min(row_count, total_count - row_count):
        database.execute(
            f"INSERT INTO tasks ({columns}) SELECT {columns} FROM tasks LIMIT {copy_count}"
        )
        row_count += copy_count
    step_columns = database.get_insertable_columns("tasks_steps", excluded_name="task_id")
    database.execute(
        f"INSERT INTO tasks_steps (task_id, {', '.join(step_columns)}) "
        f"SELECT tasks.id, {', '.join(f'step.{name}' for name in step_columns)} "
        "FROM tasks JOIN tasks_steps AS step ON step.task_id <> tasks.id"
    )


def _check_dependent_started_last(subject: WorkflowTarget, start_times: list[float]) -> None:
    if start_times[-1] < max(start_times):
        raise BenchmarkError(f"{subject.target.name}: the dependent started before a dependency")


MEASURES = [measure_steps, measure_chain, measure_fan_in, measure_large_fan_in, measure_sleeping]
