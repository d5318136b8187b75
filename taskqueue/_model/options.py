"""Task options: their declaration, their validation, and the retry policy."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypedDict
lazy import difflib

import msgspec

from taskqueue._model.backoff import compute_backoff_delay
from taskqueue._model.errors import InvalidTask, TaskQueueError
from taskqueue._model.text import format_value, validate_label
from taskqueue._model.times import Duration, to_seconds
lazy from taskqueue._model.dependencies import check_depends_on
lazy from taskqueue._model.metadata import check_metadata

Backoff = Duration | Sequence[Duration]

MAX_INTEGER = 2**31 - 1
_MAX_BACKOFF_SECONDS = 3600
_MAX_BACKOFF_DELAY_COUNT = 1000

_ErrorType = type[TaskQueueError]


class HandlerOptions(TypedDict, total=False):
    """A handler's defaults for its tasks. `None` selects the queue's default."""

    type: str | None
    priority: int | None
    max_retries: int | None
    backoff: Backoff | None
    timeout: Duration | None
    delete_on_success: bool | None


class TaskOptions(HandlerOptions, total=False):
    """The options of one task, which override those of its handler."""

    unique_key: str | None
    on_duplicate: Literal["keep", "replace"] | None
    max_delay: Duration | None
    idempotency_key: str | None
    lock_key: str | None
    depends_on: Iterable[Any] | int | None  # Task ids and `NewTask`s.
    on_dependency_failure: Literal["cancel", "run"] | None
    fairness_key: str | int | None
    metadata: Mapping[str, Any] | None


class Policy(msgspec.Struct, frozen=True):
    """The effective options of a task, resolved by the process that runs it."""

    max_retries: int
    backoff: float | list[float]
    timeout: float
    delete_on_success: bool
    is_timeout_explicit: bool = False  # Only such a timeout is enforced without a supervisor.
    # By path in the payload, the fields of pydantic models that the producer did not set.
    unset_fields: dict[str, list[str]] = {}

    def apply_overrides(self, options: Mapping[str, Any]) -> Policy:
        is_explicit = self.is_timeout_explicit or "timeout" in options
        overrides = get_policy_options(options) | {"is_timeout_explicit": is_explicit}
        return msgspec.structs.replace(self, **overrides)

    def get_retry_delay(self, attempts: int) -> float | None:
        """Return the delay in seconds after `attempts` failures, or `None` if no retry is left."""
        if attempts > self.max_retries:
            return None
        if isinstance(self.backoff, list):
            return self.backoff[min(attempts, len(self.backoff)) - 1]
        max_delay = max(self.backoff, _MAX_BACKOFF_SECONDS)
        return compute_backoff_delay(self.backoff, attempts - 1, max_delay, factor=3, jitter=0.1)


def get_policy_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in Policy.__struct_fields__ if name in options}


def check_options(
    options: Mapping[str, object], options_type: type, error_type: _ErrorType
) -> dict[str, Any]:
    """Validate `options` against a TypedDict. Return those that are not `None`, as JSON values."""
    reject_unknown_options(options, options_type.__annotations__, error_type)
    return {
        name: _VALIDATORS[name](name, value, error_type)
        for name, value in options.items()
        if value is not None
    }


def check_task_options(options: Mapping[str, object]) -> dict[str, Any]:
    """Validate one task's options, individually and in combination. Raises `InvalidTask`."""
    checked = check_options(options, TaskOptions, InvalidTask)
    if "on_duplicate" in checked and "unique_key" not in checked:
        raise InvalidTask(
            f"on_duplicate={checked['on_duplicate']!r} has no effect without unique_key. Pass both."
        )
    if "max_delay" in checked and checked.get("on_duplicate") != "replace":
        raise InvalidTask(
            f"max_delay={checked['max_delay']:g} has no effect without on_duplicate='replace'. "
            "Pass both."
        )
    if "on_dependency_failure" in checked and "depends_on" not in checked:
        raise InvalidTask("on_dependency_failure has no effect without depends_on. Pass both.")
    if "unique_key" in checked and "depends_on" in checked:
        raise InvalidTask(
            "A task takes unique_key or depends_on, not both: a merge could make it depend on "
            "itself. Use idempotency_key to add it at most once."
        )
    if "unique_key" in checked and "idempotency_key" in checked:
        raise InvalidTask(
            "A task takes unique_key or idempotency_key, not both. Use unique_key to merge with "
            "a pending task, or idempotency_key to add a task at most once."
        )
    return checked


