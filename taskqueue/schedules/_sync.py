"""Synchronizes the stored schedules with a list, or with a process's decorated schedules."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from taskqueue._database.sql_executor import SqlExecutor
from taskqueue._model.errors import InvalidSchedule
from taskqueue._store.store import Store
from taskqueue.schedules import _definition, _edits, _table
from taskqueue.schedules._due import DueScheduleReader
from taskqueue.schedules._edits import DesiredSchedule
from taskqueue.schedules._table import MODULE_SOURCE_PREFIX, ScheduleRow, is_declared

# Longer than the one-minute interval of a crontab entry that still declares the schedule.
_RETIREMENT_DELAY = timedelta(minutes=2)


@dataclass(frozen=True, slots=True)
class SyncReport:
    """The names of the schedules that a sync added, changed and removed. Falsy if all are empty."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)


class _Sync(ABC):
    """Stores `desired`, by name. A subclass selects the rows to remove, and handles conflicts."""

    def __init__(self, store: Store, desired: Mapping[str, DesiredSchedule]) -> None:
        self._store = store
        self._desired = desired

    def plan_changes(self, executor: SqlExecutor) -> SyncReport:
        """Return the changes without writing. It costs one query if nothing has changed."""
        return self._compute_changes(executor, self._read_rows(executor))

    def apply_changes(self, executor: SqlExecutor) -> SyncReport:
        store, rows = self._store, self._read_rows(executor)
        _table.insert_placeholders(executor, store, self._desired.keys() - rows.keys())
        # Hosts that start together sync concurrently, so compare again after locking the rows.
        rows = _table.lock_rows(
            executor, store, {*self._compute_changes(executor, rows).removed, *self._desired}
        )
        report, now = self._compute_changes(executor, rows), store.get_now(executor)
        apply_edit = partial(_edits.apply_edit, now=now, clock_offset=store.clock_offset)
        edited_rows = [apply_edit(_edits.mark_removed, rows[name]) for name in report.removed]
        for name in (*report.added, *report.changed):
            if name in rows:
                edited_rows.append(
                    apply_edit(_edits.apply_desired, rows[name], self._desired[name])
                )
            else:
                self._handle_conflict(name, f"Schedule {name!r} was just deleted. Sync again.")
        _table.save_rows(executor, store, edited_rows)
        return report

    def _read_rows(self, executor: SqlExecutor) -> dict[str, ScheduleRow]:
        rows = self._read_source_rows(executor)
        return rows | _table.read_by_names(
            executor, self._store, self._desired.keys() - rows.keys()
        )

    def _compute_changes(
        self, executor: SqlExecutor, rows: Mapping[str, ScheduleRow]
    ) -> SyncReport:
        report = SyncReport()
        live_rows = {
            name: row for name, row in rows.items() if row.definition and not row.removed_at
        }
        for name, desired in sorted(self._desired.items()):
            row = live_rows.pop(name, None)
            if row is None:
                report.added.append(name)
            elif owner := self._describe_other_owner(row, desired):
                self._handle_conflict(
                    name,
                    f"The schedule {name!r} {owner}, so {desired.source!r} can't define it. "
                    f"Delete it first with {self._store.format_command('schedule delete')}, "
                    "or use another name.",
                )
            elif not _edits.matches_desired(row, desired):
                report.changed.append(name)
        report.removed.extend(sorted(self._find_removed(executor, live_rows.values())))
        return report

    def _describe_other_owner(self, row: ScheduleRow, desired: DesiredSchedule) -> str | None:
        if row.source == desired.source:
            return None
        return f"comes from {row.source!r}" if row.source else "was added without a source"

    @abstractmethod
    def _read_source_rows(self, executor: SqlExecutor) -> dict[str, ScheduleRow]:
        """Return the rows that this sync may remove."""

    @abstractmethod
    def _find_removed(
        self, executor: SqlExecutor, undesired_rows: Collection[ScheduleRow]
    ) -> Collection[str]:
        """Return the names to remove, among the live rows that are not in `desired`."""

    @abstractmethod
    def _handle_conflict(self, name: str, message: str) -> None:
        """Handle a desired schedule that cannot be stored."""


class SourceSync(_Sync):
    """Makes the schedules of `source` equal to `desired`. A conflict raises `InvalidSchedule`."""

    def __init__(self, store: Store, desired: Mapping[str, DesiredSchedule], source: str) -> None:
        super().__init__(store, desired)
        self._source = source

    def _read_source_rows(self, executor: SqlExecutor) -> dict[str, ScheduleRow]:
        return _table.read_by_source(executor, self._store, self._source)

    def _find_removed(
        self, executor: SqlExecutor, undesired_rows: Collection[ScheduleRow]
    ) -> Collection[str]:
        return [row.name for row in undesired_rows if row.source == self._source]

    def _handle_conflict(self, name: str, message: str) -> None:
        raise InvalidSchedule(message)


class DeclarationSync(_Sync):
    """Stores a process's decorated schedules, and collects `conflicts` by name without raising.

    A row that this process doesn't declare may belong to another program or release, and a module
    name doesn't identify a program. So it is retired only if it is overdue, its module is loaded
    here, and its program shares a handler name with this one. A process that still declares it
    restores it, with its next run.
    """

    def __init__(
        self,
        store: Store,
        desired: Mapping[str, DesiredSchedule],
        handler_names: frozenset[str],
        loaded_modules: Collection[str],
    ) -> None:
        super().__init__(store, desired)
        self._handler_names = handler_names
        self._loaded_modules = loaded_modules
        self.conflicts: dict[str, str] = {}

    def _describe_other_owner(self, row: ScheduleRow, desired: DesiredSchedule) -> str | None:
        if not is_declared(row.source):
            return super()._describe_other_owner(row, desired)
        # A handler that moves to another module keeps its schedule.
        metadata = _definition.decode_metadata(row.definition)
        if not metadata.handler_names or metadata.task == desired.schedule.task.name:
            return None
        return None if self._is_same_program(row) else f"runs {metadata.task!r} for another program"

    def _read_source_rows(self, executor: SqlExecutor) -> dict[str, ScheduleRow]:
        return _table.read_declared(executor, self._store)

    def _find_removed(
        self, executor: SqlExecutor, undesired_rows: Collection[ScheduleRow]
    ) -> Collection[str]:
        candidate_names = {
            row.name
            for row in undesired_rows
            if row.next_run_at
            and (row.source or "").removeprefix(MODULE_SOURCE_PREFIX) in self._loaded_modules
            and self._is_same_program(row)
        }
        if not candidate_names:
            return ()
        now = self._store.get_now(executor)
        overdue_rows = DueScheduleReader().read_rows(executor, self._store, now, _RETIREMENT_DELAY)
        return candidate_names.intersection(row.name for row in overdue_rows)

    def _handle_conflict(self, name: str, message: str) -> None:
        self.conflicts[name] = message

    def _is_same_program(self, row: ScheduleRow) -> bool:
        metadata = _definition.decode_metadata(row.definition)
        return not self._handler_names.isdisjoint([metadata.task, *metadata.handler_names])
