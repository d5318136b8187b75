"""The public names, and lazy importing of the optional layers and libraries."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

import pytest

import taskqueue

README = Path(__file__).parents[2] / "README.md"
# A package stands for all of its modules.
OPTIONAL_MODULES_BY_LAYER = {
    "workflows": ["_workflows", "_store.workflows", "_model.dependencies"],
    "limits": ["_model.limits", "_handlers.limit_checks", "_store.constraints"],
    "fairness": ["_store.fairness"],
    "batches": [
        "_batch_context",
        "_handlers.batch_handler",
        "_store.batch_cancellations",
        "_store.batch_claim",
        "_store.batch_completion",
        "_worker.runner.batch_executor",
        "_worker.runner.batch_groups",
    ],
    "functions": ["_handlers.task_function"],
    "typed payloads": ["_model.payload_codec", "_model.pydantic_support"],
    "task transactions": ["_store.caller_completion", "_store.task_sessions"],
    "metadata": ["_model.metadata"],
    "schedules": ["schedules"],
    "admin": ["admin"],
    "waiting": ["_waiting"],
    "importing": ["_importing"],
    "commands": ["_cli", "_worker.supervisor"],
    "web": ["web"],
    "django": ["django"],
    "plugins": ["plugins", "_handlers.plugin_loader"],
    "testing": ["testing"],
}
OPTIONAL_MODULES = [
    f"taskqueue.{name}" for names in OPTIONAL_MODULES_BY_LAYER.values() for name in names
]
# The interface through which a claim detects that it needs the other constraint modules.
CONSTRAINT_INTERFACE_MODULES = {
    f"taskqueue._store.constraints{suffix}"
    for suffix in ("", ".base", ".permits", ".registry", ".usage")
}
# SQLAlchemy imports `typing_extensions`.
CORE_LIBRARIES = {"msgspec", "sqlalchemy", "typing_extensions"}


def get_imported_modules(code, working_directory=None):
    """Run `code` in a new interpreter, and return the modules that it added to `sys.modules`."""
    script = (
        f"import sys\nstartup_modules = set(sys.modules)\n{code}\n"
        "print(*sys.modules.keys() - startup_modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=working_directory, text=True
    )
    return set(output.splitlines()[-1].split())


def test_importing_the_package_loads_nothing_else():
    assert get_imported_modules("import taskqueue") == {"taskqueue"}


def test_first_readme_example_imports_no_optional_layer_or_library(tmp_path):
    example = re.search(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[1]
    modules = get_imported_modules(example, tmp_path)

    assert "taskqueue._worker.runner.claim_loop" in modules  # Only a due task loads it.
    prefixes = tuple(f"{name}." for name in [*OPTIONAL_MODULES, "sqlalchemy.orm"])
    optional_modules = {name for name in modules if f"{name}.".startswith(prefixes)}
    assert optional_modules == CONSTRAINT_INTERFACE_MODULES
    libraries = (modules & packages_distributions().keys()) - {"taskqueue"}
    assert libraries == CORE_LIBRARIES


def test_listed_optional_modules_exist():
    assert [name for name in OPTIONAL_MODULES if find_spec(name) is None] == []


@pytest.mark.parametrize("name", taskqueue.__all__)
def test_a_public_name_imports_and_is_documented(name):
    value = getattr(taskqueue, name)
    assert value.__name__ == name
    assert value.__doc__
    if isinstance(value, type) and issubclass(value, Exception):
        assert issubclass(value, taskqueue.TaskQueueError)


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(taskqueue, "Queue")
