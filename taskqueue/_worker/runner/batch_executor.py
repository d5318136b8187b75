"""The executor of a queue that has batch handlers.

A call is one attempt of its first task, whose `followers` are the others. Only its end differs from
that of any attempt, and a batch of one task does not differ at all.
"""

from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import Any

from taskqueue._attempt import Attempt
from taskqueue._batch_context import BatchCall, InvalidBatchResult
from taskqueue._model.claimed_task import ClaimedTask, StopReason
from taskqueue._model.control_exceptions import Snooze
from taskqueue._model.errors import TaskFailed
from taskqueue._model.text import format_exception
from taskqueue._store.batch_completion import CallerBatchCompletion
from taskqueue._worker import reporting
from taskqueue._worker.runner.batch_groups import BatchGrouper, build_split_outcomes
from taskqueue._worker.runner.executor import Executor
from taskqueue._worker.runner.run_plans import RunPlan
from taskqueue._worker.shared_state import SlotFields

# A task, with its result or exception.
_TaskResult = tuple[ClaimedTask, object]


class BatchExecutor(Executor):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self._config.selection.task_id is None:
            self.get_batch_group = BatchGrouper(self._registry, self._config).get_group

    def _check_may_start(self, slot: SlotFields, task: ClaimedTask, start_deadline: float) -> bool:
        if task.followers:
            slot.batch_has_transaction = False
            slot.batch_claim_token = task.claim_token
        if super()._check_may_start(slot, task, start_deadline):
            return True
        self._release_tasks(task.followers)
        return False

    def _begin_attempt(
        self, slot: SlotFields, task: ClaimedTask, plan: RunPlan, claim_token: int, thread_id: int
    ) -> Attempt:
        attempt = super()._begin_attempt(slot, task, plan, claim_token, thread_id)
        if task.name in self._registry.batch_handlers:
            attempt.batch_call = BatchCall(attempt)
        return attempt

    def _finish_if_plain_success(
        self, attempt: Attempt, plan: RunPlan, result: object, error: BaseException | None
    ) -> bool:
        if attempt.task.followers:
            return False
        attempt.batch_call = None  # Breaks a reference cycle.
        return super()._finish_if_plain_success(attempt, plan, result, error)

    def _finish_attempt(
        self, attempt: Attempt, plan: RunPlan, result: str | None, raised: BaseException | None
    ) -> None:
        if not attempt.task.followers:
            return super()._finish_attempt(attempt, plan, result, raised)
        call, attempt.batch_call = attempt.batch_call, None
        assert call
        call.running_batch = None
        run_count, task_results = self._end_call(call, plan, raised)
        self._buffer.outcomes.extend(task.build_expired_outcome() for task in call.expired_tasks)
        task_results += call.invalid_tasks
        # The pool counts one run for the call.
        attempt.slot.extra_run_count += run_count + len(task_results) - 1
        self._finish_tasks(call, task_results)
        if raised is not None and self._outcome_builder.is_interrupt(raised):
            raise raised
        if call.split_error is not None and self._config.raises_errors:
            raise call.split_error  # The smaller calls may all succeed, and hide it from a test.
        return None

    def _end_call(
        self, call: BatchCall, plan: RunPlan, raised: BaseException | None
    ) -> tuple[int, list[_TaskResult]]:
        """End the transaction. Returns how many tasks completed, and those still to finish."""
        attempt, tasks = call.attempt, call.tasks
        if raised is None and not (attempt.stop_reason or attempt.caller_completion):
            try:
                return self._end_returned_call(call, plan)
            except Exception as completion_error:
                raised = completion_error
        outcome, error, is_committed = self._outcome_builder.build_result(
            attempt, plan, None, raised
        )
        completion = attempt.caller_completion
        was_refused = isinstance(completion, CallerBatchCompletion) and completion.was_refused
        if is_committed and not was_refused:
            return self._record_committed_tasks(call), []
        # A cancel, a lost claim or a shutdown.
        if was_refused or error is None or self._outcome_builder.is_interrupt(error):
            self._release_tasks(tasks)
        elif isinstance(error, Snooze | InvalidBatchResult):
            return 0, [(task, error) for task in tasks]
        elif len(tasks) == 1 and attempt.stop_reason is not StopReason.TIMED_OUT:
            return 0, [(tasks[0], error)]
        elif tasks:
            reporting.log_batch_split(tasks, outcome.error or format_exception(error))
            self._buffer.outcomes.extend(build_split_outcomes(tasks))
            call.split_error = error
        return 0, []

    def _end_returned_call(self, call: BatchCall, plan: RunPlan) -> tuple[int, list[_TaskResult]]:
        attempt, tasks = call.attempt, call.tasks
        transaction = attempt.transaction
        if transaction is None:
            if call.results is None and not (
                plan.policy.delete_on_success or call.get_follow_ups()
            ):
                for task in tasks:
                    self._publish_finish(attempt.slot, task, is_plain_success=True)
                self._buffer.plain_successes.extend(tasks)
                return self._record_successes(call), []
            return 0, [*zip(tasks, call.results or [None] * len(tasks), strict=True)]
        failures: list[_TaskResult] = [
            (task, result)
            for task, result in zip(tasks, call.results or (), strict=False)
            if isinstance(result, BaseException)
        ]
        if failures:
            transaction.roll_back(TaskFailed())
        else:
            completion = call.build_completion(call.results)
            if transaction.commit_if(partial(completion.record_completion, store=self._store)):
                return self._record_committed_tasks(call), []
        failed_ids = {task.id for task, _ in failures}
        self._release_tasks([task for task in tasks if task.id not in failed_ids])
        return 0, failures

    def _finish_tasks(self, call: BatchCall, task_results: Sequence[_TaskResult]) -> None:
        """Finish each task as if it had run alone, and then raise the first error of doing so."""
        slot, errors = call.attempt.slot, list[BaseException]()
        for task, _ in task_results:  # First, since a failure hook may kill the process.
            self._publish_finish(slot, task, is_plain_success=False)
        slot.started_at = 0
        for task, result in task_results:
            attempt, slot.task_id = call.get_task_attempt(task), task.id
            if task.id == call.attempt.task.id and call.attempt.follow_ups:  # From an around hook.
                attempt.follow_ups = [*call.attempt.follow_ups, *(attempt.follow_ups or ())]
            value, error = (
                (None, result)
                if isinstance(result, BaseException)
                else attempt.encode_return_value(result, None)
            )
            try:
                super()._finish_attempt(attempt, self.get_plan(task), value, error)
            except BaseException as finish_error:
                errors.append(finish_error)
        if errors:
            raise errors[0]

    def _record_committed_tasks(self, call: BatchCall) -> int:
        self._buffer.add_counts({"completed": len(call.tasks)})
        return self._record_successes(call)

    def _record_successes(self, call: BatchCall) -> int:
        started_at = call.attempt.started_at
        for task in call.tasks:
            self._recorder.record_run(task, started_at)
            if self._logs_successes:
                reporting.log_success(task, monotonic() - started_at)
        return len(call.tasks)

    def _release_tasks(self, tasks: Sequence[ClaimedTask]) -> None:
        """The store cancels any of them for which that was requested."""
        self._buffer.outcomes.extend([task.build_release_outcome() for task in tasks])
