"""Helpers for views: the queue, request parameters, redirects and notices."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Any, cast
from urllib.parse import urlencode

from flask import Response, abort, after_this_request, current_app, g, redirect, request, url_for

from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.admin import Page, TaskFilter
from taskqueue.web._security import set_cookie

_NOTICE_COOKIE = "taskqueue_notice"


def get_queue() -> TaskQueue:
    return cast(TaskQueue, current_app.extensions["taskqueue"])


def get_request_time() -> datetime:
    """Return the database's time, once per request. Stored timestamps use the same clock."""
    if "now" not in g:
        g.now = get_runtime(get_queue()).get_now()
    return cast(datetime, g.now)


def parse_task_id(text: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", text) or int(text) >= 2**63:
        abort(400, f"{text[:40]!r} is not a valid task id.")
    return int(text)


def get_period_name(names: Collection[str]) -> str:
    period = request.args.get("period", "hour")
    if period not in names:
        abort(400, f"period must be {' or '.join(names)}, not {period[:40]!r}.")
    return period


def fetch_task_page(task_filter: TaskFilter, page_size: int) -> Page:
    """Return the page of tasks that the `before` query parameter selects."""
    before = request.args.get("before")
    return get_queue().admin.search(
        task_filter, page_size, parse_task_id(before) if before else None
    )


def build_url(path: str | None = None, /, **overrides: object) -> str:
    """Return `path`, by default the current one, with the request's query and `overrides`.

    An override of `None` removes the parameter.
    """
    # `url_for` would interpret a client's parameter named `_scheme` or `_method`.
    query = urlencode(
        {name: value for name, value in (request.args.to_dict() | overrides).items() if value}
    )
    path = path or url_for(str(request.endpoint), **request.view_args or {})
    return f"{path}?{query}" if query else path


def redirect_to(endpoint: str, notice: str | None = None, /, **parameters: Any) -> Response:
    """Redirect to `endpoint`, which displays `notice` once."""
    return redirect_to_url(url_for(endpoint, **parameters), notice)


def redirect_to_url(url: str, notice: str | None) -> Response:
    response = cast(Response, redirect(url, 303))
    if notice:
        set_cookie(response, _NOTICE_COOKIE, notice, max_age=60)
    return response


def pop_notice() -> str | None:
    """Return the pending notice, and delete its cookie."""
    if "X-Refresh" in request.headers or not (notice := request.cookies.get(_NOTICE_COOKIE)):
        return None  # A background refresh must not consume a notice that is meant for another tab.

    @after_this_request
    def clear_notice_cookie(response: Response) -> Response:
        set_cookie(response, _NOTICE_COOKIE, "", max_age=0)
        return response

    return notice
