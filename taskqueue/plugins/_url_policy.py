"""The URLs that an HTTP task may request, and the credentials that are sent to each."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

import httpx

from taskqueue._model.errors import InvalidSetting

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")
# After decoding, some servers treat each of these as a path traversal: a separator, a second layer
# of encoding, a control character, an overlong byte sequence, or dots, as in "..;x".
_UNSAFE_SEGMENT = re.compile(r"[/\\\x00-\x1f\ufffd]|%[0-9a-fA-F]{2}|^ *\.[. ]*(;|$)")
# Masking short values such as "1" or "v2" would corrupt the text and protect nothing.
_MIN_MASKED_LENGTH = 6


def parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    """Parse `text` as httpx will. The `ValueError` omits the URL, which may contain a secret."""
    try:
        url = httpx.URL(text) if base is None else base.join(text)
        is_valid = (
            url.scheme in _DEFAULT_PORTS and url.host and (url.port is None or 0 < url.port < 2**16)
        )
    except httpx.InvalidURL, ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("is not an absolute http:// or https:// URL")
    if url.userinfo:
        raise ValueError("contains a user name or password. Pass those in credentials=")
    return url


def is_valid_header(name: object, value: object) -> bool:
    return (
        isinstance(name, str)
        and isinstance(value, str)
        and bool(_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value))
    )


@dataclass(frozen=True)
class _Scope:
    """An origin and a path prefix."""

    origin: tuple[str, bytes, int]
    segments: tuple[str, ...]

    @classmethod
    def from_url(cls, url: httpx.URL) -> Self:
        path = url.raw_path.partition(b"?")[0].decode().removesuffix("/")
        origin = url.scheme, url.raw_host, url.port or _DEFAULT_PORTS[url.scheme]
        return cls(origin, tuple(map(unquote, path.split("/")[1:])))

    @property
    def has_unsafe_segment(self) -> bool:
        return any(map(_UNSAFE_SEGMENT.search, self.segments))

    def contains_scope(self, other: _Scope) -> bool:
        return (
            self.origin == other.origin
            and self.segments == other.segments[: len(self.segments)]
            and not (self.segments and other.has_unsafe_segment)
        )


class UrlPolicy:
    """The `allow` and `credentials` options. Raises `InvalidSetting` for an invalid one."""

    def __init__(self, allow: Iterable[str], credentials: Mapping[str, Mapping[str, str]]) -> None:
        if isinstance(allow, str) or not isinstance(allow, Iterable) or not (allow := list(allow)):
            raise InvalidSetting("allow must be a list of the URLs that tasks may call.")
        self._allowed_scopes = [
            _parse_scope(f"allow[{index}]", entry) for index, entry in enumerate(allow)
        ]
        if not isinstance(credentials, Mapping):
            raise InvalidSetting("credentials must map URLs to the headers to send there.")
        entries = [
            self._parse_credentials(index, *entry)
            for index, entry in enumerate(credentials.items(), 1)
        ]
        self._credentials = sorted(entries, key=lambda entry: len(entry[0].segments))
        self.credential_names = {name for _, headers in entries for name in headers}
        variants = {
            variant
            for _, headers in entries
            for value in headers.values()
            for variant in _get_secret_variants(value)
        }
        self._secrets = sorted(variants, key=len, reverse=True)
        self.max_secret_length = max(map(len, variants), default=0)

    def is_allowed(self, url: httpx.URL) -> bool:
        target = _Scope.from_url(url)
        return any(scope.contains_scope(target) for scope in self._allowed_scopes)

    def get_credentials(self, url: httpx.URL) -> dict[str, str]:
        """Return the headers for `url`. If two entries set one header, the longer path wins."""
        target = _Scope.from_url(url)
        matching_headers = (
            headers for scope, headers in self._credentials if scope.contains_scope(target)
        )
        return {name: value for headers in matching_headers for name, value in headers.items()}

    def mask_secrets(self, text: str) -> str:
        """Replace credentials that a server echoed with asterisks, preserving the text's length."""
        for secret in self._secrets:
            text = text.replace(secret, "*" * len(secret))
        return text

    def format_url(self, url: httpx.URL) -> str:
        """Format `url` for a message, without its query, which often contains a token."""
        return self.mask_secrets(str(url).partition("#")[0].partition("?")[0])[:300]

    def _parse_credentials(
        self, number: int, url: str, headers: object
    ) -> tuple[_Scope, dict[str, str]]:
        parameter_name = f"Entry {number} of credentials"
        scope = _parse_scope(parameter_name, url)
        if not any(
            scope.contains_scope(allowed) or allowed.contains_scope(scope)
            for allowed in self._allowed_scopes
        ):
            raise InvalidSetting(
                f"{parameter_name} is for a URL that is not in allow. Add it there."
            )
        if not isinstance(headers, Mapping) or not all(
            is_valid_header(*header) for header in headers.items()
        ):
            raise InvalidSetting(
                f'{parameter_name} must be headers, as in {{"Authorization": "Bearer ..."}}: '
                "ASCII strings with no line break, and no leading or trailing space."
            )
        return scope, {name.lower(): value for name, value in headers.items()}


def _parse_scope(parameter_name: str, entry: object) -> _Scope:
    try:
        url = parse_url(entry if isinstance(entry, str) else "")
    except ValueError as error:
        raise InvalidSetting(f"{parameter_name} {error}.") from None
    scope = _Scope.from_url(url)
    if url.query or url.fragment or "*" in unquote(str(url)) or scope.has_unsafe_segment:
        raise InvalidSetting(
            f"{parameter_name} must have a scheme, a host, an optional port and path, and no "
            "query or wildcard. It matches every path below its own."
        )
    return scope


def _get_secret_variants(value: str) -> set[str]:
    """Return a header value and its tokens: verbatim, URL-encoded, and escaped as PHP's JSON."""
    tokens = re.split(r"[\s;,]+", re.sub(r"^(Bearer|Basic|Token) ", "", value, flags=re.I))
    parts = {value, *tokens, *(token.partition("=")[2] for token in tokens)}
    return {
        variant
        for part in parts
        if len(part) >= _MIN_MASKED_LENGTH
        for variant in (part, quote(part), quote(part, safe=""), part.replace("/", "\\/"))
    }
