"""`taskqueue web`, and its sign-in."""

import html
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from click.testing import CliRunner

from taskqueue import Schedule
from taskqueue._cli import cli
from taskqueue.web._sign_in import SignIn

PASSWORD = "correct horse é"
JOBS_MODULE = """
import os, time
from taskqueue import TaskQueue

queue = TaskQueue("sqlite:///{directory}/tasks.db")

@queue.handler
def job(payload):
    print("started", flush=True)
    while not os.path.exists("{directory}/finish"):
        time.sleep(0.02)
"""


@pytest.fixture
def web_arguments(sqlite_queue, tmp_path):
    return ["web", "--url", f"sqlite:///{tmp_path}/tasks.db"]


@contextmanager
def run_web_command(*arguments):
    """Yield the process, the link that it printed, and an HTTP client."""
    command = [sys.executable, "-m", "taskqueue", *arguments, "--port", "0"]
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process,
        httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client,
    ):
        try:
            yield process, process.stdout.readline().split()[-1], client
        finally:
            process.kill()


def test_token_link_is_required_and_never_logged(web_arguments):
    with run_web_command(*web_arguments, "--read-only") as (process, link, client):
        base_url, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)\?token=(\S{32})", link).groups()
        assert client.get(base_url).status_code == 403
        assert client.get(link[:-1]).status_code == 403
        page = client.get(link)
        assert page.url == base_url and "Read-only" in page.text
        proxied = client.get(link, headers={"X-Forwarded-Proto": "https"}, follow_redirects=False)
        assert "Secure" in proxied.headers["Set-Cookie"]
        process.terminate()
        assert token not in process.stdout.read()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_waits_for_running_task(sqlite_queue, tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS_MODULE.format(directory=tmp_path))
    sqlite_queue.schedules.add(Schedule("job", "@yearly"))
    with run_web_command("web", "-m", str(tmp_path / "jobs.py")) as (process, link, client):
        base_url = client.get(link).url
        page = client.get(base_url.join("schedules")).text
        run_url = html.unescape(re.search(r'action="(/schedules/run.*?)"', page)[1])
        client.post(base_url.join(run_url), data={"csrf": client.cookies["taskqueue_csrf"]})
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGTERM)
        (tmp_path / "finish").touch()
        assert process.wait(60) == 0
    assert sqlite_queue.get_task(1).status == "completed"


def test_invalid_configuration_fails_at_startup(web_arguments, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        # The port is in use, so no case can start a server.
        web_arguments += ["--port", str(occupied_socket.getsockname()[1])]
        for options, code, message in [
            (["--host", "127.0.0.2"], 2, "TASKQUEUE_PASSWORD"),
            (["--password", "short"], 1, "12 characters"),
            (["--cron-secret", "short"], 1, "20 characters"),
            (["--url", f"sqlite:///{tmp_path}/absent.db"], 1, "install"),
            ([], 1, "Choose another --host or --port"),
        ]:
            result = CliRunner().invoke(cli, [*web_arguments, *options])
            assert result.exit_code == code and message in result.output
        monkeypatch.setitem(sys.modules, "waitress.server", None)
        assert "pip install '.[web]'" in CliRunner().invoke(cli, web_arguments).output


@pytest.mark.parametrize("host", ["rebound.example", "localhost.rebound.example:8484"])
def test_token_link_requires_loopback_host_header(create_sign_in_client, host):
    sign_in = SignIn(None)
    client = create_sign_in_client(sign_in)
    assert client.get(f"/{sign_in.query}", headers={"Host": host}).status_code == 403
    assert client.get(f"/{sign_in.query}", headers={"Host": "[::1]:8484"}).status_code == 303


def test_password_signs_in(create_sign_in_client):
    client = create_sign_in_client(SignIn(PASSWORD))
    assert 'type="password"' in client.get("/tasks").text
    assert client.post("/", data={"password": PASSWORD}).status_code == 403  # No CSRF token.
    assert client.submit_form("/", {"password": "wrong"}).status_code == 403
    assert "Healthy" in client.submit_form("/", {"password": PASSWORD}).text


def test_password_attempts_are_rate_limited(create_sign_in_client):
    client = create_sign_in_client(SignIn(PASSWORD))
    status_codes = [
        client.submit_form("/", {"password": password}).status_code
        for password in ["no"] * 10 + [PASSWORD]
    ]
    assert status_codes == [403] * 10 + [429]
