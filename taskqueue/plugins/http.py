"""The `http` plugin: a task that requests a URL, so that the handler can be in any language."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Annotated, Any, Literal, TypedDict, Unpack

import msgspec
import webencodings  # type: ignore[import-untyped, unused-ignore]

from taskqueue._context import current_task, get_current_policy
from taskqueue._model.control_exceptions import Fail, Retry
from taskqueue._model.errors import MissingExtra
from taskqueue._model.options import HandlerOptions, Policy
from taskqueue._model.text import format_exception, format_value
from taskqueue._queue import TaskQueue

try:
    import httpx
except ImportError as error:
    raise MissingExtra.from_extra("http", "The http plugin") from error

from taskqueue.plugins._compression import decompress_prefix, parse_encodings
from taskqueue.plugins._url_policy import UrlPolicy, is_valid_header, parse_url

__all__ = ["HttpRequest", "HttpResult", "register"]

_MAX_BODY_CHARACTERS = 2000
_MAX_COMPRESSED_BYTES = 256 * 1024  # Zstandard yields nothing until a 128 KiB block is complete.
_MAX_REDIRECTS = 10
_MAX_RETRY_AFTER_SECONDS = 86_400
_CREDENTIAL_HEADERS = {"authorization", "proxy-authorization", "cookie"}
# With these headers, a task could reach another virtual host or split its request in two.
_RESERVED_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "upgrade"}

# At DEBUG level, httpcore logs response headers, in which a server may echo a credential.
_is_request_active = ContextVar("taskqueue_http_request_active", default=False)
logging.getLogger("httpcore.http11").addFilter(lambda record: not _is_request_active.get())


class HttpRequest(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The payload of an HTTP task.

    `method` defaults to POST if there is a body, and otherwise to GET. A `body` that is not a
    string is sent as JSON. `timeout` is in seconds, and includes redirects. `type` is the task's
    type, as in any payload.
    """

    url: str
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] | None = None
    headers: dict[str, str] = {}
    body: Any = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 30
    type: str | None = None


class HttpResult(TypedDict):
    """The result of an HTTP task. `body` is the first 2,000 characters."""

    status: int
    body: str


def register(
    queue: TaskQueue,
    *,
    allow: Iterable[str],
    credentials: Mapping[str, Mapping[str, str]] | None = None,
    task_name: str = "http",
    **options: Unpack[HandlerOptions],
) -> None:
    """Register the handler `task_name`, which requests only URLs at or below those in `allow`.

    `credentials` maps a URL prefix to the headers that are sent to it. `options` are handler
    options. Raises `InvalidSetting` for an invalid value.
    """
    url_policy = UrlPolicy(allow, {} if credentials is None else credentials)

    @queue.handler(task_name, **options)
    async def call_url(payload: HttpRequest) -> HttpResult:
        """Call a URL."""
        with _is_request_active.set(True):
            return await _HttpCall(url_policy, payload, get_current_policy()).execute()


