"""The Limits page: each limit's use and busiest keys, and its overrides."""

import re

from flask import Blueprint, Response, make_response, render_template, request

from taskqueue._model.options import MAX_INTEGER
from taskqueue._model.text import format_value
from taskqueue.web._view_helpers import get_queue, redirect_to

blueprint = Blueprint("limits", __name__)


@blueprint.get("/limits")
def list_limits() -> Response:
    return _render_limits({}, 200)


@blueprint.get("/limits/override")
def redirect_to_limits() -> Response:
    """Back and Reload request this URL after a form with errors."""
    return redirect_to(".list_limits")


@blueprint.post("/limits/override")
def override_limit() -> Response:
    """Set or reset an override, if it still has the value `expected`, which the page showed."""
    admin, name = get_queue().admin, request.args.get("name", "")
    # A listed key is in the URL, since a browser would alter line breaks in a form's field.
    key = request.args.get("key", request.form.get("key"))
    is_reset, count = "reset" in request.form, _parse_count(request.form.get("count", ""))
    errors = {}
    if request.form.get("key") == "":
        errors["key"] = "Enter a value of the key field."
    if count is None and not is_reset:
        errors["count"] = f"Enter a whole number from 0 to {MAX_INTEGER:,}."
    if errors:
        return _render_limits(errors, 400)

    expected = _parse_count(request.form.get("expected", ""))
    subject = format_value(name) + ("" if key is None else f" for the key {format_value(key)}")
    if is_reset or count is None:
        is_applied = admin.reset_limit(name, key, expected_override=expected)
        notice = f"The override of {subject} was removed."
    else:
        is_applied = admin.set_limit(name, count, key, expected_override=expected)
        notice = f"The count of {subject} is {count:,}."
    if not is_applied:
        notice = f"Nothing was changed: the override of {subject} has changed. Check it, and retry."
    return redirect_to(".list_limits", notice)


def _parse_count(text: str) -> int | None:
    is_valid = re.fullmatch("[0-9]{1,10}", text.strip()) and int(text.strip()) <= MAX_INTEGER
    return int(text.strip()) if is_valid else None


def _render_limits(errors: dict[str, str], status_code: int) -> Response:
    page = render_template(
        "limits.html",
        limits=get_queue().admin.get_limits(),
        errors=errors,
        refresh_seconds=None if errors else 5,
    )
    return make_response(page, status_code)
