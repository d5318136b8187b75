"""The internal scheduler of a queue: it stores decorated schedules, and fires due ones."""

import copy
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, cast

from taskqueue._database.dialects import Expression
from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._handlers import BaseHandler, Registry
from taskqueue._logging import logger
from taskqueue._model.errors import InvalidPayload, InvalidSchedule, NotFound
from taskqueue._store.store import Store
from taskqueue.schedules import _definition, _firing, _table
from taskqueue.schedules._due import DueScheduleReader
from taskqueue.schedules._edits import DesiredSchedule
from taskqueue.schedules._firing import FiringContext, InvalidScheduleCallback, RoundResult
from taskqueue.schedules._lazy_modules import find_unloaded_schedule_modules
from taskqueue.schedules._schedule import Schedule, ScheduleState, validate_schedule_name
from taskqueue.schedules._sync import DeclarationSync
from taskqueue.schedules._table import MODULE_SOURCE_PREFIX, ScheduleRow, is_declared

# Delays a triggered task that its caller runs by id, so that no worker claims it first. A claim by
# id ignores the due time, so it would skip the retry delay of that worker's attempt.
CLAIM_DELAY = timedelta(seconds=30)
# A schedule that another process adds still fires within one second.
_MAX_POLL_SECONDS = 0.9
_MIN_POLL_SECONDS = 0.02
# After a deploy, the definitions of the release that is still running apply within this interval.
_SYNC_INTERVAL_SECONDS = 60
_MAX_STORED_HANDLER_NAMES = 20


class Declaration(NamedTuple):
    """A schedule, and the handler that `@queue.schedules.cron` decorated with it."""

    schedule: Schedule
    handler: BaseHandler


class _LastSync(NamedTuple):
    store: Store
    declaration_count: int
    finished_at: float
    stored_names: frozenset[str]  # The declared names, except those that another source owns.


