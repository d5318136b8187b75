"""The JSON in the `definition` column. Equal schedules have equal text, which a sync compares."""

from datetime import datetime, timedelta
from typing import Any

import msgspec

from taskqueue._model.errors import InvalidSchedule, InvalidTask
from taskqueue._model.task import NewTask
from taskqueue.schedules._schedule import Schedule


class Timing(msgspec.Struct):
    """The fields that determine the occurrences. A removed schedule's row retains only these."""

    cron: str
    timezone: str
    start_at: datetime | None
    saved_next_run_at: datetime | None = None
    """The next run at the time of removal or replacement, used if the timing is restored."""


class Metadata(msgspec.Struct, omit_defaults=True):
    """The keys of a `definition` that describe how it was stored, and by which program."""

    task: str = ""
    """Read from the schedule's own key, and never written."""
    handler_names: list[str] = []
    """Some handlers of the program that declares it, which identify that program."""
    handler_options: dict[str, Any] = {}
    """The `type` and `priority` of the task's handler, for a host that lacks the handler."""
    previous_timing: Timing | None = None
    """The timing that a decorator replaced, in case an older release still declares it."""
    last_trigger_id: int = 0
    """The task that `trigger_once` last added."""
    last_request_id: str = ""
    """The request that `save_once` stored this definition for."""


class _OverlapFlag(msgspec.Struct):
    allow_overlap: bool


class _Definition(msgspec.Struct):
    allow_overlap: bool
    cron: str
    timezone: str
    start_at: datetime | None
    description: str
    enabled: bool
    catch_up: bool
    expires_after: timedelta | None
    task: str
    payload: Any
    scheduled_in: timedelta | None
    expires_in: timedelta | None
    options: dict[str, Any]
    unset_fields: dict[str, list[str]] | None = None


def encode_schedule(schedule: Schedule, metadata: Metadata) -> str:
    fields = dict(vars(schedule))
    del fields["name"]
    task = schedule.task
    fields |= {
        "task": task.name,
        "payload": task.payload,
        "scheduled_in": task.scheduled_at,
        "expires_in": task.expires_at,
        "options": dict(sorted(task.options.items())),
    }
    document = msgspec.structs.asdict(_Definition(**fields))
    if task.unset_fields:
        document["unset_fields"] = task.unset_fields
    else:
        del document["unset_fields"]
    document |= msgspec.to_builtins(msgspec.structs.replace(metadata, task=""))
    return msgspec.json.encode(document).decode()


def decode_metadata(text: str) -> Metadata:
    """Return empty metadata for a placeholder, a tombstone or an invalid definition."""
    try:
        return msgspec.json.decode(text, type=Metadata)
    except msgspec.DecodeError, RecursionError:
        return Metadata()


def decode_schedule(name: str, text: str) -> Schedule:
    """Raise `InvalidSchedule` if the definition is invalid on this host."""
    try:
        fields = msgspec.structs.asdict(msgspec.json.decode(text, type=_Definition))
        arguments = [fields.pop(key) for key in ("task", "payload", "scheduled_in", "expires_in")]
        task = NewTask(*arguments, **fields.pop("options"))
        task.unset_fields = fields.pop("unset_fields")
        return Schedule(name, task=task, **fields)
    except (msgspec.DecodeError, InvalidSchedule, InvalidTask, TypeError, RecursionError) as error:
        reason = str(error).removeprefix(f"Schedule {name!r}: ").rstrip(".")
        raise InvalidSchedule(
            f"The stored schedule {name!r} can't be used here: {reason}. "
            "Add or sync it again, or delete it."
        ) from None


def decode_allow_overlap(text: str) -> bool:
    """Decode only `allow_overlap`. Return `False` for an invalid definition."""
    try:
        return msgspec.json.decode(text, type=_OverlapFlag).allow_overlap
    except msgspec.DecodeError, RecursionError:
        return False


def decode_timing(text: str) -> Timing | None:
    """Return `None` for an invalid definition."""
    try:
        return msgspec.json.decode(text, type=Timing)
    except msgspec.DecodeError, RecursionError:
        return None


def encode_tombstone(text: str, next_run_at: datetime | None) -> str:
    timing = decode_timing(text)
    tombstone = timing and msgspec.structs.replace(timing, saved_next_run_at=next_run_at)
    return msgspec.json.encode(tombstone).decode()
