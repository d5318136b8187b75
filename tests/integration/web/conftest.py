import asyncio
import html
import os
import re
import shutil
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from flask import request
from flask.testing import FlaskClient
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import WSGIRequestHandler, make_server

from taskqueue import TaskQueue
from taskqueue.web import create_app

CSRF_TOKEN = "0123456789abcdef" * 2


class DashboardClient(FlaskClient):
    def submit_form(self, path, data=None, **options):
        """POST with a CSRF token, as the dashboard's forms do, and follow the redirect."""
        self.set_cookie("taskqueue_csrf", CSRF_TOKEN)
        return self.post(
            path, data={"csrf": CSRF_TOKEN, **(data or {})}, follow_redirects=True, **options
        )

    def get_action_urls(self, schedule_name):
        """Return the URL of each button on a schedule's page, by its action."""
        page = self.get(f"/schedules/show?name={schedule_name}").text
        urls = re.findall(r'action="(/schedules/(\w+)[^"]*)"', page)
        return {action: html.unescape(url) for url, action in urls}

    def apply_to_schedule(self, action, schedule_name):
        return self.submit_form(self.get_action_urls(schedule_name)[action])


@pytest.fixture
def create_client():
    def create_client(queue, authorize=lambda request: True, **options):
        app = create_app(queue, authorize=authorize, **options)
        app.testing, app.test_client_class = True, DashboardClient
        return app.test_client()

    return create_client


@pytest.fixture
def create_sign_in_client(sqlite_queue, create_client):
    def create_sign_in_client(sign_in):
        client = create_client(sqlite_queue, sign_in.is_authenticated)
        sign_in.install_hook(client.application)
        return client

    return create_sign_in_client


@pytest.fixture
def sqlite_queue(tmp_path, wait_for_runs):
    """A queue for tests that do not depend on the database engine."""
    with TaskQueue(f"sqlite:///{tmp_path}/tasks.db", backoff=0, max_retries=0) as queue:
        queue.install()
        yield queue
        wait_for_runs()


@pytest.fixture
def wait_for_runs():
    def wait_for_runs():
        for thread in threading.enumerate():
            if thread.name.startswith("taskqueue-run-now-"):
                thread.join(60)

    return wait_for_runs


@pytest.fixture
def serve_app():
    """Return a function that serves a WSGI app on a free port and returns its URL."""

    class SilentRequestHandler(WSGIRequestHandler):
        def log(self, *_):
            pass

    with ExitStack() as servers:

        def serve_app(app):
            server = make_server(
                "127.0.0.1", 0, app, threaded=True, request_handler=SilentRequestHandler
            )
            threading.Thread(
                target=server.serve_forever,
                args=(0.02,),
                name=f"test-server-{server.port}",
                daemon=True,
            ).start()
            servers.callback(server.shutdown)
            return f"http://127.0.0.1:{server.port}"

        yield serve_app


@pytest.fixture
def latency():
    """Its `seconds` delays each response of `serve_dashboard`, except for static files."""
    return SimpleNamespace(seconds=0.05)


@pytest.fixture
def serve_dashboard(serve_app, latency):
    """Return a function that serves a queue's dashboard under a prefix and returns its URL."""

    def serve_dashboard(queue, sign_in=None, **options):
        authorize = sign_in.is_authenticated if sign_in else lambda request: True
        app = create_app(queue, authorize=authorize, **options)
        if sign_in:
            sign_in.install_hook(app)

        @app.after_request
        def delay_response(response):
            if request.endpoint != "static":
                time.sleep(latency.seconds)
            return response

        return serve_app(DispatcherMiddleware(NotFound(), {"/admin/queue": app})) + "/admin/queue"

    return serve_dashboard


@pytest.fixture
def dashboard_url(sqlite_queue, serve_dashboard):
    return serve_dashboard(sqlite_queue)


@pytest.fixture(scope="session")
def chromium():
    """The process's only browser, and Playwright's event loop. Tests use `browser` or `page`."""
    from playwright.sync_api import expect, sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No chromium on PATH.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        loop = asyncio.get_running_loop()
        yield browser, loop
        asyncio._set_running_loop(loop)
        browser.close()


@pytest.fixture
def browser(chromium):
    # Playwright leaves its loop marked as running, which would break `asyncio.run` in later tests.
    browser, loop = chromium
    asyncio._set_running_loop(loop)
    yield browser
    asyncio._set_running_loop(None)


@pytest.fixture
def page(browser):
    """A browser page. A script error or a console error fails the test."""
    errors = []

    def record_console_error(message):
        # Chromium also logs each failed request. Only a missing static file is a fault.
        is_failed_request = message.text.startswith("Failed to load resource")
        is_missing_file = "404" in message.text and "/static/" in message.location["url"]
        if message.type == "error" and (is_missing_file or not is_failed_request):
            errors.append(message.text)

    with browser.new_context() as context:
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("console", record_console_error)
        yield context.new_page()
    assert not errors
