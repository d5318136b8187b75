"""The Failures page."""

from flask import Blueprint, render_template

from taskqueue.admin._failures import MAX_GROUPED_COUNT
from taskqueue.web._filter_form import parse_filter_form
from taskqueue.web._view_helpers import get_queue

blueprint = Blueprint("failures", __name__, url_prefix="/failures")


@blueprint.get("")
def list_failures() -> tuple[str, int]:
    form = parse_filter_form()
    error = form.errors.get("within")
    page = render_template(
        "failures.html",
        groups=[] if error else get_queue().admin.get_failures(since=form.task_filter.since),
        within=form.inputs.get("within"),
        error=error,
        max_grouped_count=MAX_GROUPED_COUNT,
    )
    return page, 400 if error else 200
