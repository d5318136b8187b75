"""Authentication for `taskqueue web`: a link with a random token, or a password."""

import re
import secrets
import threading
import time
from collections import deque
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from flask import (
    Flask,
    Request,
    Response,
    abort,
    current_app,
    make_response,
    render_template,
    request,
    url_for,
)
from werkzeug.exceptions import HTTPException

from taskqueue._model.errors import InvalidSetting
from taskqueue.web._security import PUBLIC_ENDPOINTS, compare_secrets, set_cookie, verify_csrf
from taskqueue.web._sessions import LIFETIME_SECONDS, Sessions
from taskqueue.web._view_helpers import redirect_to, redirect_to_url

_MIN_PASSWORD_LENGTH = 12
_MAX_FAILURES_PER_MINUTE = 10
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


class SignIn:
    """Authenticates requests. The token is valid until the process exits."""

    def __init__(self, password: str | None) -> None:
        if password is not None and len(password) < _MIN_PASSWORD_LENGTH:
            raise InvalidSetting(
                f"The password is too short. Use {_MIN_PASSWORD_LENGTH} characters or more."
            )
        self._password = password
        self._token = secrets.token_urlsafe(24)
        self._sessions = Sessions()
        self._failure_times: deque[float] = deque(maxlen=_MAX_FAILURES_PER_MINUTE)
        self._failure_lock = threading.Lock()

    @property
    def query(self) -> str:
        """The query string that signs in, or "" if a password is required."""
        return "" if self._password else f"?token={self._token}"

    def is_authenticated(self, request: Request) -> bool:
        return self._sessions.is_valid(request.cookies.get(_get_cookie_name(), ""))

    def install_hook(self, app: Flask) -> None:
        """Register authentication to run before the app's other request hooks."""
        app.before_request_funcs[None].insert(0, self._authenticate_request)
        # The hook is its view, so that it also works in read-only mode and after expiry.
        app.add_url_rule("/sign-out", "sign_out", methods=["POST"])
        app.jinja_env.globals["can_sign_out"] = True

    def _authenticate_request(self) -> Response | None:
        if request.endpoint in PUBLIC_ENDPOINTS:
            return None
        # Without a password, any other host name indicates DNS rebinding.
        if not self._password and not _LOOPBACK_HOST.fullmatch(request.host):
            abort(403, "Open the dashboard at 127.0.0.1. To serve other names, set a password.")
        if request.method == "POST" and request.endpoint == "sign_out":
            return self._end_session()
        if self._password and _is_sign_in_form():
            return self._verify_password(self._password)
        if not self._password and compare_secrets(self._token, request.args.get("token", "")):
            return self._start_session()
        return None if self.is_authenticated(request) else self._render_form(None, 403)

    def _verify_password(self, password: str) -> Response:
        verify_csrf()
        with self._failure_lock:
            failure_times, now = self._failure_times, time.monotonic()
            if len(failure_times) == _MAX_FAILURES_PER_MINUTE and now - failure_times[0] < 60:
                return self._render_form("Too many failed attempts. Try again in a minute.", 429)
            if compare_secrets(password, request.form.get("password", "")):
                return self._start_session()
            failure_times.append(now)
        return self._render_form("Incorrect password.", 403)

    def _start_session(self) -> Response:
        response = redirect_to_url(_build_next_url(), None)
        self._sessions.revoke_id(request.cookies.get(_get_cookie_name(), ""))
        set_cookie(response, _get_cookie_name(), self._sessions.create_id(), LIFETIME_SECONDS)
        return response

    def _end_session(self) -> Response:
        verify_csrf()
        self._sessions.revoke_id(request.cookies.get(_get_cookie_name(), ""))
        response = redirect_to("overview.show_overview")
        set_cookie(response, _get_cookie_name(), "", max_age=0)
        return response

    def _render_form(self, error: str | None, status_code: int) -> Response:
        page = render_template(
            "sign_in.html",
            error=error,
            has_password=bool(self._password),
            is_action_refused=request.method == "POST" and not _is_sign_in_form(),
            next_url=_build_next_url(),
        )
        return make_response(page, status_code)


def _is_sign_in_form() -> bool:
    return request.method == "POST" and request.path == "/"


def _build_next_url() -> str:
    """Return the page to show after sign-in, without the token.

    The URL is rebuilt from the route that it matches, so it can't lead out of the dashboard.
    """
    if _is_sign_in_form():
        url = request.form.get("next", "")
    else:
        url = (request.referrer or "") if request.method == "POST" else request.url
    try:
        parts = urlsplit(url)
        path = unquote(parts.path).removeprefix(request.script_root)
        endpoint, arguments = current_app.url_map.bind("").match(path, "GET")
    except HTTPException, ValueError:
        return url_for("overview.show_overview")
    parameters = parse_qsl(parts.query, keep_blank_values=True)
    query = urlencode([(name, value) for name, value in parameters if name != "token"])
    return url_for(endpoint, **arguments) + (query and f"?{query}")


def _get_cookie_name() -> str:
    """Include the port: cookies ignore it, so two local dashboards would share one cookie."""
    return f"taskqueue_session_{request.environ['SERVER_PORT']}"
