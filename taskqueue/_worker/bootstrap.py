"""Assembles a worker, for the library, the commands and the web triggers.

A worker is a runner, with something to renew its lease and to recover crashed runners. In
`run_in_process`, threads beside the runner do both. In `run_supervised`, a supervisor does, and
each of its child processes has a runner that `run_child` assembles.
"""

import contextlib
import gc
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from taskqueue._handlers import Registry
from taskqueue._logging import logger
from taskqueue._model.claimed_task import ClaimedTask, Outcome
from taskqueue._model.errors import DatabaseError, DatabaseUnavailable
from taskqueue._model.task import Summary, add_summaries
from taskqueue._store.constraints.usage import has_stored_limits
from taskqueue._store.promotion import check_for_work
from taskqueue._store.store import Store, current_attempt
from taskqueue._worker import monkey_patching
from taskqueue._worker.abandoned_hooks import find_abandoned_call
from taskqueue._worker.config import RunnerConfig, RunnerIdentity, SupervisorConfig
from taskqueue._worker.interrupts import preserve_interrupt
from taskqueue._worker.limit_waits import should_wait_for_limits
from taskqueue._worker.maintenance.lease_renewal import LeaseRenewer
from taskqueue._worker.maintenance.periodic import PeriodicFunction, PeriodicThread
from taskqueue._worker.maintenance.recovery import Recovery
from taskqueue._worker.outage import OutageTracker
from taskqueue._worker.reporting import warn_about_unhandled_names
from taskqueue._worker.shared_state import ChildState, SharedState
lazy from taskqueue._store.constraints.limit_definitions import sync_definitions
lazy from taskqueue._store.constraints.removed_limits import unblock_removed_limits
lazy from taskqueue._worker.maintenance.run_recorder import WRITE_INTERVAL_SECONDS, RunRecorder
lazy from taskqueue._worker.runner.attempt_stopper import AttemptStopper
lazy from taskqueue._worker.runner.batch_executor import BatchExecutor
lazy from taskqueue._worker.runner.claim_loop import Runner
lazy from taskqueue._worker.runner.executor import Executor
lazy from taskqueue._worker.runner.failure_hooks import FailureHookCaller
lazy from taskqueue._worker.runner.limit_tracker import LimitTracker
lazy from taskqueue._worker.runner.listener import listen_for_tasks
lazy from taskqueue._worker.runner.memory_limit import MemoryLimit
lazy from taskqueue._worker.runner.outcome_buffer import OutcomeBuffer
lazy from taskqueue._worker.runner.start_hooks import run_start_hooks
lazy from taskqueue._worker.supervisor.child import SupervisorConnection
lazy from taskqueue._worker.supervisor.supervisor import Supervisor

_MIN_CLAIM_SECONDS = 0.5
_UNLIMITED_SECONDS = 1e12  # A child gets its settings as JSON, which has no infinity.


def run_in_process(store: Store, registry: Registry, config: RunnerConfig) -> Summary:
    """Run due tasks in the caller's process, until none is left or a limit is reached."""
    monkey_patching.check_in_process_worker()
    if config.max_time is not None:
        config = replace(config, limit_deadline=time.monotonic() + config.max_time)
    # When a handler calls this, the claims must not join that handler's transaction.
    with current_attempt.set(None), preserve_interrupt() as was_interrupted:
        if store.try_acquire_throttle(config.lease, "sync limits"):
            _sync_limits(store, registry)
        recovery = Recovery(store, config.lease)
        recovery_delay = recovery.check_leases()
        has_work, expired_count = check_for_work(store, config.selection)
        summary = Summary()
        if (
            has_work
            or recovery.is_in_progress
            or find_abandoned_call(store, registry, config.selection)
            or should_wait_for_limits(store, registry, config)
        ):
            context = copy_context()  # The hooks' variables must not reach the caller.
            context.run(_run_start_hooks, registry)
            arguments = store, registry, config, recovery, recovery_delay, was_interrupted
            summary = context.run(_run_with_suspects, *arguments)
        # Otherwise a caller that always reaches its limit would never finish a recovery.
        recovery_delay = 0
        while recovery.is_in_progress and not was_interrupted():
            time.sleep(recovery_delay)
            recovery_delay = recovery.check_leases()
        warn_about_unhandled_names(store, registry, config.selection)
    return replace(summary, expired=summary.expired + expired_count)


