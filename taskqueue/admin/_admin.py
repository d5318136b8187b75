"""`queue.admin`: validates arguments and delegates to the other modules of this package."""

import math
from collections.abc import Callable, Collection, Iterable
from datetime import timedelta
from functools import partial

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidSetting, NotFound, TaskQueueError
from taskqueue._model.options import check_integer
from taskqueue._model.task import FINAL_STATUSES, Task
from taskqueue._model.text import format_value, validate_label
from taskqueue._model.times import Duration, TimeSpec, to_seconds
from taskqueue._store import pauses, run_statistics
from taskqueue._store.constraints.base import LimitsByHandler
from taskqueue._store.read import get_unreadable_payload, is_possible_id
from taskqueue._store.store import Store
from taskqueue.admin import (
    _actions,
    _activity,
    _counts,
    _failures,
    _health,
    _history,
    _limits,
    _overview,
    _run_activity,
    _search,
    _statistics,
    _wait_reason,
    _workflow,
)
from taskqueue.admin._filter import TaskFilter
from taskqueue.admin._metrics import format_prometheus_metrics
from taskqueue.admin._prune import Pruner
from taskqueue.admin._selection import TaskSelection, select_tasks

Target = int | Iterable[int] | TaskFilter | TaskSelection

_MAX_OVERVIEW_COUNT = 10_000


