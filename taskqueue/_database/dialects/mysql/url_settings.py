"""Translates a MySQL URL, as any client writes it, into a driver's arguments."""

import enum
from typing import NamedTuple
lazy import ssl

import sqlalchemy as sa

from taskqueue._database.dialects import urls
from taskqueue._database.dialects.dialect import CONNECT_TIMEOUT_SECONDS
from taskqueue._model.errors import InvalidSetting

_DRIVERS = (
    *("pymysql", "mysqldb", "aiomysql", "asyncmy"),
    *("mysqlconnector", "mariadbconnector", "cymysql"),
)
_TLS_FILE_OPTIONS = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher")
_BOOLEAN_OPTIONS = ("local_infile", "binary_prefix", "compress")
_INTEGER_OPTIONS = (
    *("port", "connect_timeout", "read_timeout", "write_timeout"),
    *("client_flag", "max_allowed_packet"),
)
_COMMON_OPTIONS = (
    *("user", "password", "host", "port", "database", "unix_socket", "charset", "collation"),
    *("connect_timeout", "read_timeout", "write_timeout", "init_command", "sql_mode"),
    *("read_default_file", "read_default_group", "local_infile", "binary_prefix", "client_flag"),
    *_TLS_FILE_OPTIONS,
)
_DRIVER_OPTIONS = {
    "pymysql": ("bind_address", "max_allowed_packet", "program_name", "ssl_key_password"),
    "mysqldb": ("auth_plugin", "compress"),
}


class TlsMode(enum.IntEnum):
    """The values of MySQL's `ssl-mode`, from the least strict."""

    DISABLED = enum.auto()
    PREFERRED = enum.auto()
    REQUIRED = enum.auto()
    VERIFY_CA = enum.auto()
    VERIFY_IDENTITY = enum.auto()


# For each boolean option: the least strict mode if it is true, and the strictest if it is false.
_TLS_FLAGS = {
    "ssl": (TlsMode.REQUIRED, TlsMode.DISABLED),
    "ssl_verify_cert": (TlsMode.VERIFY_CA, TlsMode.REQUIRED),
    "ssl_verify_identity": (TlsMode.VERIFY_IDENTITY, TlsMode.VERIFY_CA),
    "ssl_check_hostname": (TlsMode.VERIFY_IDENTITY, TlsMode.VERIFY_CA),
}


class MySqlSettings(NamedTuple):
    url: sa.URL
    tls_mode: TlsMode

    @property
    def may_fall_back_silently(self) -> bool:
        """mysqlclient, built with MariaDB's client library, ignores that a server has no TLS."""
        return self.tls_mode >= TlsMode.REQUIRED and self.url.get_driver_name() == "mysqldb"


def read_url_settings(url: sa.URL) -> MySqlSettings:
    driver = "mysqldb" if urls.check_driver(url, _DRIVERS) == "mysqldb" else "pymysql"
    if "," in (url.host or ""):
        raise InvalidSetting("A MySQL URL takes one host. Name one node, or a load balancer.")
    options = urls.read_options(url)
    tls_mode = _pop_tls_mode(options, driver)
    if urls.pop_boolean(options, "use_unicode") is False:
        raise urls.build_option_error("use_unicode", "false", "Use true, or remove it.")
    urls.reject_unknown_options(options, (*_COMMON_OPTIONS, *_DRIVER_OPTIONS[driver]))
    if options.keys() & {"ssl_key", "ssl_key_password"} and "ssl_cert" not in options:
        raise InvalidSetting("The database URL has a TLS key without ssl_cert. Add ssl_cert=FILE.")
    urls.check_choice(options, "charset", ("utf8mb4", "utf8", "utf8mb3"))
    urls.reject_overrides(options, url.translate_connect_args(username="user"))
    query = options | {"charset": "utf8mb4"}  # The other two lack 4-byte characters.
    return MySqlSettings(url.set(drivername=f"mysql+{driver}", query=query), tls_mode)