def run_supervised(
    store: Store,
    registry: Registry,
    config: RunnerConfig,
    supervisor_config: SupervisorConfig,
    maintenance_jobs: Mapping[str, PeriodicFunction] = frozendict(),
    on_progress: Callable[[Summary], None] | None = None,
) -> Summary:
    """Run tasks in child processes. An unavailable database is an error only at the start."""
    monkey_patching.check_supervised_worker()
    _sync_limits(store, registry)
    if supervisor_config.run_forever:
        batch_waits = tuple(
            (name, handler.max_size, handler.max_wait)
            for name, handler in registry.batch_handlers.items()
            if handler.max_wait
        )
        config = replace(config, selection=replace(config.selection, batch_waits=batch_waits))
    else:
        max_time = _UNLIMITED_SECONDS if config.max_time is None else config.max_time
        config = replace(config, limit_deadline=time.monotonic() + max_time)
    supervisor = Supervisor(
        store, registry, config, supervisor_config, maintenance_jobs, on_progress
    )
    summaries = [supervisor.run()]
    # An attempt that was stopped just as the limit was reached still needs its retry rule and its
    # hooks applied, and only a child has the handler. In an outage, the next worker does it.
    one_child = replace(supervisor_config, processes=1, run_forever=False)
    with contextlib.suppress(DatabaseUnavailable):
        for task_id in supervisor.get_unresolved_task_ids():
            selection = replace(config.selection, task_id=task_id, only_unresolved=True)
            one_task = replace(config, selection=selection, limit=None, max_time=None)
            summaries.append(Supervisor(store, registry, one_task, one_child).run())
    return add_summaries(summaries)


def run_child(
    load_queue: Callable[[Any], tuple[Store, Registry]], on_loaded: Callable[[], None]
) -> None:
    """Run tasks in a supervisor's child process, until it is stopped or reaches its limit."""
    connection = SupervisorConnection()
    shared_state = connection.shared_state
    store, registry = load_queue(connection.child_config.loader_config)
    _run_start_hooks(registry)
    monkey_patching.check_supervised_worker()
    on_loaded()
    gc.freeze()  # The collections that a batch triggers then skip everything that was imported.

    config = connection.child_config.runner_config
    # The module may have changed since the supervisor imported it.
    config = replace(config, selection=replace(config.selection, names=tuple(registry.handlers)))
    has_only_batch_handlers = 0 < len(registry.batch_handlers) == len(registry.handlers)
    if has_only_batch_handlers and store.queries.allows_concurrent_writers():
        # The next claim then overlaps the running call. Other handlers keep the main thread.
        config = replace(config, uses_calling_thread=False)
    outage = OutageTracker(config.lease, shared_state.set_outage_reason)
    identity = connection.child_config.identity
    recorder = RunRecorder(store)
    runner = _create_runner(store, registry, config, identity, shared_state, outage, recorder)
    statistics_thread = _start_statistics_thread(recorder, runner, outage)
    connection.forward_events(on_wakeup=runner.handle_supervisor_message, on_stop=runner.stop)
    if store.dialect.wakeups_enabled:
        PeriodicThread(
            "listener", lambda: listen_for_tasks(store, runner), outage, runner.stop_with_error
        )
    memory_limit = MemoryLimit(config.max_memory, shared_state) if config.max_memory else None
    shared_state.runner.child_state = ChildState.RUNNING
    try:
        runner.run(
            should_keep_waiting=lambda: True,
            should_stop=memory_limit.is_exceeded if memory_limit else lambda: False,
        )
    except BaseException:
        shared_state.runner.child_state = ChildState.FAILED
        raise
    statistics_thread.stop()
    recorder.write_totals()
    shared_state.runner.child_state = ChildState.DONE
    store.database.close()  # At exit, a driver may have shut down first.


def _run_with_suspects(
    store: Store,
    registry: Registry,
    config: RunnerConfig,
    recovery: Recovery,
    recovery_delay: float,
    should_stop: Callable[[], bool],
) -> Summary:
    """Run the tasks, and then, one at a time, the suspects that must not run beside others."""
    started_at = time.monotonic()
    state = _run_with_own_lease(store, registry, config, recovery, recovery_delay, should_stop)
    if not state.suspect_count or should_stop():
        return state.get_summary()
    isolated_config = config.build_isolated_config(1, state.suspect_count)
    if config.max_time is not None:
        remaining_seconds = config.max_time - (time.monotonic() - started_at)
        # Otherwise a caller that always uses all its time would never run a suspect.
        isolated_config = replace(
            isolated_config, max_time=max(remaining_seconds, _MIN_CLAIM_SECONDS)
        )
    isolated_state = _run_with_own_lease(store, registry, isolated_config, recovery, 0, should_stop)
    return add_summaries([state.get_summary(), isolated_state.get_summary()])


