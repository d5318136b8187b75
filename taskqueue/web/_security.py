"""Authorization, CSRF protection and security headers."""

import hmac
import inspect
import re
import secrets
from collections.abc import Callable

from flask import Flask, Request, Response, abort, g, request

from taskqueue._model.text import hash_strings

Authorize = Callable[[Request], bool]

# `cron` verifies its own secret, and static files contain no queue data.
PUBLIC_ENDPOINTS = ("static", "cron")

_CSRF_COOKIE = "taskqueue_csrf"
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, the dashboard's own forms would send no Origin.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def install_security_hooks(app: Flask, authorize: Authorize, read_only: bool) -> None:
    @app.before_request
    def authorize_request() -> None:
        if request.endpoint in PUBLIC_ENDPOINTS:
            return
        if not _validate_authorization(authorize(request)):
            abort(403, "You aren't allowed to see this dashboard. Sign in to the site first.")
        g.is_authorized = True
        # Also reject GET for a route that accepts POST: it is a form that could not be submitted.
        if read_only and request.url_rule and "POST" in (request.url_rule.methods or ()):
            abort(403, "This dashboard is read-only.")
        if request.method == "POST":
            verify_csrf()

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        if request.endpoint != "static":
            response.headers["Cache-Control"] = "no-store"
        if "csrf" in g and g.csrf != request.cookies.get(_CSRF_COOKIE):
            set_cookie(response, _CSRF_COOKIE, g.csrf)
        return response


def get_csrf_token() -> str:
    """Return the CSRF token. It is stored in a cookie, so server processes share no secret."""
    if "csrf" not in g:
        g.csrf = _get_cookie_token() or secrets.token_hex(16)
    return str(g.csrf)


def verify_csrf() -> None:
    # The token is insufficient by itself: a sibling subdomain or another port can set the cookie.
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        is_same_origin = fetch_site == "same-origin"
    else:  # Over plain HTTP, browsers send only Origin. Other clients send neither header.
        allowed_origins = (None, f"http://{request.host}", f"https://{request.host}")
        is_same_origin = request.origin in allowed_origins
    if not is_same_origin:
        abort(403, "That request came from another site, so nothing was changed.")
    token = _get_cookie_token()
    if not token or not compare_secrets(token, request.form.get("csrf", "")):
        abort(403, "The form has expired, so nothing was changed. Reload the page.")


def compare_secrets(secret: str, candidate: str) -> bool:
    """Compare in constant time. Hashing first also hides the length of `secret`."""
    return hmac.compare_digest(hash_strings(secret), hash_strings(candidate))


def set_cookie(response: Response, name: str, value: str, max_age: int | None = None) -> None:
    """Set a cookie for the dashboard's URL prefix only, so that the host site never receives it."""
    response.set_cookie(
        name,
        value,
        max_age,
        path=request.script_root or "/",
        secure=_is_browser_using_https(),
        httponly=True,
        samesite="Lax",
    )


def _is_browser_using_https() -> bool:
    """Also detect a TLS proxy. A false header only restricts the cookies of its own sender."""
    return (
        request.is_secure
        or request.headers.get("X-Forwarded-Proto", "").startswith("https")
        or (request.origin or "").startswith("https://")
    )


def _get_cookie_token() -> str | None:
    token = request.cookies.get(_CSRF_COOKIE, "")
    return token if re.fullmatch("[0-9a-f]{32}", token) else None


def _validate_authorization(result: object) -> bool:
    # A coroutine, an uncalled method or a login redirect is truthy, but must not grant access.
    if result and result is not True:
        if inspect.iscoroutine(result):
            result.close()
        # A TaskQueueError would be shown to the client as a request error, and not be logged.
        raise TypeError(f"authorize must return True or False, not {type(result).__name__}.")
    return result is True
