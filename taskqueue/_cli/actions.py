"""`taskqueue retry`, `cancel`, `delete`, `prune`, `pause` and `resume`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import click

from taskqueue._cli.filters import (
    build_filter,
    filter_options,
    reject_filter_variables,
)
from taskqueue._cli.options import combine_options, explicit_option, with_queue
from taskqueue._cli.output import print_stderr, print_stdout
from taskqueue._cli.tasks import get_existing_task
from taskqueue._cli.value_types import AGE
from taskqueue._cli.workflows import find_workflow, format_failure_hint
from taskqueue._model.task import FINAL_STATUSES, Status
from taskqueue._model.text import format_count
lazy from taskqueue._queue import TaskQueue
lazy from taskqueue.admin import TaskFilter, TaskSelection
lazy from taskqueue.admin._actions import Action, can_apply_action, restrict_filter

_MAX_EXPLAINED_COUNT = 20  # The tasks whose workflow `retry` describes.

# A method of `queue.admin`, which takes ids or a filter and returns the number of changed tasks.
type _AdminMethod = Callable[[list[int] | TaskFilter | TaskSelection], int]


class _ActionMessages(NamedTuple):
    past_tense: str
    rejection_hint: str  # Follows the error for an id whose status the action rejects.
    unchanged_reason: str  # Why an id that was accepted may be unchanged.
    filter_hint: str  # Explains which statuses a filter selects.


_MESSAGES: dict[Action, _ActionMessages] = {
    "retry": _ActionMessages(
        past_tense="Retried",
        rejection_hint="Wait for it to finish, or cancel it first.",
        unchanged_reason="due or running",
        filter_hint="A filter retries failed, expired and cancelled tasks. Pass ids for others.",
    ),
    "cancel": _ActionMessages(
        past_tense="Cancelled",
        rejection_hint="It has already finished.",
        unchanged_reason="finished",
        filter_hint="Only pending and running tasks can be cancelled.",
    ),
    "delete": _ActionMessages(
        past_tense="Deleted",
        rejection_hint="Cancel it first.",
        unchanged_reason="running or deleted",
        filter_hint="Running tasks are never deleted: cancel them first.",
    ),
}


_target_options = combine_options(
    click.argument("task_ids", metavar="[ID]...", type=int, nargs=-1),
    with_queue,
    filter_options,
    explicit_option("--all", "select_all", is_flag=True, help="Select every task."),
    explicit_option("-y", "--yes", "is_confirmed", is_flag=True, help="Skip the confirmation."),
)


@click.command()
@_target_options
@explicit_option(
    "--from-start", is_flag=True, help="Discard the steps, signals and subtasks of earlier runs."
)
def retry(queue: TaskQueue, from_start: bool, **target: Any) -> None:
    """Run tasks again now, with their attempt counts reset.

    A filter selects failed, expired and cancelled tasks. An ID may also be that of a completed
    task, or of a pending task that is not yet due. A task resumes after its last checkpoint.
    """
    _apply_action(queue, "retry", partial(queue.admin.retry, from_start=from_start), **target)


@click.command()
@_target_options
def cancel(queue: TaskQueue, **target: Any) -> None:
    """Cancel pending tasks, and stop running ones."""
    _apply_action(queue, "cancel", queue.admin.cancel, **target)


@click.command()
@_target_options
def delete(queue: TaskQueue, **target: Any) -> None:
    """Delete tasks that are not running, with their history."""
    _apply_action(queue, "delete", queue.admin.delete, **target)


@click.command()
@with_queue
@explicit_option(
    "--older-than", type=AGE, required=True, help="Minimum time since finishing, such as 30d."
)
@explicit_option(
    "--status",
    type=click.Choice(FINAL_STATUSES),
    multiple=True,
    help="Only tasks with this status. Repeatable.",
)
def prune(queue: TaskQueue, older_than: float, status: tuple[str, ...]) -> None:
    """Delete old finished tasks, without blocking workers."""
    reject_filter_variables({"status": status})
    deleted_count = queue.admin.prune(older_than=older_than, status=status or None)
    print_stdout(f"Deleted {_format_task_count(deleted_count)}.")


@click.command()
@click.argument("task_type", metavar="TYPE")
@with_queue
def pause(queue: TaskQueue, task_type: str) -> None:
    """Stop workers from claiming tasks of a type."""
    queue.admin.pause_type(task_type)
    print_stdout(f"Paused type {task_type!r}.")
    states = (state for state in queue.admin.overview().types if state.type == task_type)
    if not any(count.value for state in states for count in state.counts.values()):
        print_stderr("No recent task has this type. If it is misspelt, resume it.")


@click.command()
@click.argument("task_type", metavar="TYPE")
@with_queue
def resume(queue: TaskQueue, task_type: str) -> None:
    """Let workers claim tasks of a paused type again."""
    paused_types = queue.admin.paused_types()
    if task_type in paused_types:
        queue.admin.resume_type(task_type)
        print_stdout(f"Resumed type {task_type!r}.")
    else:
        type_list = ", ".join(map(repr, paused_types)) or "none"
        print_stdout(f"Type {task_type!r} is not paused. Paused: {type_list}.")


def _apply_action(
    queue: TaskQueue,
    action: Action,
    admin_method: _AdminMethod,
    task_ids: tuple[int, ...],
    select_all: bool,
    is_confirmed: bool,
    **filter_fields: Any,
) -> None:
    has_filter = select_all or any(value not in (None, ()) for value in filter_fields.values())
    if task_ids and has_filter:
        raise click.UsageError("Pass ids or a filter, not both.")
    if task_ids:
        _apply_to_ids(queue, action, admin_method, sorted(set(task_ids)))
    elif has_filter:
        reject_filter_variables(filter_fields)
        _apply_to_filter(queue, action, admin_method, build_filter(filter_fields), is_confirmed)
    else:
        raise click.UsageError(
            f"Select the tasks to {action}: pass ids, a filter such as --type, or --all."
        )


def _apply_to_ids(
    queue: TaskQueue, action: Action, admin_method: _AdminMethod, task_ids: list[int]
) -> None:
    messages = _MESSAGES[action]
    tasks = [get_existing_task(queue, task_id) for task_id in task_ids]
    for task in tasks:
        if not _accepts_id(action, task.status):
            raise click.ClickException(
                f"Task {task.id} is {task.status}. {messages.rejection_hint}"
            )
    changed_count = admin_method(task_ids)
    print_stdout(f"{messages.past_tense} {_format_task_count(changed_count)}.")
    skipped_count = len(task_ids) - changed_count
    if action == "retry":
        skipped_count -= _report_blocked_tasks(queue, task_ids)
        # A cancelled task that its dependency's retry has restored is not in `changed_count`.
        skipped_count = min(skipped_count, sum(task.status != "cancelled" for task in tasks))
    if skipped_count > 0:
        skipped_tasks = _format_task_count(skipped_count)
        print_stderr(f"Skipped {skipped_tasks}: {messages.unchanged_reason} already.")
    if action == "cancel" and any(task.status == "running" for task in tasks):
        print_stderr("A running task stays `running` until its worker has stopped it.")


def _report_blocked_tasks(queue: TaskQueue, task_ids: list[int]) -> int:
    """Say why retried tasks can't start. Returns how many have a failed dependency."""
    messages, failure_count = [], 0
    for task_id in task_ids:
        workflow = find_workflow(queue, task_id)
        if hint := format_failure_hint(queue, workflow):
            failure_count += 1
            messages.append(f"Skipped task {task_id}. {hint}")
        elif workflow.waiting_for:
            messages.append(f"Task {task_id} waits for {workflow.waiting_for}.")
    for message in messages[:_MAX_EXPLAINED_COUNT]:
        print_stderr(message)
    if len(messages) > _MAX_EXPLAINED_COUNT:
        print_stderr(f"{len(messages) - _MAX_EXPLAINED_COUNT:,} more can't start yet.")
    return failure_count


