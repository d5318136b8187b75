"""The page of one task."""

import json
from typing import NamedTuple

from flask import Blueprint, Response, abort, render_template, request
from flask.typing import ResponseReturnValue

from taskqueue._model.errors import InvalidSetting, InvalidTask, NotFound
from taskqueue._model.task import FINAL_STATUSES, Task
from taskqueue.web._formatting import format_json
from taskqueue.web._view_helpers import get_queue, parse_task_id, redirect_to
from taskqueue.web._workflow_graph import collapse_nodes

_LIST_LENGTH = 50


class _SignalForm(NamedTuple):
    inputs: dict[str, str]
    errors: dict[str, str]


def add_task_page_routes(blueprint: Blueprint) -> None:
    blueprint.get("/<task_id>")(show_task)
    blueprint.post("/<task_id>")(send_signal)
    blueprint.get("/<task_id>/<any(payload, result, metadata):field_name>.json")(show_raw_json)


def show_task(task_id: str) -> str:
    return _render_task(_get_task_or_abort(task_id))


def show_raw_json(task_id: str, field_name: str) -> Response:
    task = _get_task_or_abort(task_id)
    if field_name == "payload" and (text := _get_unreadable_payload(task)) is not None:
        return Response(text, mimetype="text/plain")
    return Response(format_json(getattr(task, field_name)), mimetype="application/json")


def send_signal(task_id: str) -> ResponseReturnValue:
    task, inputs = _get_task_or_abort(task_id), request.form.to_dict()
    name = inputs.get("signal_name", "")
    try:
        payload = json.loads(inputs.get("signal_payload", "").strip() or "null")
        is_stored = get_queue().send_signal(task.id, name, payload)
    except InvalidSetting as error:
        errors = {"signal_name": str(error)}
    except InvalidTask as error:
        errors = {"signal_payload": str(error)}
    except (ValueError, RecursionError) as error:
        errors = {"signal_payload": f'This is not JSON: {error}. Quote text, as in "yes".'}
    else:
        notice = f"Sent signal {name!r}."
        if not is_stored:
            cause = "has completed" if task.status == "completed" else "already has this signal"
            notice = f"The task {cause}, so {name!r} was ignored."
        return redirect_to(".show_task", notice, task_id=task.id)
    return _render_task(task, _SignalForm(inputs, errors)), 400


def _render_task(task: Task, submitted_form: _SignalForm | None = None) -> str:
    admin = get_queue().admin
    try:
        wait_reason = None if task.status in FINAL_STATUSES else admin.get_wait_reason(task.id)
        attempts, workflow = admin.history(task.id), admin.get_workflow(task.id, limit=_LIST_LENGTH)
    except NotFound:
        _get_task_or_abort(str(task.id))  # It was deleted just now, for example on success.
        raise
    inputs = {}
    if wait_reason and wait_reason.kind == "signal" and wait_reason.name:
        inputs["signal_name"] = wait_reason.name
    return render_template(
        "task.html",
        task=task,
        wait_reason=wait_reason,
        unreadable_payload=_get_unreadable_payload(task),
        attempts=attempts,
        workflow=workflow,
        collapse_nodes=collapse_nodes,
        signal_form=submitted_form or _SignalForm(inputs, {}),
        refresh_seconds=None if task.status in FINAL_STATUSES else 1,
    )


def _get_unreadable_payload(task: Task) -> str | None:
    return None if task.payload else get_queue().admin.get_unreadable_payload(task.id)


def _get_task_or_abort(text: str) -> Task:
    queue, task_id = get_queue(), parse_task_id(text)
    if task := queue.get_task(task_id):
        return task
    for state in queue.schedules.all():
        # With `delete_on_success`, only the schedule still has the outcome of "Run now".
        if state.last_task_id == task_id:
            notice = f"Task {task_id} ended as {state.last_status}, and was then deleted."
            abort(redirect_to("schedules.show_schedule", notice, name=state.schedule.name))
    if "retried" in request.args:
        notice = f"Task {task_id} completed and was deleted, unless it was deleted by hand."
        abort(redirect_to("tasks.list_tasks", notice))
    return abort(
        404, f"There is no task {task_id}. It may have been pruned, or deleted on success."
    )
