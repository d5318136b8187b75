"""A view that an external cron service requests to run the queue."""

import re
from collections.abc import Callable
from dataclasses import asdict

from flask import Response, jsonify, request

from taskqueue._logging import logger
from taskqueue._model.errors import InvalidSetting, TaskQueueError
from taskqueue._model.times import Duration
from taskqueue._queue import TaskQueue
from taskqueue.web._security import compare_secrets
from taskqueue.web._trigger import DEFAULT_MAX_SECONDS, Trigger

_MIN_SECRET_LENGTH = 20


def cron_view(
    queue: TaskQueue, secret: str, *, max_time: Duration = DEFAULT_MAX_SECONDS
) -> Callable[[], Response]:
    """Return a Flask view that fires due schedules, runs tasks, and responds with a summary.

    A request must send `secret` as a bearer token or as `?key=`. No task is claimed after
    `max_time` seconds. Raises `InvalidSetting` if `secret` has fewer than 20 characters.
    """
    _validate_secret(secret)
    trigger = Trigger(queue, max_time)

    def cron() -> Response:
        if not any(compare_secrets(secret, candidate) for candidate in _get_request_secrets()):
            hint = "Send the cron secret as 'Authorization: Bearer SECRET', or as ?key=SECRET."
            response = _build_json_response({"error": hint}, 401)
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        try:
            return _build_json_response(asdict(trigger.run()), 200)
        except TaskQueueError as error:
            logger.error("The web cron could not run: %s", error)
            return _build_json_response({"error": str(error)}, 503)

    cron.methods = ("GET", "POST")  # type: ignore[attr-defined]  # Flask's add_url_rule reads it.
    return cron


def _validate_secret(secret: object) -> None:
    if not isinstance(secret, str) or len(secret) < _MIN_SECRET_LENGTH:
        problem = f"must be a string of at least {_MIN_SECRET_LENGTH} characters"
    elif not re.fullmatch(r"[!-~]+", secret):
        problem = "must be ASCII, with no space or line break"
    else:
        return
    raise InvalidSetting(
        f"The cron secret {problem}. "
        "Generate one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
    )


def _get_request_secrets() -> list[str]:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    # A secret contains no spaces, so each space is a "+" that was not URL-encoded.
    key = request.args.get("key", "").replace(" ", "+")
    return [key, token.strip()] if scheme.lower() == "bearer" else [key]


def _build_json_response(document: object, status_code: int) -> Response:
    response = jsonify(document)
    response.status_code = status_code
    response.headers["Cache-Control"] = "no-store"  # A cached response would run no tasks.
    return response