def _accepts_id(action: Action, status: Status) -> bool:
    """Return whether the id of a task with `status` is a valid argument of `action`."""
    is_repeated_cancel = action == "cancel" and status == "cancelled"  # Not an error.
    return is_repeated_cancel or can_apply_action(action, status, is_delayed=True)


def _apply_to_filter(
    queue: TaskQueue,
    action: Action,
    admin_method: _AdminMethod,
    task_filter: TaskFilter,
    is_confirmed: bool,
) -> None:
    messages = _MESSAGES[action]
    target: TaskFilter | TaskSelection
    if not is_confirmed and sys.stdin.isatty():
        target = queue.admin.select_tasks(action, task_filter)
        match_count = len(target)
    else:
        target, match_count = task_filter, queue.admin.affected(action, task_filter)
    if match_count and not is_confirmed:
        prompt = f"{action.capitalize()} {_format_task_count(match_count)} of app {queue.app!r}?"
        if not sys.stdin.isatty():
            raise click.UsageError(f"{prompt} Standard input is not a terminal, so add --yes.")
        click.confirm(prompt, abort=True, err=True)
    changed_count = match_count and admin_method(target)
    print_stdout(f"{messages.past_tense} {_format_task_count(changed_count)}.")
    if isinstance(target, TaskSelection) and changed_count < match_count:
        print_stderr("Tasks that changed after the prompt were skipped.")
    if action == "retry" and changed_count < match_count:
        # A dependency's retry restores its dependents, so those no longer match.
        remaining_filter = restrict_filter(task_filter, action)
        for task in queue.admin.search(remaining_filter, _MAX_EXPLAINED_COUNT).tasks:
            if hint := format_failure_hint(queue, find_workflow(queue, task.id)):
                print_stderr(f"Skipped task {task.id}. {hint}")
    if not match_count or (action == "delete" and queue.admin.affected("cancel", task_filter)):
        print_stderr(messages.filter_hint)


def _format_task_count(count: int) -> str:
    return format_count(count, "task")
