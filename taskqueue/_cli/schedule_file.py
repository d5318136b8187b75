"""The TOML file that `taskqueue schedule sync` reads."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from taskqueue._cli.value_types import parse_seconds, parse_time
from taskqueue._model.errors import InvalidSchedule, InvalidSetting, InvalidTask
from taskqueue._model.options import TaskOptions, suggest_name
from taskqueue._model.task import NewTask
from taskqueue._model.text import format_value
from taskqueue.schedules._schedule import Schedule, ScheduleOptions

_SCHEDULE_OPTIONS = (*ScheduleOptions.__annotations__,)
_TASK_OPTIONS = (*TaskOptions.__annotations__,)
_SHARED_KEYS = ("cron", "task", "payload", *_SCHEDULE_OPTIONS, *_TASK_OPTIONS)
_PARSERS_BY_KEY = {
    "timeout": parse_seconds,
    "backoff": parse_seconds,
    "expires_after": parse_seconds,
    "start_at": parse_time,
}


def read_schedules(path: Path) -> list[Schedule]:
    """Parse the file. An `InvalidSchedule` error names the file, the schedule and the key."""
    try:
        return _parse_document(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        reason = f"It can't be read: {error.strerror}. Check the path."
    except UnicodeError:
        reason = "It is not UTF-8 text, as TOML must be. Save it as UTF-8."
    except InvalidSchedule as error:
        reason = str(error)
    except (ValueError, RecursionError) as error:
        reason = f"It is not valid TOML: {error}."
    raise InvalidSchedule(f"Nothing was synced from {path}. {reason}")


def build_schedule(
    name: str, cron: str, task: str | None = None, payload: object = None, **values: Any
) -> Schedule:
    """Build a schedule from `values`, which holds both schedule options and task options."""
    task_options = {key: values.pop(key) for key in _TASK_OPTIONS if key in values}
    new_task = NewTask(name if task is None else task, payload, **task_options)
    return Schedule(name, cron, new_task, **values)


def _parse_document(document: Mapping[str, Any]) -> list[Schedule]:
    _reject_unknown_keys("The top level of the file", document, ("defaults", "schedule"))
    if "schedule" not in document:  # A failed copy can leave an empty file.
        raise InvalidSchedule("It has no [[schedule]]. To remove them all, write: schedule = []")
    defaults, entries = document.get("defaults", {}), document["schedule"]
    if not isinstance(defaults, dict):
        raise InvalidSchedule("Write the defaults once, under [defaults].")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InvalidSchedule("Start each schedule with [[schedule]], in double brackets.")
    _reject_unknown_keys("[defaults]", defaults, _SHARED_KEYS)
    return [_parse_entry(number, defaults | entry) for number, entry in enumerate(entries, 1)]


def _parse_entry(number: int, entry: Mapping[str, Any]) -> Schedule:
    name = entry.get("name")
    location = f"Schedule {name[:200]!r}" if isinstance(name, str) else f"Schedule number {number}"
    _reject_unknown_keys(location, entry, ("name", *_SHARED_KEYS))
    for key, example in (("name", "nightly"), ("cron", "0 3 * * *")):
        if not isinstance(entry.get(key), str) or not entry[key]:
            raise InvalidSchedule(f'{location} needs a {key}, such as {key} = "{example}".')
    try:
        values = {key: _parse_value(key, value) for key, value in entry.items()}
        return build_schedule(**values)
    except InvalidTask as error:
        raise InvalidSchedule(f"{location}: {error}") from None


def _parse_value(key: str, value: object) -> Any:
    if key == "backoff" and isinstance(value, list):
        return [_parse_value(key, item) if isinstance(item, str) else item for item in value]
    try:
        return (
            _PARSERS_BY_KEY[key](value)
            if key in _PARSERS_BY_KEY and isinstance(value, str)
            else value
        )
    except InvalidSetting as error:
        raise InvalidTask(f"{key}: {error}") from None


def _reject_unknown_keys(
    location: str, table: Mapping[str, object], known_keys: Collection[str]
) -> None:
    for key in table:
        if key not in known_keys:
            hint = suggest_name(key, known_keys)
            raise InvalidSchedule(f"{location} has the unknown key {format_value(key)}. {hint}")