class Admin:
    """Inspects and modifies the tasks of one app. Durations are seconds or timedeltas.

    Every method raises `InvalidSetting` for an invalid argument. All except `health` may raise
    `SchemaError`, `DatabaseUnavailable` or `DatabaseError`.
    """

    def __init__(self, get_store: Callable[[], Store], declared_limits: LimitsByHandler) -> None:
        self._get_store = get_store
        self._declared_limits = declared_limits

    # Inspection

    def overview(self, *, exact: bool = False) -> _overview.Overview:
        """Return counts by type and status, due task ages, workers, and overdue other apps.

        Unless `exact` is true, counts are capped: at about 10,000 per status for the counts by
        type, and at 100,000 for the total of a final status.
        """
        store = self._get_store()
        read, limit = (store.read, None) if exact else (store.search, _MAX_OVERVIEW_COUNT)
        return read(lambda executor: _overview.get_overview(executor, store, limit))

    def counts(self, filter: TaskFilter | None = None) -> dict[str, int]:
        """Return the exact number of matching tasks for each status, with no time limit."""
        store, task_filter = self._get_store(), self._resolve_filter(filter)
        return store.read(lambda executor: _counts.count_by_status(executor, store, task_filter))

    def find(
        self, filter: TaskFilter | None = None, *, limit: int = 100, before_id: int | None = None
    ) -> list[Task]:
        """Return the `limit` newest matches with an id below `before_id`, with no time limit."""
        return self._fetch_page(filter, limit, before_id, math.inf).tasks

    def search(
        self,
        filter: TaskFilter | None = None,
        limit: int = 100,
        before_id: int | None = None,
        *,
        max_time: Duration = 0.15,
    ) -> _search.Page:
        """Like `find`, but stop after about `max_time`. Pass `Page.before_id` to continue."""
        seconds = to_seconds("max_time", max_time, InvalidSetting)
        return self._fetch_page(filter, limit, before_id, seconds)

    def get_failures(
        self, *, since: TimeSpec | None = None, until: TimeSpec | None = None
    ) -> list[_failures.FailureGroup]:
        """Group the latest 10,000 failed tasks by name and exception, largest group first.

        `since` and `until` bound the time of failure, as in `TaskFilter`.
        """
        store = self._get_store()
        period = self._resolve_filter(TaskFilter(since=since, until=until))
        return store.search(lambda executor: _failures.get_failures(executor, store, period))

    def history(self, task_id: int) -> list[_history.Attempt]:
        """Return a task's attempts, oldest first, with their logs. Raises `NotFound`."""
        return self._read_task(task_id, self._get_store().read, _history.get_history)

    def get_workflow(self, task_id: int, *, limit: int = 10) -> _workflow.Workflow:
        """Return a task's steps, signals and related tasks, and what it waits for.

        Each list has at most `limit` items, which may be up to 500. Raises `NotFound`.
        """
        if check_integer("limit", limit, InvalidSetting, minimum=1) > _workflow.MAX_LISTED_COUNT:
            raise InvalidSetting(f"limit={limit:,} exceeds {_workflow.MAX_LISTED_COUNT}.")
        get_workflow = partial(_workflow.get_workflow, limit=limit)
        return self._read_task(task_id, self._get_store().search, get_workflow)

    def get_wait_reason(self, task_id: int) -> _wait_reason.WaitReason | None:
        """Return why a pending task is not running. Raises `NotFound`.

        Returns `None` for any other task, unless it is running and its cancellation was requested.
        """
        store = self._get_store()
        task = self._read_task(task_id, store.read, _wait_reason.read_task_row)
        return store.search(lambda executor: _wait_reason.get_wait_reason(executor, store, task))

    def get_unreadable_payload(self, task_id: int) -> str | None:
        """Return the stored text of a payload that is not a JSON object, or else `None`."""
        store = self._get_store()
        if not is_possible_id(task_id):
            return None
        return store.read(lambda executor: get_unreadable_payload(executor, store, task_id))

    def health(self, *, max_age: Duration = 900) -> _health.Health:
        """Check for an unusable database, an expired lease, or work overdue by `max_age`."""
        seconds = to_seconds("max_age", max_age, InvalidSetting)
        try:
            problems = _health.find_problems(self._get_store(), seconds)
        except TaskQueueError as error:
            problems = [str(error)]
        return _health.Health(not problems, problems)

    def activity(self, period: Duration = 3600, *, buckets: int = 60) -> list[_activity.Bucket]:
        """Return the tasks that finished in the last `period` as buckets, oldest first.

        The last bucket is incomplete. Deleted tasks are not counted.
        """
        store, seconds = self._get_store(), _activity.parse_bucket_period(period, buckets)
        return store.search(
            lambda executor: _activity.get_activity(executor, store, seconds, buckets)
        )

    def get_run_activity(
        self, period: Duration = 3600, *, buckets: int = 60
    ) -> list[_run_activity.RunBucket]:
        """Like `activity`, but count the runs in the statistics, which outlive their tasks."""
        store, seconds = self._get_store(), _activity.parse_bucket_period(period, buckets)
        return store.read(
            lambda executor: _run_activity.get_run_activity(executor, store, seconds, buckets)
        )

    def get_statistics(self, period: Duration = 3600) -> _statistics.Statistics:
        """Return each handler's runs, failure rate, duration and wait in the last `period`.

        `period` is at most 90 days. Its start is rounded down to a minute, an hour or a day.
        """
        store, length = self._get_store(), _statistics.parse_period(period)
        return store.read(lambda executor: _statistics.get_statistics(executor, store, length))

    def metrics(self, *, exact: bool = False) -> str:
        """Return the `overview` and each handler's run totals in the Prometheus text format."""
        store, overview = self._get_store(), self.overview(exact=exact)
        entries = store.read(lambda executor: run_statistics.read_totals(executor, store))
        return format_prometheus_metrics(overview, _statistics.sum_by_name(entries))

    def paused_types(self) -> list[str]:
        """Return the paused task types, sorted."""
        store = self._get_store()
        return sorted(store.read(lambda executor: pauses.get_paused_types(executor, store)))

    def get_limits(self) -> list[_limits.LimitStatus]:
        """Return the stored limits and those that this queue declares, sorted by name."""
        store, declared = self._get_store(), self._declared_limits
        return store.search(lambda executor: _limits.get_limits(executor, store, declared))

    # Actions

    def retry(self, target: Target, *, from_start: bool = False) -> int:
        """Make tasks due now, with their attempt count reset and history kept. Return the count.

        `target` is an id, an iterable of ids, or a filter. A filter selects failed, expired and
        cancelled tasks. An id also selects a completed task, or a pending one that is not yet due.
        A task whose required dependency has failed is skipped: retry that dependency.
        A `TaskSelection` is like ids, but skips the tasks that have changed since it was made.

        A task resumes after its last checkpoint. `from_start` discards its steps and signals, and
        detaches its subtasks and cancels the unfinished ones. An id then also selects a suspended
        task.
        """
        if not isinstance(from_start, bool):
            raise InvalidSetting(f"from_start must be a bool, not {format_value(from_start)}.")
        return self._apply_action("retry", target, from_start=from_start)

    def cancel(self, target: Target) -> int:
        """Cancel pending tasks and request cancellation of running ones. Return the count."""
        return self._apply_action("cancel", target)

    def delete(self, target: Target) -> int:
        """Delete tasks and their history, except running tasks. Return the count."""
        return self._apply_action("delete", target)

    def affected(self, action: _actions.Action, filter: TaskFilter) -> int:
        """Return the exact number of tasks that `action` would change now.

        `action` is `"retry"`, `"cancel"` or `"delete"`.
        """
        task_filter = self._restrict_filter(action, filter)
        return sum(self.counts(task_filter).values()) if task_filter else 0

    def select_tasks(
        self, action: _actions.Action, filter: TaskFilter, *, limit: int | None = None
    ) -> TaskSelection:
        """Return the tasks that `action` would change now, to pass to it after a confirmation.

        If more than `limit` tasks match, an arbitrary `limit` of them are selected.
        """
        if limit is not None:
            check_integer("limit", limit, InvalidSetting, minimum=1)
        store = self._get_store()
        if not (task_filter := self._restrict_filter(action, filter)):
            return TaskSelection.from_tasks([])
        return store.read(lambda executor: select_tasks(executor, store, task_filter, limit))

    def prune(self, *, older_than: Duration, status: str | Collection[str] | None = None) -> int:
        """Delete tasks that finished more than `older_than` ago, and return the count.

        `status` restricts this to some final statuses. Each batch is a short transaction, so
        workers are not blocked. A task is kept until each of its dependents has completed or been
        deleted.
        """
        pruner = Pruner(self._get_store(), self._build_prune_filter(older_than, status))
        return sum(iter(pruner.prune_batch, 0))

    def pause_type(self, type: str) -> None:
        """Stop workers from claiming tasks of this type. Claimed tasks still run."""
        store, task_type = self._get_store(), validate_label("type", type, InvalidSetting)
        store.write(lambda executor: pauses.pause_type(executor, store, task_type))

    def resume_type(self, type: str) -> None:
        """Allow workers to claim tasks of this type again."""
        store, task_type = self._get_store(), validate_label("type", type, InvalidSetting)
        store.write(lambda executor: pauses.resume_type(executor, store, task_type))

    def set_limit(
        self,
        name: str,
        count: int,
        key: object = None,
        *,
        expected_override: _limits.ExpectedOverride = "any",
    ) -> bool:
        """Override the count of a limit, or of one value of its key field, until `reset_limit`.

        A `count` of 0 stops new starts. Raises `NotFound` for an unknown `name`. With
        `expected_override`, a count or None, any other current override is kept. Returns whether
        the override is now `count`.
        """
        count = check_integer("count", count, InvalidSetting)
        return _limits.set_override(
            self._get_store(), self._declared_limits, name, key, count, expected_override
        )

    def reset_limit(
        self, name: str, key: object = None, *, expected_override: _limits.ExpectedOverride = "any"
    ) -> bool:
        """Remove the override that `set_limit` made with this `key`. Return whether it is gone."""
        return _limits.set_override(
            self._get_store(), self._declared_limits, name, key, None, expected_override
        )

    # Internal

    def _read_task[T](
        self,
        task_id: int,
        run_read: Callable[[Callable[[SqlExecutor], T | None]], T | None],
        read_task: Callable[[SqlExecutor, Store, int], T | None],
    ) -> T:
        """Return the result of `read_task`. Raises `NotFound` in place of `None`."""
        store, result = self._get_store(), None
        if is_possible_id(task_id):
            result = run_read(lambda executor: read_task(executor, store, task_id))
        if result is None:
            raise NotFound(f"App {store.app!r} has no task {format_value(task_id)}.")
        return result

    def _build_prune_filter(
        self, older_than: Duration, status: str | Collection[str] | None
    ) -> TaskFilter:
        age = timedelta(seconds=to_seconds("older_than", older_than, InvalidSetting))
        prune_filter = TaskFilter(FINAL_STATUSES if status is None else status, until=-age)
        if unfinished_statuses := [
            each for each in prune_filter.statuses if each not in FINAL_STATUSES
        ]:
            raise InvalidSetting(
                f"Only finished tasks are pruned, not {unfinished_statuses[0]} ones. "
                "Use cancel or delete."
            )
        return self._resolve_filter(prune_filter)

    def _restrict_filter(self, action: _actions.Action, filter: TaskFilter) -> TaskFilter | None:
        if action not in _actions.APPLIES_TO:
            raise InvalidSetting(
                f"action must be retry, cancel or delete, not {format_value(action)}."
            )
        return _actions.restrict_filter(self._resolve_filter(filter), action)

    def _resolve_filter(self, filter: TaskFilter | None) -> TaskFilter:
        """Validate `filter`, and convert its relative times using the database's clock."""
        if filter is None:
            return TaskFilter()
        if not isinstance(filter, TaskFilter):
            raise InvalidSetting(f"filter must be a TaskFilter, not {format_value(filter)}.")
        if not any(isinstance(time, timedelta) for time in (filter.since, filter.until)):
            return filter
        store = self._get_store()
        return filter._resolve_relative_times(store.read(store.get_now))

    def _fetch_page(
        self, filter: TaskFilter | None, limit: int, before_id: int | None, max_seconds: float
    ) -> _search.Page:
        check_integer("limit", limit, InvalidSetting, minimum=1)
        if before_id is not None and not is_possible_id(before_id):
            raise InvalidSetting(f"before_id={format_value(before_id)} is not a task's id.")
        return _search.search_tasks(
            self._get_store(), self._resolve_filter(filter), limit, before_id, max_seconds
        )

    def _apply_action(self, action: _actions.Action, target: Target, **options: bool) -> int:
        store = self._get_store()
        if isinstance(target, TaskSelection):
            return _actions.apply_to_selection(store, action, target, **options)
        if isinstance(target, TaskFilter):
            return _actions.apply_to_filter(store, action, self._resolve_filter(target), **options)
        if isinstance(target, str | bytes) or not isinstance(target, int | Iterable):
            raise InvalidSetting(
                f"{action} takes an id, a list of ids or a TaskFilter, not {format_value(target)}."
            )
        ids = [target] if isinstance(target, int) else target
        return _actions.apply_to_ids(
            store, action, sorted(set(filter(is_possible_id, ids))), **options
        )