def reject_unknown_options(
    names: Iterable[str], known_names: Collection[str], error_type: _ErrorType
) -> None:
    for name in names:
        if name not in known_names:
            hint = suggest_name(name, known_names)
            # The closest name, `max_delay`, has another meaning.
            if name in ("delay", "countdown", "eta") and "max_delay" in known_names:
                hint = "To delay a task, pass scheduled_at: a timedelta or an aware datetime."
            raise error_type(f"There is no option {format_value(name)} here. {hint}")


def suggest_name(unknown_name: str, known_names: Collection[str]) -> str:
    close_matches = difflib.get_close_matches(unknown_name[:100].lower(), known_names, n=1)
    return (
        f"Did you mean {close_matches[0]!r}?"
        if close_matches
        else f"Use one of: {', '.join(known_names)}."
    )


def check_integer(name: str, value: object, error_type: _ErrorType, minimum: int = 0) -> int:
    if isinstance(value, int) and type(value) is not bool and minimum <= value <= MAX_INTEGER:
        return int(value)
    raise error_type(
        f"{name} must be an integer from {minimum:,} to {MAX_INTEGER:,}, not {format_value(value)}."
    )


def _check_priority(name: str, value: object, error_type: _ErrorType) -> int:
    return check_integer(name, value, error_type, minimum=-MAX_INTEGER - 1)


def _check_backoff(name: str, value: object, error_type: _ErrorType) -> float | list[float]:
    if not isinstance(value, list | tuple):
        return to_seconds(name, value, error_type)
    if not 0 < len(value) <= _MAX_BACKOFF_DELAY_COUNT:
        raise error_type(
            f"{name} must list from 1 to {_MAX_BACKOFF_DELAY_COUNT:,} delays. "
            "Pass 0 to retry immediately."
        )
    return [to_seconds(name, delay, error_type) for delay in value]


def check_flag(name: str, value: object, error_type: _ErrorType) -> bool:
    if not isinstance(value, bool):
        raise error_type(f"{name} must be True or False, not {format_value(value)}.")
    return value


def _check_key(name: str, value: object, error_type: _ErrorType) -> str:
    if not isinstance(value, str) or not value:
        raise error_type(f"{name} must be a string that isn't empty, not {format_value(value)}.")
    return str.__str__(value)


def _check_fairness_key(name: str, value: object, error_type: _ErrorType) -> str:
    """Keys compare as text, so that 7 and "7" are the same key."""
    if isinstance(value, str) and value:
        return str.__str__(value)
    if isinstance(value, int) and type(value) is not bool and value.bit_length() <= 128:
        return int.__repr__(value)
    raise error_type(
        f"{name} must be a string that isn't empty, or an integer of up to 128 bits, "
        f"not {format_value(value)}."
    )


def _check_choice(
    choices: tuple[str, str], name: str, value: object, error_type: _ErrorType
) -> str:
    if not isinstance(value, str) or value not in choices:
        raise error_type(
            f"{name} must be {choices[0]!r} or {choices[1]!r}, not {format_value(value)}."
        )
    return str.__str__(value)


_VALIDATORS: dict[str, Callable[[str, object, _ErrorType], object]] = {
    "type": validate_label,
    "priority": _check_priority,
    "max_retries": check_integer,
    "backoff": _check_backoff,
    "timeout": to_seconds,
    "delete_on_success": check_flag,
    "unique_key": _check_key,
    "on_duplicate": partial(_check_choice, ("keep", "replace")),
    "depends_on": lambda name, value, error_type: check_depends_on(value),
    "on_dependency_failure": partial(_check_choice, ("cancel", "run")),
    "max_delay": to_seconds,
    "idempotency_key": _check_key,
    "lock_key": _check_key,
    "fairness_key": _check_fairness_key,
    "metadata": lambda name, value, error_type: check_metadata(value),
}
