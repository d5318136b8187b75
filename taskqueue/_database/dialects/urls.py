"""Parses database URLs. Every part is applied or rejected, and no error contains a secret."""

import re
from collections.abc import Collection, Mapping

import sqlalchemy as sa

from taskqueue._model.errors import InvalidSetting
from taskqueue._model.text import format_value

Options = dict[str, str]

_URL_HINT = (
    "Pass a SQLAlchemy Engine, or a URL such as sqlite:///tasks.db, "
    "postgresql://user:password@host/name or mysql://user:password@host/name."
)
# The text up to the path, split as SQLAlchemy splits it.
_AUTHORITY = re.compile(r"[\w+]+://(?:[^:/]*(?::(?P<password>[^@]*))?@)?(?P<hosts>[^/?]*)")
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:,\[\]]*))(?::(?P<port>\d+))?")
# What SQLAlchemy parses as the password in `host:5432/name?option=a@b`.
_PORT_AND_QUERY = re.compile(r"\d+(/[^?]*)?\?.*=")
# From the host on: an '@' before the options, in an option's name, or in options with no path.
_MISPLACED_AT = re.compile(r"[^?]*@|.*[?&][^=&]*@|[^/?]*\?.*@")
_SECRET_OPTION = re.compile("pass|pwd|secret|token|odbc_connect", re.IGNORECASE)
_BOOLEANS = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(
    ("false", "off", "no", "0"), False
)


def parse_url(database: object) -> sa.URL:
    """Parse `database`. A list of hosts stays in `URL.host`, for `split_hosts`."""
    if isinstance(database, sa.URL):
        url: sa.URL | None = database
        text = "".join(map(str, (*database[:-1], *database.query.items())))
    elif isinstance(database, str):
        text = database.strip()
        url = _parse_text(text)
    else:
        raise InvalidSetting(f"The database can't be a {type(database).__name__}. {_URL_HINT}")
    # The error neither quotes nor chains the text, which may contain a password at any position.
    if url is None or re.search("[\0\ud800-\udfff]", text):
        raise InvalidSetting(f"The database URL can't be read. {_URL_HINT}")
    if isinstance(database, sa.URL) and url.host and "@" in url.host + (url.database or ""):
        raise _build_unescaped_at_error()
    return url


def _parse_text(text: str) -> sa.URL | None:
    authority = _AUTHORITY.match(text)
    if authority is None or "\n" in text:  # SQLAlchemy stops reading a query at a line feed.
        return None
    hosts = authority["hosts"]
    # Either way, part of a password would be parsed as the host, which errors show.
    if _PORT_AND_QUERY.match(authority["password"] or "") or (
        hosts and _MISPLACED_AT.match(text, authority.start("hosts"))
    ):
        raise _build_unescaped_at_error()
    if ("," in hosts or "[" in hosts) and not all(map(_ADDRESS.fullmatch, hosts.split(","))):
        return None
    try:
        if "," not in hosts:
            return sa.make_url(text, keep_blank_values=True)
        without_hosts = text[: authority.start("hosts")] + text[authority.end("hosts") :]
        return sa.make_url(without_hosts, keep_blank_values=True).set(host=hosts)
    except sa.exc.ArgumentError, ValueError:
        return None


def _build_unescaped_at_error() -> InvalidSetting:
    return InvalidSetting(
        "The database URL has an '@' that does not end its credentials. "
        "In a password or an option, write it as %40."
    )


def split_hosts(hosts: str) -> list[tuple[str, str]]:
    """Return the host and port of each address in `h1:5432,h2`. A missing port is empty."""
    addresses = []
    for address in hosts.split(","):
        match = _ADDRESS.fullmatch(address)
        host = (match["ipv6"] or match["name"]) if match else address
        addresses.append((host, (match and match["port"]) or ""))
    return addresses


def format_location(url: sa.URL) -> str:
    """Render `url` without its driver, its password, or the options that may hold one."""
    text = url.set(drivername=url.get_backend_name(), query={}).render_as_string()
    # SQLAlchemy renders a list of `host:port` as one IPv6 address.
    return text.replace(f"[{url.host}]", url.host) if url.host and "," in url.host else text


