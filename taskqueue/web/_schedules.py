"""Schedule views. The name is a query parameter, because it may contain slashes and dots."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue

from taskqueue._model.errors import InvalidSchedule, NotFound
from taskqueue._runtime import get_runtime
from taskqueue.admin import TaskFilter
from taskqueue.schedules._conditional_edits import (
    ScheduleConflict,
    edit_if_unchanged,
    save_once,
    trigger_once,
)
from taskqueue.schedules._inspection import ScheduleSummary, list_upcoming_runs, read_summaries
from taskqueue.schedules._scheduler import Scheduler
from taskqueue.schedules._schedules import delete_row, pause_row, resume_row
from taskqueue.schedules._zones import split_timezone
from taskqueue.web._run_now import run_in_thread
from taskqueue.web._schedule_form import ScheduleForm
from taskqueue.web._task_form import list_timezones
from taskqueue.web._view_helpers import fetch_task_page, get_queue, get_request_time, redirect_to

blueprint = Blueprint("schedules", __name__, url_prefix="/schedules")


@blueprint.errorhandler(ScheduleConflict)
def _report_conflict(error: ScheduleConflict) -> ResponseReturnValue:
    return _redirect_back(f"Nothing was done. {error} Check it, and try again.")


@blueprint.get("")
def list_schedules() -> str:
    summaries = read_summaries(_get_scheduler())
    return render_template("schedules.html", summaries=summaries, refresh_seconds=5)


@blueprint.get("/show")
def show_schedule() -> str:
    summary, next_runs = _get_summary_or_abort(), []
    if summary.schedule and (first_run := summary.row.next_run_at):
        next_runs = list_upcoming_runs(summary.schedule, first_run, get_request_time())
    page = fetch_task_page(TaskFilter(schedule=summary.row.name), page_size=20)
    return render_template(
        "schedule.html", summary=summary, next_runs=next_runs, page=page, refresh_seconds=5
    )


@blueprint.route("/new", methods=("GET", "POST"))
def create_schedule() -> ResponseReturnValue:
    if request.method == "POST":
        return _save_form(ScheduleForm(get_queue(), _normalize_timezone(request.form), None))
    return _render_form(ScheduleForm.create_blank(get_queue(), ""))


@blueprint.route("/edit", methods=("GET", "POST"))
def edit_schedule() -> ResponseReturnValue:
    summary = _get_summary_or_abort()
    _reject_if_defined_elsewhere(summary)
    stored = summary.schedule or abort(409, summary.error)
    if request.method == "POST":
        return _save_form(ScheduleForm(get_queue(), _normalize_timezone(request.form), stored))
    form = ScheduleForm.from_schedule(get_queue(), stored)
    form.inputs["version"] = summary.version
    return _render_form(form)


@blueprint.get("/fields")
def show_payload_fields() -> str:
    form = ScheduleForm.create_blank(get_queue(), request.args.get("handler", ""))
    return render_template("payload_fields.html", form=form)


@blueprint.get("/preview")
def preview_next_runs() -> str:
    form = ScheduleForm(get_queue(), _normalize_timezone(request.args), None)
    return render_template(
        "next_runs.html", next_runs=form.preview_next_runs(get_request_time()), errors=form.errors
    )


@blueprint.post("/run")
def run_schedule() -> ResponseReturnValue:
    task_id, is_new = trigger_once(
        _get_scheduler(),
        _get_name_parameter(),
        request.args.get("version", ""),
        request.args.get("last_trigger_id", 0, type=int),
    )
    notice = None
    if not is_new:
        notice = "This run was already started, so no other was added."
    elif not run_in_thread(get_queue(), task_id):
        notice = "The task was added, for a worker to run."
    return redirect_to("tasks.show_task", notice, task_id=task_id)


@blueprint.post("/pause")
def pause_schedule() -> ResponseReturnValue:
    _edit_schedule_row(pause_row)
    return _redirect_back(f"The schedule {_get_name_parameter()!r} is paused.")


@blueprint.post("/resume")
def resume_schedule() -> ResponseReturnValue:
    _edit_schedule_row(resume_row)
    return _redirect_back(f"The schedule {_get_name_parameter()!r} was resumed.")


@blueprint.post("/delete")
def delete_schedule() -> ResponseReturnValue:
    name = _get_name_parameter()
    for summary in read_summaries(_get_scheduler(), name):
        if not (summary.is_undeclared or summary.error):
            _reject_if_defined_elsewhere(summary)
        with suppress(NotFound):  # A concurrent request deleted it.
            _edit_schedule_row(delete_row)
    _get_scheduler().invalidate_last_sync()
    return redirect_to(
        ".list_schedules", f"The schedule {name!r} was deleted. Its tasks were kept."
    )


def _edit_schedule_row(edit: Callable[..., None]) -> None:
    edit_if_unchanged(
        _get_scheduler(), _get_name_parameter(), request.args.get("version", ""), edit
    )


def _save_form(form: ScheduleForm) -> ResponseReturnValue:
    if form.check_rendered_handler() and (schedule := form.parse_schedule()):
        version = form.inputs.get("version", "") if form.stored else None
        try:
            save_once(_get_scheduler(), schedule, version, form.compute_request_id())
        except ScheduleConflict as error:
            if form.stored:
                form.errors["version"] = str(error)
            else:
                form.errors["name"] = "There is already a schedule with this name."
        except InvalidSchedule as error:  # It has no occurrence within the calendar.
            form.errors["start_at"] = str(error)
        else:
            return redirect_to(".show_schedule", "The schedule was saved.", name=schedule.name)
    return _render_form(form)


def _render_form(form: ScheduleForm) -> ResponseReturnValue:
    next_runs = form.preview_next_runs(get_request_time())
    page = render_template(
        "schedule_form.html", form=form, next_runs=next_runs, timezones=list_timezones()
    )
    return page, 409 if "version" in form.errors else 400 if form.errors else 200


def _normalize_timezone(fields: Mapping[str, str]) -> dict[str, str]:
    """Canonicalize the `timezone` field, which the form uses to interpret `start_at`."""
    inputs = dict(fields.items())
    with suppress(KeyError, InvalidSchedule):  # The form reports it beside the field.
        inputs["cron"], inputs["timezone"] = split_timezone(
            inputs["cron"], inputs["timezone"].strip()
        )
    return inputs


def _get_name_parameter() -> str:
    return request.args.get("name", "")


def _get_scheduler() -> Scheduler:
    return get_runtime(get_queue()).scheduler


def _get_summary_or_abort() -> ScheduleSummary:
    if not (summaries := read_summaries(_get_scheduler(), _get_name_parameter())):
        abort(404, f"There is no schedule named {_get_name_parameter()!r}.")
    return summaries[0]


def _reject_if_defined_elsewhere(summary: ScheduleSummary) -> None:
    if summary.row.source:
        abort(409, f"This schedule is defined by {summary.row.source}. Change it there.")


def _redirect_back(notice: str) -> ResponseReturnValue:
    if "from_list" in request.form:
        return redirect_to(".list_schedules", notice)
    return redirect_to(".show_schedule", notice, name=_get_name_parameter())
