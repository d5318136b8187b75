"""Run the examples of docs/dashboard.md, each in a subprocess with a host application."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS_PAGE = Path(__file__).parents[3] / "docs" / "dashboard.md"

FLASK = """
from flask_site import session, site
site.secret_key = "key"
site.get("/login")(lambda: session.update(role="admin") or "")
transport = httpx.WSGITransport(site)
"""

DJANGO = """
from django.conf import settings
settings.configure(
    SECRET_KEY="key", ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
)
from wsgi import application
from django import http, urls
from django.contrib import auth
from django.core.management import call_command
call_command("migrate", verbosity=0)
admin = auth.get_user_model().objects.create_superuser("admin")
urlpatterns = [urls.path("login", lambda r: auth.login(r, admin) or http.HttpResponse())]
transport = httpx.WSGITransport(application)
"""

FASTAPI = """
from a2wsgi import ASGIMiddleware
from starlette.responses import Response
from fastapi_site import site
site.add_route("/login", lambda request: request.session.update(role="admin") or Response())
transport = httpx.WSGITransport(ASGIMiddleware(site))
"""

CLIENT_SCRIPT = """
from tasks import queue
queue.install()
queue.add_task("cleanup")
client = httpx.Client(transport=transport, base_url="http://site.test", follow_redirects=True)
assert client.get("/admin/queue/").status_code == 403
client.get("/login").raise_for_status()
site_cookies = {cookie.name for cookie in client.cookies.jar}
assert "Healthy" in client.get("/admin/queue").text
page = client.get("/admin/queue/tasks/1").text
for link in re.findall('(?:href|src)="(/.*?)"', page):
    assert link.startswith("/admin/queue/") and client.get(link).status_code == 200, link
action, token = re.search(r'action="(.*?/cancel)".*?value="(\\w+)"', page, re.DOTALL).groups()
form = {"csrf": token, "selection": re.search('name="selection" value="(.*?)"', page)[1]}
response = client.post(action, data=form, headers={"Origin": "http://site.test"})
assert "Cancelled 1 task." in response.text and queue.get_task(1).status == "cancelled"
dashboard_cookies = {
    (cookie.name, cookie.path) for cookie in client.cookies.jar if cookie.name not in site_cookies
}
assert dashboard_cookies == {("taskqueue_csrf", "/admin/queue")}, dashboard_cookies
"""


@pytest.mark.parametrize("site", [FLASK, DJANGO, FASTAPI], ids=["flask", "django", "fastapi"])
def test_dashboard_works_under_prefix_with_host_authentication(site, tmp_path):
    for text, name in re.findall(
        r"```python\n(# (\w+\.py)\n.*?)```", DOCS_PAGE.read_text(), re.DOTALL
    ):
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-c", f"import httpx, re\n{site}{CLIENT_SCRIPT}"]
    environment = {key: value for key, value in os.environ.items() if "DJANGO" not in key}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
