"""The slots in which claimed tasks run.

A slot runs queued tasks one after another. For blocking handlers it is served by its own thread,
started on first use, and for async handlers by a coroutine on the event loop. When the next task
is of the other kind, the slot is passed on. A single slot's thread may be the claim loop's. The
blocking steps of async attempts, such as logging a failure, share a few threads.

Tasks that share a permit form a sequence. Only its first task is queued, and the slot that takes
that runs the others after it.
"""

import contextlib
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from time import monotonic
from typing import Any, NamedTuple
lazy import asyncio

import msgspec

from taskqueue._attempt import ResultOrError
from taskqueue._model.claimed_task import ClaimedTask
from taskqueue._worker.runner.executor import Executor
from taskqueue._worker.runner.job_threads import Job, JobThreads
from taskqueue._worker.runner.run_plans import RunPlan
from taskqueue._worker.shared_state import SharedState, SlotFields
lazy from taskqueue._worker.runner.event_loop import EventLoop, get_event_loop, wait_until_done

_STUCK_CHECK_INTERVAL_SECONDS = 0.25
_SHARED_THREAD_COUNT = 3


class _QueuedTask(msgspec.Struct, frozen=True, gc=False):
    task: ClaimedTask
    plan: RunPlan
    start_deadline: float
    successors: deque[ClaimedTask] | None = None  # The rest of its sequence.


class _Sequence(NamedTuple):
    successors: deque[ClaimedTask]
    start_deadline: float


class _Totals(msgspec.Struct, gc=False):
    """The tasks that one thread has ended. Only that thread writes these."""

    run_count: int = 0
    skip_count: int = 0
    busy_seconds: float = 0.0


class _Slot:
    """Only the thread or coroutine that currently serves a slot writes its fields."""

    def __init__(self, index: int, fields: SlotFields) -> None:
        self.fields = fields
        self.own_thread = JobThreads(f"taskqueue-slot-{index}")
        self.blocking_totals: _Totals | None = None
        self.is_active = False


