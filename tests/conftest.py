"""Runs every test that needs a database on each engine, against real servers."""

import gc
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import certifi
import pytest
import sqlalchemy as sa

from tests.support.servers import (
    SERVER_CLASSES,
    Server,
    ServerNotInstalled,
    create_raw_engine,
    start_server,
)
from tests.support.skipped_tests import get_skip_reason

# The `generic` engine is SQLite with the SQL for a database that has no dedicated dialect.
SERVER_BY_ENGINE = {"generic": "sqlite"} | {name: name for name in SERVER_CLASSES}
FAMILY_BY_ENGINE = {
    engine: SERVER_CLASSES[name].family for engine, name in SERVER_BY_ENGINE.items()
}
DEFAULT_ENGINES = ("sqlite", "generic", "postgresql", "mariadb")
# To limit a default run's duration, each test runs on one of these pairs, unless it is in one of
# these directories. With `--engine`, every test runs on each engine that its markers allow.
ENGINE_PAIRS = ({"sqlite", "postgresql"}, {"generic", "mariadb"})
ALL_ENGINES_DIRECTORY_NAMES = {"chaos", "compatibility", "dialects", "engines", "store"}
# The tests of these layers run on only one engine of their pair.
ONE_ENGINE_DIRECTORY_NAMES = {
    "admin",
    "cli",
    "frameworks",
    "handlers",
    "importing",
    "schedules",
    "web",
    "worker",
}
# On these engines, a third of the tests of these layers pass `TaskQueue` a SQLAlchemy Engine. Its
# statements then go through SQLAlchemy, whereas with a URL they go directly to the driver.
EXTERNAL_ENGINE_IDS = {"postgresql", "mariadb"}
EXTERNAL_ENGINE_DIRECTORY_NAMES = {"admin", "fairness", "limits", "workflows"}
STARTUP_DIRECTORY = Path(__file__).parent / "support" / "startup"

ENGINES_KEY = pytest.StashKey[list[str]]()
MISSING_ENGINES_KEY = pytest.StashKey[list[str]]()


def pytest_addoption(parser):
    parser.addoption(
        "--engine",
        action="append",
        choices=list(SERVER_BY_ENGINE),
        help=f"test on this engine; repeatable (default: {', '.join(DEFAULT_ENGINES)})",
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "only(*names, reason): run on these engines or engine families only"
    )
    # An inherited TASKQUEUE_URL may refer to a production queue.
    for variable in [name for name in os.environ if name.startswith("TASKQUEUE_")]:
        del os.environ[variable]

    engines, missing = config.stash[ENGINES_KEY], config.stash[MISSING_ENGINES_KEY] = [], []
    for engine in dict.fromkeys(config.getoption("engine") or DEFAULT_ENGINES):
        try:
            SERVER_CLASSES[SERVER_BY_ENGINE[engine]].locate_installation()
        except ServerNotInstalled as error:
            missing.append(f"Not tested on {engine}. {error}")
        else:
            engines.append(engine)
    if missing and (os.environ.get("CI") == "true" or not engines):
        raise pytest.UsageError(*missing)


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash[MISSING_ENGINES_KEY]:
        terminalreporter.write_line(line, yellow=True)


def pytest_generate_tests(metafunc):
    if "engine_id" in metafunc.fixturenames:
        metafunc.parametrize("engine_id", metafunc.config.stash[ENGINES_KEY], scope="session")


def pytest_collection_modifyitems(config, items):
    if deselected := {item for item in items if not _is_selected_for_engine(item)}:
        config.hook.pytest_deselected(items=list(deselected))
        items[:] = [item for item in items if item not in deselected]
    for item in items:
        if reason := get_skip_reason(_get_engine_id(item), item.name):
            item.add_marker(pytest.mark.skip(reason=reason))


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection scans every imported module and collected test.
    gc.set_threshold(50_000)  # Each test's queue allocates thousands of SQLAlchemy objects.


def _get_engine_id(item) -> str | None:
    return item.callspec.params.get("engine_id") if hasattr(item, "callspec") else None


