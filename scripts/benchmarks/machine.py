"""Describes the hardware and software versions of a benchmark run."""

import platform
import re
from pathlib import Path

import psutil

from scripts.benchmarks import process
from scripts.benchmarks.context import BenchmarkContext
from scripts.benchmarks.targets import PEER_PYTHON, TASKQUEUE_PYTHON

TASKQUEUE_PACKAGES = ("sql-taskqueue", "SQLAlchemy", "psycopg", "PyMySQL", "asyncpg", "uvloop")
PEER_PACKAGES = (
    "pgqueuer",
    "asyncpg",
    "uvloop",
    "dbos",
    "absurd-sdk",
    "huey",
    "django-ox",
    "Django",
    "PyMySQL",
)
PRINT_VERSIONS_SCRIPT = """
import sys
from importlib.metadata import version
print(", ".join(f"{name} {version(name)}" for name in sys.argv[1:]))
"""


def describe_environment(contexts: list[BenchmarkContext]) -> dict[str, str]:
    options = contexts[0]
    memory_gib = psutil.virtual_memory().total / 2**30
    environment = {
        "Hardware": f"{_get_processor_name()}, {psutil.cpu_count()} cores, {memory_gib:.0f} GiB",
        "System": f"{platform.system()} {platform.release()}, Python {platform.python_version()}",
        "Databases": ", ".join(map(_get_server_version, contexts)),
        "taskqueue": _get_package_versions(TASKQUEUE_PYTHON, TASKQUEUE_PACKAGES),
    }
    if options.with_peers:
        environment["Peers"] = _get_package_versions(PEER_PYTHON, PEER_PACKAGES)
    return environment | {
        "Method": f"durable commits, --runs {options.runs} --scale {options.scale:g}"
    }


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return model[1] if model else platform.machine()


def _get_server_version(context: BenchmarkContext) -> str:
    with context.create_database() as database:
        return f"{context.database_name} {database.version}"


def _get_package_versions(python: Path, packages: tuple[str, ...]) -> str:
    return process.run_command([python, "-c", PRINT_VERSIONS_SCRIPT, *packages]).strip()