def get_secrets(url: sa.URL) -> list[str]:
    """Return the password and the values of secret options, longest first."""
    secrets = [str(url.password or "")]
    for name, values in url.normalized_query.items():
        if _SECRET_OPTION.search(name):
            secrets += values
    return sorted(filter(None, secrets), key=len, reverse=True)


def check_driver(url: sa.URL, replaceable_drivers: Collection[str]) -> str:
    """Return the URL's driver name, which must be empty or in `replaceable_drivers`."""
    driver = url.drivername.partition("+")[2].lower()
    if driver and driver not in replaceable_drivers:
        raise InvalidSetting(
            f"The database URL names the driver {driver!r}, which the queue does not use. "
            f"Remove '+{driver}' from the URL, or pass an Engine that uses the driver."
        )
    return driver


def read_options(url: sa.URL, *, list_names: Collection[str] = ()) -> Options:
    """Return the URL's options by names with underscores. Only `list_names` may repeat."""
    options: Options = {}
    for original_name, values in url.normalized_query.items():
        name = original_name.replace("-", "_")
        if name in options or (len(values) > 1 and name not in list_names):
            raise InvalidSetting(f"The database URL sets {name} more than once. Keep one value.")
        if not all(values):
            label = _describe_option(original_name, url.query)
            raise InvalidSetting(f"The database URL's option {label} is empty. Set or remove it.")
        options[name] = ",".join(values)
    return options


def pop_boolean(options: Options, name: str) -> bool | None:
    """Remove a boolean option and return its value, or `None` if it is absent."""
    if name not in options:
        return None
    value = options.pop(name)
    if (boolean := parse_boolean(value)) is None:
        raise build_option_error(name, value, "Use true or false.")
    return boolean


def parse_boolean(value: str) -> bool | None:
    return _BOOLEANS.get(value.lower())


def pop_integer(options: Options, name: str) -> int | None:
    """Remove a non-negative integer option and return its value, or `None` if it is absent."""
    if name not in options:
        return None
    value = options.pop(name)
    if not re.fullmatch("[0-9]{1,18}", value):
        raise build_option_error(name, value, "Use an integer, 0 or greater.")
    return int(value)


def check_choice(options: Options, name: str, choices: Collection[str]) -> None:
    if name in options and options[name] not in choices:
        raise build_option_error(name, options[name], f"Use {' or '.join(choices)}, or remove it.")


def reject_unknown_options(names: Collection[str], supported_names: Collection[str]) -> None:
    """The error omits the value, because an unknown option may hold a secret."""
    for name in names:
        if name not in supported_names:
            hint = (
                "Pass schema= to TaskQueue instead."
                if "schema" in name.lower()
                else "Remove it, or pass an Engine that is configured with it."
            )
            label = _describe_option(name, names)
            raise InvalidSetting(f"The database URL's option {label} is not supported. {hint}")


def _describe_option(name: str, names: Collection[str]) -> str:
    """Return `name`, unless it may be the rest of a secret that has an unescaped '&'."""
    ordered_names = list(names)
    for earlier_name in ordered_names[: ordered_names.index(name)]:
        if _SECRET_OPTION.search(earlier_name):
            return f"after {earlier_name} (in which '&' must be written as %26)"
    return name


def reject_overrides(options: Options, url_parts: Mapping[str, object]) -> None:
    """Reject an option that would replace a different value in `url_parts`, by option name."""
    for name, part in url_parts.items():
        if part and options.get(name, str(part)) != str(part):
            raise InvalidSetting(
                f"The database URL's option {name} conflicts with the value that the URL has "
                "before its '?'. Remove one of them."
            )


def build_option_error(name: str, value: str, hint: str) -> InvalidSetting:
    return InvalidSetting(
        f"The database URL's option {name}={format_value(value)} is invalid. {hint}"
    )