def build_connect_arguments(settings: MySqlSettings) -> dict[str, object]:
    """Return the arguments that replace those which SQLAlchemy derives from the URL."""
    url, tls_mode = settings
    options = urls.read_options(url)
    arguments: dict[str, object] = {"connect_timeout": CONNECT_TIMEOUT_SECONDS}
    arguments |= {
        name: urls.pop_boolean(options, name) for name in _BOOLEAN_OPTIONS if name in options
    }
    arguments |= {
        name: urls.pop_integer(options, name) for name in _INTEGER_OPTIONS if name in options
    }
    arguments.pop("client_flag", None)  # SQLAlchemy adds FOUND_ROWS to the URL's value.
    if url.get_driver_name() == "mysqldb":
        return arguments | ({} if tls_mode is TlsMode.PREFERRED else {"ssl_mode": tls_mode.name})
    if password := options.get("password") or url.password:
        arguments["password"] = str(password).encode()  # PyMySQL would encode it as Latin-1.
    if tls_mode is TlsMode.DISABLED:
        arguments["ssl_disabled"] = True
    elif tls_mode is not TlsMode.PREFERRED:
        arguments["ssl"] = _create_tls_context(tls_mode, options)
    return arguments


def _pop_tls_mode(options: urls.Options, driver: str) -> TlsMode:
    """Remove the options that select a TLS mode, and return the mode that satisfies them all."""
    names = sorted(name for name in options if name.startswith("ssl"))
    minimum, maximum = TlsMode.DISABLED, TlsMode.VERIFY_IDENTITY
    default = TlsMode.PREFERRED
    if "ssl_ca" in options or "ssl_capath" in options:  # Follow each driver's own default.
        checks_hostname = driver == "pymysql" and "ssl_verify_cert" not in options
        default = TlsMode.VERIFY_IDENTITY if checks_hostname else TlsMode.VERIFY_CA
    if mode_name := options.pop("ssl_mode", None):
        if mode_name.upper() not in TlsMode.__members__:
            hint = f"Use one of {', '.join(TlsMode.__members__)}."
            raise urls.build_option_error("ssl_mode", mode_name, hint)
        minimum = maximum = TlsMode[mode_name.upper()]
        if maximum in (TlsMode.PREFERRED, TlsMode.REQUIRED):  # A certificate option may raise it.
            maximum = TlsMode.VERIFY_CA
    if urls.pop_boolean(options, "ssl_disabled"):
        maximum = TlsMode.DISABLED
    if any(name in options for name in _TLS_FILE_OPTIONS):
        minimum = max(minimum, TlsMode.REQUIRED)
    for name, (minimum_if_true, maximum_if_false) in _TLS_FLAGS.items():
        if (is_set := urls.pop_boolean(options, name)) is not None:
            minimum = max(minimum, minimum_if_true) if is_set else minimum
            maximum = maximum if is_set else min(maximum, maximum_if_false)
            if name == "ssl_check_hostname":  # SQLAlchemy's option, which implies TLS.
                minimum = max(minimum, TlsMode.REQUIRED)
    if minimum > maximum:
        raise InvalidSetting(
            f"The database URL's options {', '.join(names)} conflict. Use ssl-mode alone, "
            "with certificate options only if it enables TLS."
        )
    return min(max(minimum, default), maximum)


def _create_tls_context(mode: TlsMode, options: urls.Options) -> ssl.SSLContext:
    """PyMySQL's own options lose `ssl_ca` beside `ssl_verify_cert`, and skip the hostname check."""
    try:
        context = ssl.create_default_context(
            cafile=options.get("ssl_ca"), capath=options.get("ssl_capath")
        )
        if "ssl_cert" in options:
            context.load_cert_chain(
                options["ssl_cert"], options.get("ssl_key"), options.get("ssl_key_password", "")
            )
        if "ssl_cipher" in options:
            context.set_ciphers(options["ssl_cipher"])
    except OSError as error:
        values = ", ".join(
            f"{name}={options[name]!r}" for name in _TLS_FILE_OPTIONS if name in options
        )
        raise InvalidSetting(
            f"The database URL's options {values} can't be loaded: {error}. Check the files."
        ) from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # MySQL's generated certificates fail it.
    context.check_hostname = mode is TlsMode.VERIFY_IDENTITY
    if mode < TlsMode.VERIFY_CA:
        context.verify_mode = ssl.CERT_NONE
    return context