class ExecutionPool:
    """`on_idle` is called when the queue runs low, and `on_error` with any error of a slot."""

    def __init__(
        self,
        shared_state: SharedState,
        executor: Executor,
        on_idle: Callable[[], None],
        on_error: Callable[[BaseException], None],
        *,
        uses_calling_thread: bool,
    ) -> None:
        self.removed_count = 0
        self.low_watermark = 0  # The claim loop sets it.
        self._state = shared_state
        self._runner_fields = shared_state.runner
        self._executor = executor
        self._on_idle = on_idle
        self._on_error = on_error
        self._slots = [_Slot(index, fields) for index, fields in enumerate(shared_state.slots)]
        self._is_inline = uses_calling_thread and len(self._slots) == 1
        # No lock guards these two: a KeyboardInterrupt could leave one held.
        self._queued_tasks: deque[_QueuedTask] = deque()
        self._free_slots = self._slots[::-1]
        self._sequences: list[_Sequence] = []  # The claim loop replaces the list.
        self._ledger = executor.permit_ledger
        self._async_totals = _Totals()
        self._totals = [self._async_totals]  # And those of each slot that has run a blocking task.
        self._shared_threads = JobThreads("taskqueue-slot-shared", _SHARED_THREAD_COUNT)
        self._submitted_count = 0
        self._follower_counts: dict[int, int] = {}  # Of each held batch, by claim token.
        self._claim_thread = threading.current_thread()
        self._removal_lock = threading.Lock()

    @cached_property
    def _event_loop(self) -> EventLoop:
        return get_event_loop(self._claim_thread)

    @property
    def run_count(self) -> int:
        return sum(totals.run_count for totals in self._totals)

    @property
    def busy_seconds(self) -> float:
        return sum(totals.busy_seconds for totals in self._totals)

    @property
    def held_count(self) -> int:
        """The number of tasks that are running or queued."""
        finished_count = sum(totals.run_count + totals.skip_count for totals in self._totals)
        return self._submitted_count - finished_count - self.removed_count

    @property
    def follower_count(self) -> int:
        """The tasks that `held_count` omits, since it counts a batch handler's call as one."""
        return sum(self._follower_counts.copy().values())

    @property
    def successor_count(self) -> int:
        """The number of held tasks that wait for an earlier task, and not for a slot."""
        return sum(len(sequence.successors) for sequence in self._sequences)

    def is_busy(self, *, ignores_stuck_attempts: bool) -> bool:
        """Whether another thread is running, or may yet start, a task."""
        if self._is_inline and not self._slots[0].own_thread.threads:
            return False
        stuck_count = len(self._state.get_stuck_attempts()) if ignores_stuck_attempts else 0
        if self._state.is_stop_requested:  # After a KeyboardInterrupt, the counts may be wrong.
            return sum(slot.is_active for slot in self._slots) > stuck_count
        return self.held_count > stuck_count

    def submit_tasks(
        self, tasks: Sequence[ClaimedTask], start_deadline: float, *, has_permits: bool
    ) -> None:
        """Queue tasks. With one slot, this also runs them."""
        get_plan = self._executor.get_plan
        self._submitted_count += len(tasks)
        if tasks and tasks[0].followers:  # A batch is the only item of its claim.
            self._follower_counts[tasks[0].claim_token] = len(tasks[0].followers)
        self._queued_tasks.extend(
            self._group_sequences(tasks, start_deadline)
            if has_permits
            else [_QueuedTask(task, get_plan(task), start_deadline) for task in tasks]
        )
        if not self._is_inline:
            self._fill_free_slots()
        elif first_task := self._pop_task():
            self._serve_inline(self._free_slots.pop(), first_task)

    def remove_queued_tasks(self, release_task: Callable[[ClaimedTask], None]) -> None:
        """Remove each task that no slot has taken, and pass it to `release_task`."""
        with self._removal_lock:
            while queued_task := self._pop_task():
                self._remove_task(queued_task.task, release_task)
                self._remove_successors(queued_task.successors, release_task)

    def remove_sequences(self, release_task: Callable[[ClaimedTask], None], now: float) -> None:
        """Remove the successors whose start deadline is before `now`."""
        with self._removal_lock:
            for sequence in self._sequences:
                if sequence.start_deadline < now:
                    self._remove_successors(sequence.successors, release_task)

    def close(self) -> None:
        groups = [self._shared_threads, *(slot.own_thread for slot in self._slots)]
        for group in groups:
            group.request_stop()
        for group in groups:
            group.join_threads()

    def _group_sequences(
        self, tasks: Sequence[ClaimedTask], start_deadline: float
    ) -> list[_QueuedTask]:
        get_plan, first_tasks = self._executor.get_plan, []
        sequences: dict[int, deque[ClaimedTask]] = {}
        for task in tasks:
            if (successors := sequences.get(task.sequence_index)) is not None:
                successors.append(task)
                continue
            if task.sequence_index:
                successors = sequences[task.sequence_index] = deque()
            first_tasks.append(_QueuedTask(task, get_plan(task), start_deadline, successors))
        new_sequences = [_Sequence(successors, start_deadline) for successors in sequences.values()]
        self._sequences = [each for each in self._sequences + new_sequences if each.successors]
        return first_tasks

    def _remove_task(self, task: ClaimedTask, release_task: Callable[[ClaimedTask], None]) -> None:
        for each in (task, *task.followers):
            release_task(each)
        self._follower_counts.pop(task.claim_token, None)
        if task.permits:
            self._ledger.record_end(task)
        self.removed_count += 1

    def _remove_successors(
        self, successors: deque[ClaimedTask] | None, release_task: Callable[[ClaimedTask], None]
    ) -> None:
        while successors:
            try:
                task = successors.pop()  # From the end, so that the slot never skips a task.
            except IndexError:
                return
            self._remove_task(task, release_task)

    def _pop_task(self) -> _QueuedTask | None:
        try:
            return self._queued_tasks.popleft()
        except IndexError:
            return None

    def _fill_free_slots(self) -> None:
        """Called after queuing a task and after freeing a slot, so neither can miss the other."""
        while (
            len(self._free_slots) > self._runner_fields.withheld_slot_count and self._queued_tasks
        ):
            try:
                slot = self._free_slots.pop()
            except IndexError:
                return
            self._assign_slot(slot, self._pop_task())

    def _assign_slot(self, slot: _Slot, queued_task: _QueuedTask | None) -> None:
        """Pass a slot to the thread or coroutine that its next task needs, or free it."""
        if queued_task is None:
            self._free_slots.append(slot)
            return
        if queued_task.plan.is_async:
            self._event_loop.start_coroutine(self._serve_async(slot, queued_task))
        else:
            self._submit_job(slot, partial(self._serve_blocking, slot, queued_task))

    def _submit_job(self, slot: _Slot, job: Job, *, may_share_thread: bool = False) -> None:
        if self._is_inline:
            slot.own_thread.jobs.put(job)
        else:
            (self._shared_threads if may_share_thread else slot.own_thread).submit_job(job)

    def _serve_inline(self, slot: _Slot, first_task: _QueuedTask) -> None:
        try:
            self._assign_slot(slot, first_task)
            while not self._run_inline_job(slot):
                # An async handler, which the caller can leave.
                if self._state.get_stuck_attempts():
                    slot.own_thread.start_thread()
                    return
        except KeyboardInterrupt as interrupt:
            self._on_error(interrupt)  # First, so that the slot's coroutine starts no other task.
            self._executor.interrupt_async_attempts(interrupt)
            raise

    def _run_inline_job(self, slot: _Slot) -> bool:
        """Wait briefly for a job and run it. Returns whether the slot has no more."""
        try:
            job = slot.own_thread.jobs.get(timeout=_STUCK_CHECK_INTERVAL_SECONDS)
        except queue.Empty:
            return False
        if job:
            job()
        return not job

    def _serve_blocking(self, slot: _Slot, first_task: _QueuedTask) -> None:
        execute, fields = self._executor.execute_blocking, slot.fields
        if (totals := slot.blocking_totals) is None:
            totals = slot.blocking_totals = _Totals()
            self._totals.append(totals)
        queued_task: _QueuedTask | None = first_task
        slot.is_active = True
        while queued_task and not queued_task.plan.is_async:
            started_at, has_run = self._begin_task(queued_task), True
            try:
                has_run = execute(
                    fields, queued_task.task, queued_task.plan, queued_task.start_deadline
                )
            except BaseException as error:
                self._on_error(error)
            queued_task = self._end_task(slot, totals, queued_task, started_at, has_run)
        self._release_slot(slot, queued_task)

    async def _serve_async(self, slot: _Slot, first_task: _QueuedTask) -> None:
        execute, run_in_thread = self._executor.execute_async, partial(self._run_in_thread, slot)
        queued_task: _QueuedTask | None = first_task
        slot.is_active = True
        while queued_task and queued_task.plan.is_async:
            started_at, has_run = self._begin_task(queued_task), True
            try:
                has_run = await execute(
                    slot.fields,
                    queued_task.task,
                    queued_task.plan,
                    queued_task.start_deadline,
                    run_in_thread,
                )
            except BaseException as error:
                self._on_error(error)
            queued_task = self._end_task(slot, self._async_totals, queued_task, started_at, has_run)
        self._release_slot(slot, queued_task)

    def _begin_task(self, queued_task: _QueuedTask) -> float:
        # The next claim begins before the slots are free, so that fast slots never wait for it.
        if not (self._is_inline or queued_task.successors) and (
            len(self._queued_tasks) <= self.low_watermark
        ):
            self._on_idle()
        return monotonic()

    def _end_task(
        self, slot: _Slot, totals: _Totals, ended: _QueuedTask, started_at: float, has_run: bool
    ) -> _QueuedTask | None:
        """Update `totals`, and return the slot's next task."""
        run_seconds = monotonic() - started_at
        totals.busy_seconds += run_seconds
        if ended.task.followers:
            del self._follower_counts[ended.task.claim_token]
        if ended.task.permits:  # Before the counts, so that an idle pool has released everything.
            self._ledger.record_end(ended.task, run_seconds if has_run else None)
        if has_run:
            slot.fields.run_count += 1
            totals.run_count += 1
        else:
            totals.skip_count += 1
        keeps_key = ended.task.lock_hash is not None and self._ledger.pop_suspension(ended.task)
        if ended.successors:
            with contextlib.suppress(IndexError):  # The batch flusher may just have removed it.
                task = ended.successors.popleft()
                # After a skipped task, the others would start out of order.
                deadline = ended.start_deadline if has_run and not keeps_key else -math.inf
                return _QueuedTask(task, self._executor.get_plan(task), deadline, ended.successors)
        withheld_count = self._runner_fields.withheld_slot_count
        if withheld_count and withheld_count > len(self._free_slots) and not self._is_inline:
            return None
        return self._pop_task()

    def _release_slot(self, slot: _Slot, next_task: _QueuedTask | None) -> None:
        slot.is_active = False
        try:
            self._assign_slot(slot, next_task)
            if next_task is None and not self._is_inline:
                self._fill_free_slots()
                self._on_idle()
        except Exception as error:  # A thread could not be started.
            self._on_error(error)
            next_task = None
        if next_task is None and self._is_inline:
            slot.own_thread.jobs.put(None)  # Ends `_serve_inline`.

    async def _run_in_thread(
        self, slot: _Slot, function: Callable[[], Any], may_share_thread: bool
    ) -> Any:
        """Run a blocking step of an async attempt, in a shared thread or in the slot's own."""
        future: Future[ResultOrError] = Future()

        def run_job() -> None:
            try:
                future.set_result((function(), None))
            except BaseException as error:  # Not `set_exception`: some errors would end the loop.
                future.set_result((None, error))

        self._submit_job(slot, run_job, may_share_thread=may_share_thread)
        result, error = await wait_until_done(asyncio.wrap_future(future))
        if error is not None:
            raise error
        return result
