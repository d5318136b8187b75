"""The URLs and response bodies that the HTTP plugin parses. No request is sent."""

import gzip
import zlib
from compression import zstd

from taskqueue import InvalidTask
from taskqueue.plugins._compression import decompress_prefix, parse_encodings
from taskqueue.plugins._url_policy import UrlPolicy, parse_url
from tests.fuzz import Parser

_POLICY = UrlPolicy(["http://127.0.0.1:8000/hooks"], credentials={})
_BODY = b"Sent. " * 50
_BYTE_LIMIT = 100


def check_task_url(text: str) -> None:
    try:
        url = parse_url(text)
    except ValueError as error:  # The plugin reports it as the task's error.
        raise InvalidTask(str(error)) from None
    _POLICY.format_url(url)
    if _POLICY.is_allowed(url):
        assert (url.host, url.port) == ("127.0.0.1", 8000)
        assert url.path.split("/")[1] == "hooks" and ".." not in url.path.split("/")


def check_response_body(text: str) -> None:
    """The input is a `Content-Encoding` header, a line break, and the body."""
    header, _, body = text.partition("\n")
    data = body.encode("latin-1", errors="replace")
    try:
        prefix = decompress_prefix(data, parse_encodings(header), _BYTE_LIMIT)
    except ValueError as error:
        raise InvalidTask(str(error)) from None
    assert prefix == data or len(prefix) <= _BYTE_LIMIT


PARSERS = {
    "http-urls": Parser(
        check_task_url,
        ["http://127.0.0.1:8000/hooks/a%20b/../c?token=1#top", "https://[::1]/hooks;v=1/%2e%2e"],
    ),
    "http-bodies": Parser(
        check_response_body,
        [
            f"{header}\n{data.decode('latin-1')}"
            for header, data in (
                ("gzip", gzip.compress(_BODY, mtime=0) * 2),
                ("identity, deflate", zlib.compress(_BODY, wbits=-zlib.MAX_WBITS)),
                ("gzip, zstd", zstd.compress(gzip.compress(_BODY, mtime=0))),
            )
        ],
    ),
}
