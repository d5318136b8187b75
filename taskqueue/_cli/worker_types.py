"""Warns if a worker's `--type` matches nothing, since the worker would otherwise idle silently."""

import difflib
from collections.abc import Collection

import click

from taskqueue._cli.options import get_variables
from taskqueue._cli.output import print_stderr
from taskqueue._model.text import hash_strings
from taskqueue._queue import TaskQueue
lazy from taskqueue._runtime import get_runtime
lazy from taskqueue.admin import TaskFilter
lazy from taskqueue.admin._backlog import get_ready_types

_SEARCH_SECONDS = 0.02
_WARNING_INTERVAL_SECONDS = 86_400


def warn_about_unused_types(queue: TaskQueue, types: Collection[str], *, throttle: bool) -> None:
    """Warn about each of `types` that no handler, schedule or recent task has.

    A type that only `add_task` sets is also unused while the table is empty, and cron mails every
    line of output. So with `throttle`, a type that is not a likely typo is reported once a day.
    """
    handlers = get_runtime(queue).registry.handlers.values()
    known_types = {"default", *(handler.options.get("type", "default") for handler in handlers)}
    if known_types.issuperset(types):
        return
    store = get_runtime(queue).store
    known_types |= store.search(lambda executor: get_ready_types(executor, store))
    unknown_types = [
        task_type
        for task_type in dict.fromkeys(types)
        if task_type not in known_types
        and not queue.admin.search(TaskFilter(type=task_type), 1, max_time=_SEARCH_SECONDS).tasks
    ]
    for state in queue.schedules.all() if unknown_types else ():
        known_types.add(state.schedule.task.options.get("type", "default"))
    origin = get_variables(click.get_current_context()).get("--type", "--type")
    for task_type in unknown_types:
        if task_type in known_types:
            continue
        hint = _suggest_fix(task_type, known_types, origin)
        throttle_key = f"unused type {hash_strings(task_type)}"
        if (
            hint
            or not throttle
            or not get_runtime(queue).acquire_throttle(throttle_key, _WARNING_INTERVAL_SECONDS)
        ):
            print_stderr(
                f"Warning: no handler, schedule or recent task has the type {task_type!r}. "
                + (hint or f"Check {origin}.")
            )


def _suggest_fix(task_type: str, known_types: Collection[str], origin: str) -> str | None:
    if "," in task_type and (parts := task_type.replace(",", " ").split()):
        if origin == "--type":
            return f"For several types, pass {' '.join(f'--type {part}' for part in parts)}."
        return f"For several types, use spaces: {origin}={' '.join(parts)!r}."
    matches = difflib.get_close_matches(task_type.lower(), known_types, n=1, cutoff=0.8)
    return f"Did you mean {matches[0]!r}? Check {origin}." if matches else None
