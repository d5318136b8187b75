"""The `generic` engine must use the generic SQL, or its tests would only repeat SQLite's."""

import subprocess
import sys

import pytest

from taskqueue._runtime import get_runtime

pytestmark = pytest.mark.only("sqlite", reason="the generic engine runs on SQLite")

QUERY_BUILDER_BY_ENGINE = {"generic": "QueryBuilder", "sqlite": "SqliteQueries"}

PRINT_QUERY_BUILDER = """
import sys

assert not [name for name in sys.modules if name.startswith(("taskqueue", "sqlalchemy"))]

from taskqueue import TaskQueue
from taskqueue._runtime import get_runtime

print(type(get_runtime(TaskQueue(sys.argv[1])).store.queries).__name__)
"""


def test_the_test_process_uses_the_engines_query_builder(queue, engine_id):
    query_builder = get_runtime(queue).store.queries
    assert type(query_builder).__name__ == QUERY_BUILDER_BY_ENGINE[engine_id]


def test_a_subprocess_uses_the_engines_query_builder_without_eager_imports(
    url, engine_id, tmp_path
):
    command = [sys.executable, "-P", "-c", PRINT_QUERY_BUILDER, url]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.strip() == QUERY_BUILDER_BY_ENGINE[engine_id]
