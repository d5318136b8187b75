"""Views that list, retry, cancel and delete tasks.

Each form carries a `TaskSelection`, so an action applies only to the state that its page showed.
"""

import re
from dataclasses import replace

from flask import Blueprint, Response, abort, current_app, render_template, request, url_for
from flask.typing import ResponseReturnValue

from taskqueue._model.task import Task
from taskqueue._model.text import format_count
from taskqueue._runtime import get_runtime
from taskqueue.admin import TaskSelection
from taskqueue.admin._actions import APPLIES_TO, Action
from taskqueue.web._filter_form import parse_filter_form
from taskqueue.web._task_page import add_task_page_routes
from taskqueue.web._view_helpers import (
    build_url,
    fetch_task_page,
    get_queue,
    parse_task_id,
    redirect_to,
    redirect_to_url,
)

blueprint = Blueprint("tasks", __name__, url_prefix="/tasks")
add_task_page_routes(blueprint)

_MAX_CONFIRMED_COUNT = 50_000  # Bounds the duration of the confirmation page and of its POST.
_ACTION_CONVERTER = f"<any({', '.join(APPLIES_TO)}):action>"
_PAST_TENSES = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}
_STATUS_HINTS = {
    "retry": "Only failed, expired and cancelled tasks are retried from the list.",
    "cancel": "A finished task can't be cancelled.",
    "delete": "A running task must be cancelled first.",
}


@blueprint.app_template_global()
def encode_selection(tasks: list[Task]) -> str:
    return TaskSelection.from_tasks(tasks).encode()


@blueprint.get("")
def list_tasks() -> ResponseReturnValue:
    form = parse_filter_form()
    id_match = re.fullmatch("#([0-9]{1,18})", form.inputs.get("text", ""))
    if id_match and (task := get_queue().get_task(int(id_match[1]))):
        return redirect_to(".show_task", task_id=task.id)
    statuses = {*form.task_filter.statuses}
    page = render_template(
        "tasks.html",
        form=form,
        page=None if form.errors else fetch_task_page(form.task_filter, page_size=50),
        missing_task_id=id_match and id_match[1],
        actions=[action for action in APPLIES_TO if statuses & {*APPLIES_TO[action]}],
        handler_names=sorted(get_runtime(get_queue()).registry.handlers),
    )
    return page, 400 if form.errors else 200


@blueprint.post(f"/<task_id>/{_ACTION_CONVERTER}")
def apply_to_task(task_id: str, action: Action) -> Response:
    parsed_id = parse_task_id(task_id)
    selection = _restrict_selection(_parse_selection(), {parsed_id})
    changed_count = _apply_action(action, selection)
    notice = _format_notice(action, changed_count, 1)
    if changed_count and action == "retry":
        return redirect_to(".show_task", notice, task_id=parsed_id, retried=1)
    if not get_queue().get_task(parsed_id):
        notice = notice if changed_count else f"Task {parsed_id} has already been deleted."
        return redirect_to(".list_tasks", notice)
    if changed_count and selection.statuses[parsed_id] == "running":
        notice = "Cancellation was requested from the task's worker."
    return redirect_to(".show_task", notice, task_id=parsed_id)


@blueprint.post(f"/selected/{_ACTION_CONVERTER}")
def apply_to_selected(action: Action) -> Response:
    checked_ids = {parse_task_id(text) for text in request.form.getlist("id")}
    listed = _parse_selection()
    eligible_ids = {id for id in checked_ids if listed.statuses.get(id) in APPLIES_TO[action]}
    changed_count = _apply_action(action, _restrict_selection(listed, eligible_ids))
    notice = _format_notice(action, changed_count, len(eligible_ids))
    if not checked_ids:
        notice = "No task was selected."
    elif eligible_ids != checked_ids:
        notice += f" {_STATUS_HINTS[action]}"
    return redirect_to_url(build_url(url_for(".list_tasks")), notice)


@blueprint.get(f"/matching/{_ACTION_CONVERTER}")
def confirm_action(action: Action) -> str:
    if current_app.jinja_env.globals["read_only"]:
        abort(403, "This dashboard is read-only.")
    form = parse_filter_form()
    if form.errors:
        abort(400, " ".join(form.errors.values()))
    selection = get_queue().admin.select_tasks(action, form.task_filter, limit=_MAX_CONFIRMED_COUNT)
    return render_template(
        "confirm.html",
        action=action,
        form=form,
        selection=selection,
        is_capped=len(selection) == _MAX_CONFIRMED_COUNT,
        affected_statuses=[
            status for status in form.task_filter.statuses if status in APPLIES_TO[action]
        ],
    )


@blueprint.post(f"/matching/{_ACTION_CONVERTER}")
def apply_to_matching(action: Action) -> Response:
    selection = _parse_selection()
    notice = _format_notice(action, _apply_action(action, selection), len(selection))
    return redirect_to_url(build_url(url_for(".list_tasks"), before=None), notice)


def _parse_selection() -> TaskSelection:
    return TaskSelection.decode(request.form.get("selection", ""))


def _restrict_selection(selection: TaskSelection, task_ids: set[int]) -> TaskSelection:
    statuses = {id: status for id, status in selection.statuses.items() if id in task_ids}
    return replace(selection, statuses=statuses)


def _apply_action(action: Action, selection: TaskSelection) -> int:
    return int(getattr(get_queue().admin, action)(selection))


def _format_notice(action: Action, changed_count: int, requested_count: int) -> str:
    notice = f"{_PAST_TENSES[action]} {format_count(changed_count, 'task')}."
    if skipped_count := requested_count - changed_count:
        reason = "changed after the page was loaded"
        if action == "retry":
            reason += ", or had a failed dependency"
        notice += f" Skipped {format_count(skipped_count, 'task')} that {reason}."
    return notice
