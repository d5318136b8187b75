import contextlib
import gzip
import json
import logging
import threading
import time
import zlib
from compression import zstd
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from taskqueue import InvalidSetting
from taskqueue._runtime import get_runtime

TOKEN = "t0ken/of+the=shop"
AUTH = {"Authorization": f"Bearer {TOKEN}", "X-Key": "k3y-of-the-shop"}


class MockServer(ThreadingHTTPServer):
    """Records `requests`, and sends `responses`: (status, headers, body), or a function."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.requests, self.responses = [], []


class MockHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, path=self.path, body=body)
        request.headers = self.headers
        self.server.requests.append(request)
        response = self.server.responses.pop(0) if self.server.responses else (200, {}, b"done")
        if callable(response):
            with contextlib.suppress(ConnectionError):
                response(self.wfile)
            return
        status, headers, body = response
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = handle_request

    def log_message(self, *_): ...


def start_server():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


server = pytest.fixture(start_server, name="server")
other_server = pytest.fixture(start_server, name="other_server")


@pytest.fixture
def run_http_task(queue, server):
    queue.use("http", allow=[f"{server.url}/hooks"], credentials={server.url: AUTH}, backoff=[600])

    def run_http_task(url=f"{server.url}/hooks/a", task_name="http", **payload):
        task_id = queue.add_task(task_name, {"url": url, **payload})
        queue.process_pending_tasks(limit=1)
        return queue.get_task(task_id)

    return run_http_task


def build_redirect(to, status=302):
    return status, {"Location": to}, b""


def test_request_is_sent_and_response_is_stored(run_http_task, server):
    server.responses.append((201, {"Content-Type": "text/plain; charset=latin1"}, b"Zo\xeb\0"))
    task = run_http_task(
        f"{server.url}/hooks/a?x=1", body={"n": 2**64}, headers={"X-Shop": "7"}, type="php"
    )
    assert (task.status, task.result) == ("completed", {"status": 201, "body": "Zoë\0"})
    [request] = server.requests
    assert (request.method, request.path, json.loads(request.body)) == (
        "POST",
        "/hooks/a?x=1",
        {"n": 2**64},
    )
    expected_headers = {
        "Content-Type": "application/json",
        "Taskqueue-Task-Id": str(task.id),
        "X-Shop": "7",
    }
    assert {
        name: request.headers[name] for name in AUTH | expected_headers
    } == AUTH | expected_headers


def test_text_body_is_sent_verbatim_and_method_defaults_to_get(run_http_task, server):
    run_http_task(method="PUT", body="a=é", headers={"content-type": "text/x"})
    run_http_task()
    sent = [
        (request.method, request.body, request.headers.get_all("Content-Type"))
        for request in server.requests
    ]
    assert sent == [("PUT", "a=é".encode(), ["text/x"]), ("GET", b"", None)]


def test_status_code_determines_retry_or_failure(run_http_task, server):
    status_codes_by_outcome = {
        "pending": [408, 429, 500, 503],
        "failed": [300, 302, 400, 401, 404, 422],
    }
    for expected_status, status_codes in status_codes_by_outcome.items():
        for status in status_codes:
            server.responses.append((status, {}, b"because"))
            task = run_http_task()
            assert (task.status, task.attempts) == (expected_status, 1)
            assert task.error.endswith(f"GET {server.url}/hooks/a returned {status}: because")


def test_retry_after_is_capped_at_one_day(run_http_task, server):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=2), usegmt=True)
    for header, seconds in {"3000": 3000, date: 7200, "9" * 500: 86_400, "soon": 600}.items():
        server.responses.append((429, {"Retry-After": header}, b""))
        task = run_http_task()
        delay = task.scheduled_at - task.created_at
        assert delay.total_seconds() == pytest.approx(seconds, abs=100)


def test_network_error_retries(run_http_task, server):
    server.responses.append(lambda stream: None)
    task = run_http_task()
    assert task.status == "pending"
    assert "received no valid HTTP response" in task.error


def test_failed_handshake_retries(queue, server):
    queue.use("http", allow=[url := f"https://{server.host}"], task_name="https")
    task_id = queue.add_task("https", {"url": url, "timeout": 2})
    queue.process_pending_tasks()
    task = queue.get_task(task_id)
    assert task.status == "pending"
    assert "received no response" in task.error


def build_streaming_response(start, chunk, delay_seconds):
    def write_response(stream):
        stream.write(start)
        for _ in range(2000):
            stream.write(chunk)
            time.sleep(delay_seconds)
        write_response.was_fully_sent = True

    write_response.was_fully_sent = False
    return write_response


def test_timeout_applies_to_slow_response(run_http_task, server):
    server.responses.append(build_streaming_response(b"HTTP/1.0 200 OK\r\nX: ", b"x", 0.02))
    task = run_http_task(timeout=0.3)
    assert task.status == "pending"
    assert "no response in 0.3 s" in task.error


def test_only_body_prefix_is_read(run_http_task, server):
    server.responses.append(
        response := build_streaming_response(b"HTTP/1.0 200 OK\r\n\r\n", b"x" * 65_536, 0)
    )
    assert run_http_task().result == {"status": 200, "body": "x" * 2000}
    assert not response.was_fully_sent


def test_success_with_truncated_body_is_not_retried(run_http_task, server):
    server.responses.append((200, {"Content-Length": "100"}, b"half"))
    assert run_http_task().result == {"status": 200, "body": "half"}


DISALLOWED_URLS = [
    "{server.url}/",
    "{server.url}/hooks-admin",
    "{server.url}/Hooks/a",
    "{server.url}/hooks/../admin",
    "{server.url}/hooks/%2e%2E/admin",
    "{server.url}/hooks/.%2e/admin",
    "{server.url}/hooks/%252e%252e/admin",
    "{server.url}/hooks/..;x/admin",
    "{server.url}/hooks/..%20/admin",
    "{server.url}/hooks/..%2fadmin",
    "{server.url}/hooks/..%5cadmin",
    "{server.url}/hooks/..\\admin",
    "{server.url}/hooks/..%c0%afadmin",
    "{server.url}/hooks/..%00/admin",
    "{server.url}/hooks%2fa",
    "{server.url}/admin?/hooks",
    "{server.url}#/hooks",
    "{other_server.url}/hooks",
    "https://{server.host}/hooks",
    "ftp://{server.host}/hooks",
    "http://user:passw0rd@{server.host}/hooks",
    "http://{server.host}@{other_server.host}/hooks",
    "http://{other_server.host}#@{server.host}/hooks",
]


def test_disallowed_url_fails_without_request(run_http_task, server, other_server):
    for url in DISALLOWED_URLS:
        task = run_http_task(url.format(server=server, other_server=other_server))
        assert (task.status, task.error[:20]) == ("failed", "Fail: The task's URL"), url
        assert "passw0rd" not in task.error
    assert server.requests == other_server.requests == []


def test_disallowed_redirect_is_not_followed(run_http_task, server, other_server):
    urls = [*DISALLOWED_URLS, "../admin", "//{other_server.host}/hooks"]
    for url in urls:
        server.responses.append(
            build_redirect(url.format(server=server, other_server=other_server))
        )
        task = run_http_task()
        assert (task.status, task.error[:22]) == ("failed", "Fail: A redirect's URL"), url
    assert [request.path for request in server.requests] == ["/hooks/a"] * len(urls)
    assert other_server.requests == []


def test_allowed_urls_are_requested(run_http_task, server):
    for path in ["/hooks", "/hooks/", "/hooks/a.b/c%20d?to=../x", "/x/../hooks/é"]:
        assert run_http_task(server.url + path).status == "completed"
    assert server.requests[-1].path == "/hooks/%C3%A9"


def test_unsafe_path_on_allowed_origin_gets_no_path_credentials(queue, run_http_task, server):
    queue.use(
        "http", allow=[server.url], credentials={f"{server.url}/hooks": AUTH}, task_name="origin"
    )
    assert run_http_task(f"{server.url}/hooks/..%2Fb", task_name="origin").status == "completed"
    assert "Authorization" not in server.requests[0].headers


def test_post_fails_on_status_302(run_http_task, server):
    server.responses.append(build_redirect("/hooks/login?next=s1gnature"))
    task = run_http_task(body="order")
    assert (task.status, len(server.requests)) == ("failed", 1)
    assert "/hooks/login" in task.error and "303" in task.error and "307" in task.error
    assert "s1gnature" not in task.error


@pytest.mark.parametrize(
    ("status", "expected_request"), [(303, ("GET", b"")), (307, ("POST", b"x"))]
)
def test_allowed_redirect_is_followed(run_http_task, server, status, expected_request):
    server.responses.append(build_redirect("b", status))
    assert run_http_task(body="x").status == "completed"
    assert (server.requests[1].path, server.requests[1].method, server.requests[1].body) == (
        "/hooks/b",
        *expected_request,
    )


def test_redirect_loop_fails(run_http_task, server):
    server.responses += [build_redirect("a")] * 20
    assert "after 10 redirects" in run_http_task().error
    assert len(server.requests) == 11


def test_credentials_and_cookies_are_not_sent_to_other_origins(
    queue, run_http_task, server, other_server
):
    queue.use(
        "http",
        allow=[server.url, other_server.url],
        credentials={server.url: AUTH},
        task_name="both",
    )
    server.responses.append((307, {"Location": other_server.url, "Set-Cookie": "a=b"}, b""))
    other_server.responses.append(build_redirect(server.url))
    assert run_http_task(task_name="both").status == "completed"
    assert not {"authorization", "x-key", "cookie"} & set(
        map(str.lower, other_server.requests[0].headers)
    )
    assert [request.headers["X-Key"] for request in server.requests] == [AUTH["X-Key"]] * 2


def test_credentials_are_masked_in_results_errors_and_logs(run_http_task, server, caplog):
    caplog.set_level(logging.DEBUG)
    echo = f"{AUTH} {TOKEN} t0ken\\/of+the=shop t0ken%2Fof%2Bthe%3Dshop".encode()
    server.responses += [
        (200, {}, echo),
        (200, {}, b"x" * 1992 + TOKEN.encode()),
        (401, {}, echo),
        (500, {}, echo),
        build_redirect(f"/admin/{TOKEN}?key={TOKEN}"),
        lambda stream: stream.write(echo + b"\r\n\r\n"),
    ]
    tasks = [run_http_task(f"{server.url}/hooks?sig=s1gnature") for _ in range(6)]
    assert "**" in tasks[0].result["body"]
    stored_text = str([(task.result, task.error) for task in tasks]) + caplog.text
    assert [word for word in ("t0ken", "k3y", "s1gnature") if word in stored_text] == []


def test_reserved_and_invalid_headers_are_rejected(run_http_task, server, other_server):
    invalid_headers = {
        "authorization": "Bearer x",
        "Cookie": "a=b",
        "X-KEY": "x",
        "Host": other_server.host,
        "Content-Length": "0",
        "X-A": "a\r\nX-B: b",
        "X B": "b",
        "X-C": "é",
    }
    for name, value in invalid_headers.items():
        task = run_http_task(headers={name: value})
        assert task.status == "failed"
        assert f"The header {name!r}" in task.error
    assert server.requests == []


def test_unknown_payload_field_sends_no_request(run_http_task, server):
    assert "unknown field `json`" in run_http_task(json={"a": 1}).error
    assert server.requests == []


def test_proxy_variables_are_ignored(run_http_task, other_server, monkeypatch):
    monkeypatch.setenv("http_proxy", other_server.url)
    monkeypatch.setenv("no_proxy", "")
    assert run_http_task().status == "completed"
    assert other_server.requests == []


def test_invalid_options_are_rejected_without_revealing_secrets(queue, server, other_server):
    allow = [server.url]
    entries = [
        server.host,
        f"{server.url}/*",
        f"{server.url}?k={TOKEN}",
        f"http://a:t0ken@{server.host}",
        7,
    ]
    for options in [
        *({"allow": [entry]} for entry in entries),
        *({"allow": value} for value in ([], None, server.url)),
        {"allow": allow, "credentials": AUTH},
        {"allow": allow, "credentials": TOKEN},
        {"allow": allow, "credentials": {server.url: TOKEN}},
        {"allow": allow, "credentials": {server.url: {"X-Key": f"{TOKEN}\n"}}},
        {"allow": allow, "credentials": {other_server.url: AUTH}},
        {"allow": allow, "credential": {server.url: AUTH}},
    ]:
        with pytest.raises(InvalidSetting) as error_info:
            queue.use("http", **options)
        assert "t0ken" not in str(error_info.value)
    assert get_runtime(queue).registry.handlers == {}


@pytest.mark.parametrize("header", ["0", "5", "Sun, 06 Nov 1994 08:49:37 GMT"])
@pytest.mark.parametrize(("options", "expected"), [({}, 600), ({"backoff": [3000]}, 3000)])
def test_retry_after_never_shortens_the_backoff(
    queue, run_http_task, server, header, options, expected
):
    server.responses.append((503, {"Retry-After": header}, b""))
    task_id = queue.add_task("http", {"url": f"{server.url}/hooks/a"}, **options)
    assert queue.process_pending_tasks().retried == 1
    task = queue.get_task(task_id)
    assert (task.scheduled_at - task.created_at).total_seconds() == pytest.approx(expected, abs=100)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("X-GZIP", lambda data: gzip.compress(data[:3]) + gzip.compress(data[3:])),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("zstd", zstd.compress),
        ("deflate, gzip", lambda data: gzip.compress(zlib.compress(data))),
        ("gzip", bytes),
        ("utf-8", bytes),
    ],
)
def test_compressed_body_is_decoded_and_masked(run_http_task, server, encoding, compress):
    body = compress(f"Zoë {TOKEN} ".encode() + b"x" * 5_000_000)
    server.responses.append((200, {"Content-Encoding": encoding}, body))
    assert run_http_task().result["body"] == f"Zoë {'*' * len(TOKEN)} ".ljust(2000, "x")


@pytest.mark.parametrize("encoding", ["br", "gzip", "zstd"])
def test_body_that_cannot_be_decompressed_is_omitted(queue, run_http_task, server, encoding):
    server.responses.append((200, {"Content-Encoding": encoding}, b"\x8b\xff\x80\x03" * 9))
    task = run_http_task()
    assert task.result == {"status": 200, "body": ""}
    assert "Content-Encoding" in queue.admin.history(task.id)[0].logs[0].message


def test_post_keeps_body_on_status_301(run_http_task, server):
    server.responses.append(build_redirect("/hooks/a/", 301))
    assert run_http_task(body="order").status == "completed"
    assert [(request.method, request.body) for request in server.requests] == [
        ("POST", b"order")
    ] * 2
