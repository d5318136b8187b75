"""The Flask application factory of the dashboard."""

import contextvars
import logging

from flask import Flask, Response, make_response, render_template
from werkzeug.exceptions import HTTPException

from taskqueue._handlers.signatures import check_callable
from taskqueue._model.durations import format_duration
from taskqueue._model.errors import InvalidSetting, NotFound, TaskQueueError
from taskqueue._model.payload import MAX_BYTES
from taskqueue._model.task import STATUSES
from taskqueue._model.text import format_count
from taskqueue._queue import TaskQueue
from taskqueue._runtime import get_runtime
from taskqueue.admin._actions import APPLIES_TO, can_apply_action
from taskqueue.web import (
    _failures,
    _formatting,
    _limits,
    _new_task,
    _overview,
    _schedules,
    _statistics,
    _tasks,
)
from taskqueue.web._cron import cron_view
from taskqueue.web._security import Authorize, get_csrf_token, install_security_hooks
from taskqueue.web._view_helpers import build_url, get_request_time, pop_notice


def create_app(
    queue: TaskQueue,
    *,
    authorize: Authorize,
    cron_secret: str | None = None,
    read_only: bool = False,
) -> Flask:
    """Return the dashboard of `queue`, as a WSGI application that works under any URL prefix.

    `authorize(request)` receives each Flask request, and returns True to allow it. `cron_secret`,
    of at least 20 characters, enables `/cron`. `read_only` disables every action. Raises
    `InvalidSetting` for an invalid argument.
    """
    if not isinstance(queue, TaskQueue):
        raise InvalidSetting(f"create_app takes a TaskQueue, not a {type(queue).__name__}.")
    check_callable("authorize", authorize, "request")
    app = Flask("taskqueue.web")
    app.extensions["taskqueue"] = queue
    # "Run now" executes handlers in the caller's context, not in that of a request.
    app.extensions["taskqueue_module_context"] = contextvars.copy_context()
    # Large enough for the maximum payload after percent-encoding.
    app.config["MAX_CONTENT_LENGTH"] = app.config["MAX_FORM_MEMORY_SIZE"] = 4 * MAX_BYTES
    app.jinja_options = {
        "finalize": _formatting.escape_output,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(
        json=_formatting.format_json,
        preview_json=_formatting.preview_json,
        number=_formatting.format_number,
        count_of=format_count,
        duration=format_duration,
        level_name=logging.getLevelName,
        relative_time=lambda timestamp: _formatting.format_relative_time(
            timestamp, get_request_time()
        ),
    )
    app.jinja_env.globals.update(
        app_name=queue.app,
        read_only=read_only,
        statuses=STATUSES,
        applies_to=APPLIES_TO,
        can_apply_action=can_apply_action,
        get_csrf_token=get_csrf_token,
        pop_notice=pop_notice,
        get_request_time=get_request_time,
        build_url=build_url,
        get_program_name=lambda: get_runtime(queue).store.program_name,
    )
    install_security_hooks(app, authorize, read_only)
    for views in (_new_task, _overview, _tasks, _failures, _statistics, _schedules, _limits):
        app.register_blueprint(views.blueprint)
    if cron_secret is not None:
        app.add_url_rule("/cron", "cron", cron_view(queue, cron_secret))
    app.register_error_handler(HTTPException, _render_http_error)
    app.register_error_handler(TaskQueueError, _render_queue_error)
    return app


def _render_http_error(error: HTTPException) -> Response:
    page = render_template("error.html", heading=error.name.capitalize(), message=error.description)
    return make_response(page, error.code, error.get_headers())


def _render_queue_error(error: TaskQueueError) -> Response:
    if isinstance(error, NotFound):
        heading, status_code = "Not found", 404
    elif isinstance(error, ValueError):
        heading, status_code = "Invalid request", 400
    else:
        heading, status_code = "Database unavailable", 503
    return make_response(
        render_template("error.html", heading=heading, message=str(error)), status_code
    )
