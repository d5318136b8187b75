"""`taskqueue limit` and its commands."""

from collections.abc import Iterator
from dataclasses import fields

import click

from taskqueue._cli.options import explicit_option, json_option, with_queue
from taskqueue._cli.output import (
    format_command,
    print_json,
    print_stderr,
    print_stdout,
    print_table,
)
from taskqueue._model.durations import format_duration
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue.admin import LimitKeyStatus, LimitStatus

_key_option = explicit_option("--key", help="Apply only to this value of the limit's key field.")


@click.group()
def limit() -> None:
    """List limits, and override their counts."""


@limit.command("list")
@with_queue
@json_option
def list_(queue: TaskQueue, as_json: bool) -> None:
    """List the limits, with their permits in use, waiting tasks, busiest keys and overrides."""
    statuses = queue.admin.get_limits()
    if as_json:
        print_json([_build_document(status) for status in statuses])
    elif statuses:
        headings = ("NAME", "KIND", "KEY", "COUNT", "DEFINED", "PERIOD", "USED", "WAITING")
        rows = (row for status in statuses for row in _iterate_rows(status))
        print_table((*headings, "HANDLERS"), rows)
    else:
        print_stdout("There are no limits.")


@limit.command("set")
@click.argument("name")
@click.argument("count", type=int)
@with_queue
@_key_option
@json_option
def set_(queue: TaskQueue, name: str, count: int, key: str | None, as_json: bool) -> None:
    """Override a limit's count until it is reset. A COUNT of 0 stops new starts."""
    queue.admin.set_limit(name, count, key)
    _print_count(queue, name, key, as_json)


@limit.command()
@click.argument("name")
@with_queue
@_key_option
@json_option
def reset(queue: TaskQueue, name: str, key: str | None, as_json: bool) -> None:
    """Remove the override of a limit, or of one of its keys."""
    queue.admin.reset_limit(name, key)
    _print_count(queue, name, key, as_json)


def _print_count(queue: TaskQueue, name: str, key: str | None, as_json: bool) -> None:
    [status] = (each for each in queue.admin.get_limits() if each.name == name)
    if as_json:
        print_json(_build_document(status))
    elif key is None:
        print_stdout(f"The count of {name!r} is {status.count:,}.")
        if status.key_overrides:
            command = format_command(queue, "limit list")
            print_stderr(f"Some keys keep their own overrides. See {command}.")
    else:
        count = status.key_overrides.get(key, status.count)
        print_stdout(f"The count of {name!r} is {count:,} for {status.key_field}={key!r}.")


def _iterate_rows(status: LimitStatus) -> Iterator[tuple[object, ...]]:
    """Yield the limit's row, then a row for each busy or overridden key."""
    period = status.period and format_duration(status.period)
    name, kind, defined_count = status.name, status.kind, status.defined_count
    use = status.used, status.waiting, ", ".join(status.handlers)
    yield name, kind, status.key_field, status.count, defined_count, period, *use
    cells_by_key: dict[str, tuple[object, ...]] = {
        each.key: (each.count, each.used, each.waiting) for each in status.busiest_keys
    }
    for key, count in status.key_overrides.items():
        cells_by_key.setdefault(key, (count, None, None))
    for key, (key_count, *key_use) in cells_by_key.items():
        yield (
            name,
            kind,
            f"{status.key_field}={key}",
            key_count,
            defined_count,
            period,
            *key_use,
            None,
        )


def _build_document(status: LimitStatus) -> dict[str, object]:
    return _convert_counts(status) | {
        "key_overrides": dict(status.key_overrides),
        "busiest_keys": [_convert_counts(each) for each in status.busiest_keys],
    }


def _convert_counts(status: LimitStatus | LimitKeyStatus) -> dict[str, object]:
    """Return the fields, with counts as integers. `capped` lists those that are lower bounds."""
    counts = {"used": status.used, "waiting": status.waiting}
    return {
        **{field.name: getattr(status, field.name) for field in fields(status)},
        **{name: count.value for name, count in counts.items()},
        "capped": [name for name, count in counts.items() if count.capped],
    }