class Scheduler:
    """The state behind `queue.schedules`. Other packages use it as `Runtime.scheduler`."""

    def __init__(self, get_store: Callable[[], Store], registry: Registry) -> None:
        self.get_store = get_store
        self.has_definitions = False  # If true, `process_pending_tasks` fires schedules.
        self._registry = registry
        self._declarations: dict[str, Declaration] = {}
        self._declaration_count = 0
        self._last_sync: _LastSync | None = None
        self._due_reader = DueScheduleReader()
        self._last_catch_up_at = -math.inf
        self._logged_errors: dict[str, object] = {}

    # Declarations

    def get_handler(self, name: str) -> BaseHandler:
        if name not in self._registry.handlers:
            raise InvalidSchedule(f"This queue has no handler named {name!r}.")
        return self._registry.handlers[name]

    def add_declaration(self, schedule: Schedule, handler: BaseHandler) -> None:
        if schedule.name in self.get_declarations():
            raise InvalidSchedule(
                f"There is already a schedule named {schedule.name!r}. "
                'Give one of them another name, as in cron(..., name="other_name").'
            )
        self._declarations[schedule.name] = Declaration(schedule, handler)
        self._declaration_count += 1
        self.has_definitions = True

    def get_declarations(self) -> dict[str, Declaration]:
        """Return the declarations by name, except those whose handler a reload has replaced."""
        return {
            name: each
            for name, each in self._declarations.items()
            if self._registry.handlers.get(each.handler.name, each.handler) is each.handler
        }

    def build_declared_rows(self) -> Iterator[ScheduleRow]:
        """Yield a row with the source and the definition of each declaration."""
        for name, (schedule, handler) in self.get_declarations().items():
            yield ScheduleRow.create_placeholder(name)._replace(
                source=MODULE_SOURCE_PREFIX + _get_module_name(handler),
                definition=_definition.encode_schedule(schedule, _definition.Metadata()),
            )

    def sync_declarations(self) -> frozenset[str]:
        """Store the decorated schedules, and return the names that this process may fire."""
        store, declaration_count = self.get_store(), self._declaration_count
        # A plugin's handler has the same name in unrelated programs, so it identifies none.
        handlers = [
            handler
            for handler in list(self._registry.handlers.values())
            if not _get_module_name(handler).startswith("taskqueue.plugins.")
        ]
        handler_names = frozenset(handler.name for handler in handlers)
        stored_handler_names = sorted(handler_names)[:_MAX_STORED_HANDLER_NAMES]
        desired_schedules = {}
        for name, (schedule, handler) in self.get_declarations().items():
            source = MODULE_SOURCE_PREFIX + _get_module_name(handler)
            desired_schedules[name] = DesiredSchedule(schedule, source, stored_handler_names, {})
            self._log_invalid_payload(schedule)
        loaded_modules = {*sys.modules.copy(), *map(_get_module_name, handlers)}
        sync = DeclarationSync(store, desired_schedules, handler_names, loaded_modules)
        if (desired_schedules or handlers) and store.read(sync.plan_changes):
            for name in store.write(sync.apply_changes).removed:
                logger.info("Removed the schedule %r, which no running process declares.", name)
        # A conflict is only logged, so that the worker still runs its tasks.
        for conflict in sync.conflicts.values():
            self._log_error_once(conflict)
        for module_name in find_unloaded_schedule_modules():
            self._log_error_once(
                f"The module {module_name!r} has a decorated schedule, which does not fire until "
                "the module is loaded. Import it without `lazy`."
            )
        stored_names = frozenset(desired_schedules.keys() - sync.conflicts.keys())
        self._last_sync = _LastSync(store, declaration_count, monotonic(), stored_names)
        return stored_names

    def invalidate_last_sync(self) -> None:
        self._last_sync = None

    def is_undeclared(self, state: ScheduleState) -> bool:
        """Return whether `state` is a decorated schedule that this program does not declare.

        False for a queue without handlers, as from `--url`, which has loaded no program.
        """
        return bool(self._registry.handlers) and not self._may_fire(
            state.schedule.name, state.source
        )

    def is_row_undeclared(self, row: ScheduleRow) -> bool:
        return bool(self._registry.handlers) and not self._may_fire(row.name, row.source)

    # Reading and editing

    def read_states(
        self, *conditions: Expression, on_invalid: InvalidScheduleCallback | None = None
    ) -> Iterator[ScheduleState]:
        """Yield the matching schedules in name order. By default, an invalid row is logged."""
        store = self.get_store()
        query = _table.build_select(
            store,
            _table.build_last_status_subquery(store),
            _table.build_retry_error_subquery(store),
        )
        query = query.where(store.tables.schedules.c.removed_at.is_(None), *conditions)
        records = store.read(lambda executor: executor.fetch_all(query))
        for *values, task_status, retry_error in sorted(records, key=tuple):
            row = ScheduleRow(*values)
            try:
                schedule = _definition.decode_schedule(row.name, row.definition)
            except InvalidSchedule as error:
                (on_invalid or self._log_error_once)(error)
                continue
            yield ScheduleState(
                schedule=schedule,
                source=row.source,
                paused=bool(row.paused),
                next_run_at=row.next_run_at,
                last_run_at=row.last_run_at,
                last_status=row.resolve_last_status(task_status),
                last_task_id=row.last_task_id,
                retry_error=retry_error,
            )

    def find_due_schedules(self) -> list[ScheduleState]:
        """Return the stored schedules that this process would fire now. It writes nothing."""
        store = self.get_store()
        now = store.read(store.get_now)
        rows = store.read(lambda executor: self._due_reader.read_rows(executor, store, now))
        due_names = {row.name for row in rows}
        return [
            state
            for state in self.read_states(store.tables.schedules.c.next_run_at <= now)
            if state.schedule.name in due_names
            and self._may_fire(state.schedule.name, state.source)
        ]

    def edit_row[T](self, name: str, edit: Callable[[SqlExecutor, Store, ScheduleRow], T]) -> T:
        """Call `edit` in a transaction that has locked the row `name`. Raises `NotFound`."""
        store, name = self.get_store(), validate_schedule_name(name)
        if name in self._declarations:  # It can be paused or triggered before its first run.
            self._sync_if_stale()

        def lock_and_edit(executor: SqlExecutor) -> T:
            row = _table.lock_rows(executor, store, [name]).get(name)
            if row is None or row.removed_at:
                raise self.build_not_found_error(name)
            return edit(executor, store, row)

        return store.write(lock_and_edit)

    def build_not_found_error(self, name: str) -> NotFound:
        store = self.get_store()
        command = store.format_command("schedule list")
        return NotFound(f"App {store.app!r} has no schedule {name!r}. See {command}.")

    def build_desired_schedule(self, schedule: Schedule, source: str | None) -> DesiredSchedule:
        """Combine `schedule` with the `type` and `priority` of its handler, if registered."""
        options = None
        if handler := self._registry.handlers.get(schedule.task.name):
            keys = [key for key in ("type", "priority") if key not in schedule.task.options]
            options = {key: handler.options[key] for key in keys if key in handler.options}
        self._log_invalid_payload(schedule)
        return DesiredSchedule(schedule, source, [], options)

    # Firing

    def trigger(self, name: str, delay: timedelta | None = None) -> int:
        """Add the task of the schedule `name`, due after `delay`, and return its id."""
        context = self.build_context()
        return self.edit_row(name, partial(_firing.trigger_schedule, context=context, delay=delay))

    def fire_all_due(self) -> list[int]:
        """Run rounds until no schedule can fire, and return the distinct task ids."""
        task_ids: list[int] = []
        while True:
            result = self._run_round()
            task_ids += result.task_ids
            if not result.has_more:
                return list(dict.fromkeys(task_ids))

    def poll_once(self) -> float:
        """Run one round for a worker, and return the seconds until the next call."""
        started_at = monotonic()
        result = self._run_round()
        now = monotonic()
        if result.has_more:
            return 0
        if result.is_catching_up:
            self._last_catch_up_at = now
        # A catch-up waits for its last task. The longer that task runs, the less often we poll.
        delay = max((now - self._last_catch_up_at) / 2, _MIN_POLL_SECONDS)
        if result.next_occurrence_seconds is not None:
            remaining_seconds = max(result.next_occurrence_seconds - (now - started_at), 0)
            delay = min(delay, remaining_seconds + _MIN_POLL_SECONDS)
        return min(delay, _MAX_POLL_SECONDS)

    def _run_round(self) -> RoundResult:
        """Sync, then fire. The library, the commands and the web triggers all call this."""
        context = self.build_context(self._sync_if_stale())
        return _firing.fire_due_schedules(
            self.get_store(), self._due_reader, context, self._log_error_once
        )

    def build_context(self, declared_names: frozenset[str] = frozenset()) -> FiringContext:
        store = self.get_store()
        row_builder = self._registry.create_row_builder(store.app)
        return FiringContext(
            row_builder, declared_names, self._registry.handlers, store.clock_offset
        )

    def _sync_if_stale(self) -> frozenset[str]:
        last_sync = self._last_sync
        if (
            last_sync is None
            or last_sync.store is not self.get_store()
            or last_sync.declaration_count != self._declaration_count
            or monotonic() - last_sync.finished_at >= _SYNC_INTERVAL_SECONDS
        ):
            return self.sync_declarations()
        return last_sync.stored_names.intersection(self.get_declarations())

    def _may_fire(self, name: str, source: str | None) -> bool:
        return not is_declared(source) or name in self.get_declarations()

    def _log_invalid_payload(self, schedule: Schedule) -> None:
        """Log a payload that the handler rejects. Another release may accept it, so don't raise."""
        if handler := self._registry.handlers.get(schedule.task.name):
            try:
                handler.convert_payload(
                    copy.deepcopy(cast(dict[str, Any], schedule.task.payload or {}))
                )
            except InvalidPayload as error:
                self._log_error_once(f"The handler rejects the schedule {schedule.name!r}. {error}")
            except Exception:  # An exception in a validator must not stop the other schedules.
                logger.debug("Can't validate the payload of %r.", schedule.name, exc_info=True)

    def _log_error_once(self, error: object) -> None:
        # `setdefault` is atomic, so only one thread logs each message.
        sentinel = object()
        if self._logged_errors.setdefault(str(error), sentinel) is sentinel:
            logger.error("%s", error)


def _get_module_name(handler: BaseHandler) -> str:
    """Return the handler's module name. For a script, that is the name that `-m` would import."""
    module_name = handler.__module__
    if module_name in ("__main__", "__mp_main__"):
        module_globals = getattr(inspect.unwrap(handler.function), "__globals__", {})
        spec = module_globals.get("__spec__")
        module_name = spec.name if spec else Path(module_globals.get("__file__", module_name)).stem
    return module_name