class _HttpCall:
    """The request of one attempt, including its redirects."""

    def __init__(self, url_policy: UrlPolicy, payload: HttpRequest, policy: Policy) -> None:
        self._url_policy = url_policy
        self._backoff_seconds = policy.get_retry_delay(current_task().attempts) or 0
        self._timeout = payload.timeout
        self._deadline = asyncio.get_running_loop().time() + payload.timeout
        self._url = self._parse_allowed_url(payload.url, None)
        self._method: str = payload.method or ("GET" if payload.body is None else "POST")
        self._headers = httpx.Headers({"User-Agent": "sql-taskqueue", "Accept": "*/*"})
        self._content = None
        if isinstance(payload.body, str):
            self._content = payload.body.encode()
            self._headers["Content-Type"] = "text/plain; charset=utf-8"
        elif payload.body is not None:
            self._content = msgspec.json.encode(payload.body)
            self._headers["Content-Type"] = "application/json"
        for name, value in payload.headers.items():
            self._validate_header(name, value)
            self._headers[name] = value
        task = current_task()
        self._headers["Taskqueue-Task-Id"] = str(task.id)
        self._headers["Taskqueue-Attempt"] = str(task.attempts)
        self._headers["Accept-Encoding"] = "identity"

    async def execute(self) -> HttpResult:
        for _ in range(_MAX_REDIRECTS + 1):
            async with self._send_request() as response:
                if not response.has_redirect_location:
                    return self._handle_response(response, await self._read_body_prefix(response))
            self._follow_redirect(response)
        raise Fail(self._format_error(f"was aborted after {_MAX_REDIRECTS} redirects."))

    @asynccontextmanager
    async def _send_request(self) -> AsyncIterator[httpx.Response]:
        headers = self._headers.copy()
        headers.update(self._url_policy.get_credentials(self._url))
        request = httpx.Request(self._method, self._url, headers=headers, content=self._content)
        # Use a transport directly: a client logs each URL, stores cookies and reads proxy
        # variables.
        async with httpx.AsyncHTTPTransport(verify=_get_tls_context()) as transport:
            try:
                async with asyncio.timeout_at(self._deadline):
                    response = await transport.handle_async_request(request)
            except TimeoutError:
                raise Retry(
                    self._format_error(f"received no response in {self._timeout:g} s.")
                ) from None
            # Its message quotes the response in a form that masking would miss.
            except httpx.RemoteProtocolError:
                raise Retry(self._format_error("received no valid HTTP response.")) from None
            except (httpx.TransportError, OSError) as error:
                raise Retry(
                    self._format_error(f"received no response: {format_exception(error)}")
                ) from None
            async with aclosing(response):
                yield response

    async def _read_body_prefix(self, response: httpx.Response) -> str:
        # Read enough to mask a secret that truncation would split, at four bytes per character.
        byte_limit, data = 4 * (_MAX_BODY_CHARACTERS + self._url_policy.max_secret_length), b""
        encodings = parse_encodings(response.headers.get("Content-Encoding", ""))
        read_limit = byte_limit + (_MAX_COMPRESSED_BYTES if encodings else 0)
        # The status code already determines the outcome.
        with suppress(TimeoutError, httpx.TransportError, OSError):
            async with asyncio.timeout_at(self._deadline):
                async for chunk in response.aiter_raw():
                    data += chunk
                    if len(data) >= read_limit:
                        break
        try:
            data = decompress_prefix(data, encodings, read_limit)
        except ValueError:
            header = self._url_policy.mask_secrets(response.headers["Content-Encoding"])
            message = (
                f"The body was not stored: Content-Encoding {format_value(header)} "
                "can't be decoded."
            )
            current_task().log(message, logging.WARNING)
            return ""
        encoding = webencodings.lookup(response.charset_encoding or "") or webencodings.UTF8
        text, _ = webencodings.decode(data[:byte_limit], encoding)
        return self._url_policy.mask_secrets(text)[:_MAX_BODY_CHARACTERS]

    def _handle_response(self, response: httpx.Response, body: str) -> HttpResult:
        status = response.status_code
        if response.is_success:
            return {"status": status, "body": body}
        message = self._format_error(
            f"returned {status}: {body}" if body else f"returned {status}."
        )
        if status in (408, 429) or status >= 500:
            retry_after = _parse_retry_after(response.headers.get("Retry-After", "")) or 0
            raise Retry(message, after=max(retry_after, self._backoff_seconds))
        raise Fail(message)

    def _follow_redirect(self, response: httpx.Response) -> None:
        target_url = self._parse_allowed_url(response.headers["Location"], self._url)
        status = response.status_code
        if status == 302 and self._method == "POST":
            # After a login redirect a GET would skip the work. After a success a POST repeats it.
            raise Fail(
                self._format_error(
                    f"was redirected to {self._url_policy.format_url(target_url)} with status "
                    "302, which does not indicate whether the body was processed. Check the URL "
                    "and the credentials, or have the server return 303 if it was processed and "
                    "307 if not."
                )
            )
        self._url = target_url
        # A 301 means that the POST was not processed. As a GET it would complete without its body.
        if status == 303 and self._method != "HEAD":
            self._method, self._content = "GET", None
            self._headers.pop("Content-Type", None)

    def _parse_allowed_url(self, text: str, redirected_from: httpx.URL | None) -> httpx.URL:
        subject = "The task's URL" if redirected_from is None else "A redirect's URL"
        try:
            url = parse_url(text, redirected_from)
        except ValueError as error:
            raise Fail(f"{subject} {error}.") from None
        if not self._url_policy.is_allowed(url):
            raise Fail(
                f"{subject}, {self._url_policy.format_url(url)}, is not allowed. "
                'If it should be, add it to queue.use("http", allow=[...]).'
            )
        return url

    def _validate_header(self, name: str, value: str) -> None:
        if name.lower() in _CREDENTIAL_HEADERS | self._url_policy.credential_names:
            problem = 'is a credential. Pass it to queue.use("http", credentials=...)'
        elif name.lower() in _RESERVED_HEADERS:
            problem = "is reserved. Remove it"
        elif not is_valid_header(name, value):
            problem = "is invalid. Use ASCII with no line break, and no leading or trailing space"
        else:
            return
        raise Fail(f"The header {format_value(name)} {problem}.")

    def _format_error(self, detail: str) -> str:
        return self._url_policy.mask_secrets(
            f"{self._method} {self._url_policy.format_url(self._url)} {detail}"
        )


@cache
def _get_tls_context() -> ssl.SSLContext:
    """Return a shared context: loading the CA certificates takes longer than most requests."""
    return httpx.create_ssl_context()


def _parse_retry_after(value: str) -> float | None:
    """Return the seconds in a `Retry-After` number or date, or `None` if it is invalid."""
    try:
        if value.isdecimal():
            seconds = float(value)
        else:
            retry_at = parsedate_to_datetime(value)
            retry_at = retry_at.replace(tzinfo=retry_at.tzinfo or UTC)
            seconds = (retry_at - datetime.now(UTC)).total_seconds()
    except ValueError, OverflowError:
        return None
    return min(max(seconds, 0), _MAX_RETRY_AFTER_SECONDS)
