"""A Django view that passes the requests of staff users to the dashboard's WSGI application."""

import contextvars
import functools
import io
import sys
from typing import Any

from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS
from django.urls import NoReverseMatch, reverse
from django.views.decorators.csrf import csrf_exempt
lazy from django.contrib.auth.views import redirect_to_login
lazy from flask import Flask
lazy from werkzeug.test import run_wsgi_app

from taskqueue._model.errors import InvalidSetting
from taskqueue._queue import TaskQueue
from taskqueue.django import get_queue
from taskqueue.web import create_app


@csrf_exempt  # The dashboard verifies the origin and its own token for each POST.
def serve_dashboard(
    request: HttpRequest,
    page_path: str = "",
    *,
    backend: str = DEFAULT_TASK_BACKEND_ALIAS,
    read_only: bool = False,
) -> HttpResponse:
    if not hasattr(request, "user"):
        raise InvalidSetting(
            "The dashboard is for staff users, so MIDDLEWARE must include "
            "django.contrib.auth.middleware.AuthenticationMiddleware."
        )
    if not (request.user.is_active and getattr(request.user, "is_staff", False)):
        return redirect_to_login(request.get_full_path(), _get_login_url())
    app = _get_app(get_queue(backend), read_only)
    body, status, headers = run_wsgi_app(app, _build_environ(request, page_path), buffered=True)
    response = HttpResponse(b"".join(body), status=int(status.split()[0]))
    for name, value in headers:
        if name == "Set-Cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


# `LoginRequiredMiddleware` would redirect to LOGIN_URL, which a site with only the admin lacks.
vars(serve_dashboard)["login_required"] = False
# The queue writes on its own connections, which a request's transaction would block on SQLite.
for _alias in settings.DATABASES:
    serve_dashboard = transaction.non_atomic_requests(_alias)(serve_dashboard)


def _get_login_url() -> str | None:
    """Return the admin's login page, which explains a refusal, or None for LOGIN_URL."""
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return None


@functools.cache
def _get_app(queue: TaskQueue, read_only: bool) -> Flask:
    # "Run now" runs handlers in a copy of this context, which must hold no state of a request.
    return contextvars.Context().run(
        create_app, queue, authorize=lambda request: True, read_only=read_only
    )


def _build_environ(request: HttpRequest, page_path: str) -> dict[str, Any]:
    """Build it from the request's attributes, since under ASGI `META` is not a WSGI environment."""
    return {
        **{name: value for name, value in request.META.items() if name.startswith("HTTP_")},
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": _encode_path(request.path.removesuffix(page_path).rstrip("/")),
        "PATH_INFO": _encode_path("/" + page_path.removeprefix("/")),
        "QUERY_STRING": request.META.get("QUERY_STRING", ""),
        "CONTENT_TYPE": request.META.get("CONTENT_TYPE", ""),
        "CONTENT_LENGTH": str(len(request.body)),
        # These two apply ALLOWED_HOSTS, and the project's settings for a reverse proxy.
        "HTTP_HOST": request.get_host(),
        "wsgi.url_scheme": request.scheme,
        "SERVER_NAME": request.META["SERVER_NAME"],
        "SERVER_PORT": request.get_port(),
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
    }


def _encode_path(path: str) -> str:
    return path.encode().decode("latin-1")  # WSGI represents bytes as Latin-1 text.
