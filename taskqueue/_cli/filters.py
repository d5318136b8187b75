"""The options that build a `TaskFilter`, for `list`, `retry`, `cancel` and `delete`."""

import os
from typing import Any

import click

from taskqueue._cli.options import combine_options, explicit_option
from taskqueue._cli.value_types import TIME_OR_AGE
from taskqueue._model.errors import InvalidSetting
from taskqueue._model.task import STATUSES
lazy from taskqueue.admin import TaskFilter

_TIME_HELP = "an ISO 8601 time with a time zone, or an age such as 2h"
# Their variables configure a worker or `add`, so they may be set for another reason.
_SHARED_NAMES = ("type", "unique_key", "lock_key", "fairness_key")

filter_options = combine_options(
    explicit_option(
        "--status",
        type=click.Choice(STATUSES),
        multiple=True,
        help="Only tasks with this status. Repeatable.",
    ),
    explicit_option("--type", help="Only tasks of this type."),
    explicit_option("--name", help="Only tasks with this name."),
    explicit_option("--schedule", help="Only tasks added by this schedule."),
    explicit_option("--unique-key", help="Only tasks with this unique key."),
    explicit_option("--lock-key", help="Only tasks with this lock key."),
    explicit_option("--fairness-key", help="Only tasks with this fairness key."),
    explicit_option("--exception", help="Only tasks with this exception, as `failures` names it."),
    explicit_option("--text", help="Search the name, type, keys, payload, result and error."),
    explicit_option(
        "--since", type=TIME_OR_AGE, help=f"Finished (if unfinished, added) since {_TIME_HELP}."
    ),
    explicit_option(
        "--until", type=TIME_OR_AGE, help=f"Finished (if unfinished, added) before {_TIME_HELP}."
    ),
)


def reject_filter_variables(fields: dict[str, Any]) -> None:
    """Raise if a variable such as `TASKQUEUE_STATUS` is set, and its option was not passed.

    Ignoring it would change more tasks than intended.
    """
    for name, option_value in fields.items():
        variable = f"TASKQUEUE_{name.upper()}"
        if (
            name not in _SHARED_NAMES
            and option_value in (None, ())
            and (value := os.environ.get(variable))
        ):
            raise click.UsageError(
                f"{variable}={value!r} is set, but filters are not read from the environment. "
                f"Pass --{name}, or unset the variable."
            )


def build_filter(fields: dict[str, Any]) -> TaskFilter:
    try:
        return TaskFilter(**fields | {"status": fields["status"] or None})
    except InvalidSetting as error:
        field, _, message = str(error).partition(" ")
        raise click.UsageError(f"--{field.replace('_', '-')} {message}") from None