def _is_selected_for_engine(item) -> bool:
    engines = set(item.config.stash[ENGINES_KEY])
    for marker in item.iter_markers("only"):
        # A misspelled name would otherwise deselect the test silently.
        if unknown := set(marker.args) - {*FAMILY_BY_ENGINE, *FAMILY_BY_ENGINE.values(), "other"}:
            raise pytest.UsageError(f"{item.nodeid}: only() has unknown engine names: {unknown}")
        engines = {name for name in engines if {name, FAMILY_BY_ENGINE[name]} & set(marker.args)}
    if not (
        item.config.getoption("engine") or item.path.parent.name in ALL_ENGINES_DIRECTORY_NAMES
    ):
        engine_index, pair_index = divmod(zlib.crc32(item.originalname.encode()), len(ENGINE_PAIRS))
        engines = engines & ENGINE_PAIRS[pair_index] or engines
        if engines and item.path.parent.name in ONE_ENGINE_DIRECTORY_NAMES:
            engines = {sorted(engines)[engine_index % len(engines)]}
    engine = _get_engine_id(item)
    return not engine or engine in engines


def _uses_external_engine(item) -> bool:
    return (
        _get_engine_id(item) in EXTERNAL_ENGINE_IDS
        and item.path.parent.name in EXTERNAL_ENGINE_DIRECTORY_NAMES
        and zlib.crc32(item.originalname.encode()) % 3 == 0
    )


@pytest.fixture(scope="session", autouse=True)
def _configure_environment(tmp_path_factory) -> Iterator[None]:
    # PyMySQL parses the whole trust store for each connection, which takes 25 ms. The tests use no
    # public host, so one certificate is enough. An empty file would be an error in httpx.
    trust_store_path = tmp_path_factory.mktemp("ssl") / "trust_store.pem"
    certificate, end_marker, _ = certifi.contents().partition("-----END CERTIFICATE-----\n")
    trust_store_path.write_text(certificate + end_marker)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SSL_CERT_FILE", str(trust_store_path))
        monkeypatch.setenv("PYTHONPATH", str(STARTUP_DIRECTORY), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def _get_shared_server() -> Iterator[Callable[[str], Server]]:
    # pytest tears down a parametrized fixture whenever its parameter changes, which is frequent
    # under xdist. So this unparametrized fixture owns the servers.
    with ExitStack() as servers:
        yield cache(lambda name: servers.enter_context(start_server(name, durable=False)))


@pytest.fixture(scope="session")
def server(engine_id, _get_shared_server) -> Server:
    """The engine's shared server. A test that stops its server must use `own_server`."""
    return _get_shared_server(SERVER_BY_ENGINE[engine_id])


@pytest.fixture
def _apply_generic_sql(engine_id, monkeypatch) -> None:
    """On the `generic` engine, replace SQLite's SQL in this process and in its subprocesses."""
    if engine_id == "generic":
        from taskqueue._database.dialects import QueryBuilder, sqlite

        monkeypatch.setattr(sqlite.DIALECT, "queries", QueryBuilder())
        monkeypatch.setenv("TEST_GENERIC_SQL", "1")


@pytest.fixture
def own_server(engine_id, _apply_generic_sql) -> Iterator[Server]:
    """A dedicated server, which the test may stop, kill and restart."""
    with start_server(SERVER_BY_ENGINE[engine_id], durable=False) as server:
        yield server


@pytest.fixture
def url(server, _apply_generic_sql) -> Iterator[str]:
    """The URL of a new, empty database."""
    with server.create_temporary_database() as url:
        yield url


@pytest.fixture
def engine(url) -> Iterator[sa.Engine]:
    """A SQLAlchemy Engine on the test's database, for raw SQL."""
    engine = create_raw_engine(url)
    yield engine
    engine.dispose()


@pytest.fixture
def make_queue(url, request):
    """A factory of installed queues on the test's database. It takes `TaskQueue`'s options."""
    from taskqueue import TaskQueue

    with ExitStack() as queues:

        def make_queue(**options):
            database = url
            if _uses_external_engine(request.node):
                database = create_raw_engine(url)
                queues.callback(database.dispose)
            queue = TaskQueue(database, **options)
            queues.callback(queue.close)
            queue.install()
            return queue

        yield make_queue


@pytest.fixture
def queue(make_queue):
    return make_queue()