def _run_with_own_lease(
    store: Store,
    registry: Registry,
    config: RunnerConfig,
    recovery: Recovery,
    recovery_delay: float,
    should_stop: Callable[[], bool],
) -> SharedState:
    shared_state, outage = SharedState(config.concurrency), OutageTracker(config.lease)
    renewer = LeaseRenewer(store, shared_state, config)
    renewal_delay = renewer.renew_if_due()
    recorder = RunRecorder(store)
    runner = _create_runner(
        store, registry, config, renewer.identity, shared_state, outage, recorder
    )
    threads = [
        PeriodicThread(name, function, outage, runner.stop_with_error, first_delay=delay)
        for name, function, delay in (
            ("lease-renewal", renewer.renew_if_due, renewal_delay),
            ("recovery", recovery.check_leases, recovery_delay),
        )
    ]
    if config.has_background_queries:
        threads.append(_start_statistics_thread(recorder, runner, outage))
    resolve_outcome = None

    def end_lease() -> None:
        if runner.has_stuck_attempts:
            runner.finish_stuck_attempts()
        for thread in threads:
            thread.stop()
        with contextlib.suppress(DatabaseError):  # Then the lease expires, and recovery follows.
            if resolve_outcome:  # Outcomes never share a transaction with statistics.
                renewer.end_lease(resolve_outcome)
                recorder.write_totals()
            else:
                recorder.write_in_transaction(partial(renewer.end_lease, None))

    try:
        runner.run(should_keep_waiting=lambda: recovery.is_in_progress, should_stop=should_stop)
    except BaseException:
        # A KeyboardInterrupt can come between any two lines, so the runner may still hold tasks.
        resolve_outcome = shared_state.build_outcome_resolver(_resolve_interrupted_task)
        raise
    finally:
        for attempt in shared_state.get_stuck_attempts():
            logger.warning(
                "Task %d has not stopped. It keeps its claim until it does.", attempt.task_id
            )
        if runner.has_stuck_attempts:
            threading.Thread(target=end_lease, name="taskqueue-stuck-tasks", daemon=True).start()
        else:
            end_lease()
    return shared_state


def _sync_limits(store: Store, registry: Registry) -> None:
    """Apply changed and removed definitions. Blocked tasks alone would start no runner to do so."""
    if bool(registry.limits_by_handler) or store.read(partial(has_stored_limits, store=store)):
        sync_definitions(store, registry.limits_by_handler, registry.handlers)
        unblock_removed_limits(store, registry.limits_by_handler, registry.handlers)


def _run_start_hooks(registry: Registry) -> None:
    if registry.start_hooks:  # Otherwise the module is not imported.
        run_start_hooks(registry)


def _start_statistics_thread(
    recorder: RunRecorder, runner: Runner, outage: OutageTracker
) -> PeriodicThread:
    return PeriodicThread(
        "statistics",
        recorder.write_totals,
        outage,
        runner.stop_with_error,
        first_delay=WRITE_INTERVAL_SECONDS,
    )


def _create_runner(
    store: Store,
    registry: Registry,
    config: RunnerConfig,
    identity: RunnerIdentity,
    shared_state: SharedState,
    outage: OutageTracker,
    recorder: RunRecorder,
) -> Runner:
    buffer = OutcomeBuffer(store, shared_state, outage)
    hook_caller = FailureHookCaller(store, registry, config, identity.runner_id, buffer, outage)
    stopper = AttemptStopper(shared_state, is_supervised=config.is_supervised)
    has_batches = registry.batch_handlers and config.callback is None
    executor = (BatchExecutor if has_batches else Executor)(
        store, registry, config, shared_state, buffer, outage, hook_caller, stopper, recorder
    )
    limit_tracker = LimitTracker(store, registry, config)
    return Runner(store, config, identity, shared_state, executor, buffer, outage, limit_tracker)


def _resolve_interrupted_task(task: ClaimedTask) -> Outcome:
    return task.build_stopped_outcome("Its process was interrupted while it ran.")
