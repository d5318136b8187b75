"""Finding the queue that `-m`, `--url` or the environment selects."""

import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from taskqueue._cli import cli

QUEUE = "from taskqueue import TaskQueue\nqueue = TaskQueue('sqlite:///{}.db')\n"
FILES = {
    "single.py": QUEUE.format("single") + "alias = queue",
    "several.py": QUEUE.format("first")
    + "other = TaskQueue('sqlite:///other.db')\ndef make(): return other",
    "unbound.py": "from taskqueue import TaskQueue\nqueue = TaskQueue()",
    "empty.py": "number = 7",
    "broken.py": "import a_missing_dependency",
    "shop/__init__.py": "",
    "shop/base.py": QUEUE.format("shop"),
    "shop/jobs.py": "from .base import queue",
    "far away/queue.py": QUEUE.format("far"),
    "app/base.py": QUEUE.format("app"),
    "app/absolute.py": "from app.base import queue",
    "app/relative.py": "from .base import queue",
    "app/script.py": "from base import queue",
    "app/indirect.py": "from absolute import queue",
    "app/mail/nested.py": "from ..base import queue",
    "app/circular.py": QUEUE.format("circular") + "import app.handlers",
    "app/handlers.py": "from app.circular import queue",
    "app/twice.py": "from app.base import queue\nimport base",
    "click/installed.py": "import click\nclick.echo\n" + QUEUE.format("installed"),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]
    for name in ("app.mail", "app"):  # Namespace packages have no `__file__`.
        sys.modules.pop(name, None)


def run_install(*arguments, **environment):
    variables = {f"TASKQUEUE_{name}": value for name, value in environment.items()}
    return CliRunner().invoke(cli, ["install", *arguments], env=variables, catch_exceptions=False)


def list_databases():
    return [path.stem for path in Path().glob("*.db")]


@pytest.mark.parametrize(
    ("module", "database"),
    [
        ("single", "single"),
        ("single.py", "single"),
        ("several:other", "other"),
        ("several.py:queue", "first"),
        ("several:make", "other"),
        ("shop.jobs", "shop"),
        ("shop/jobs.py", "shop"),
        ("far away/queue.py", "far"),
        ("app/absolute.py", "app"),
        ("app/relative.py", "app"),
        ("app/script.py", "app"),
        ("app/indirect.py", "app"),
        ("app/mail/nested.py", "app"),
        ("app/circular.py", "circular"),
        ("click/installed.py", "installed"),
    ],
)
def test_module_option_finds_the_queue(module, database):
    assert run_install("-m", module).exit_code == 0
    assert list_databases() == [database]


@pytest.mark.parametrize(
    ("arguments", "environment", "database"),
    [
        ([], {"MODULE": "single"}, "single"),
        ([], {"URL": "sqlite:///set.db"}, "set"),
        (["--url", "sqlite:///typed.db"], {"MODULE": "single"}, "typed"),
        (["-m", "single"], {"URL": "sqlite:///./single.db"}, "single"),
        (["-m", "single", "--url", "sqlite:///single.db"], {}, "single"),
        ([], {"MODULE": "single", "APP": "default"}, "single"),
        (["-m", "unbound"], {"URL": "sqlite:///set.db"}, "set"),
    ],
)
def test_command_line_overrides_the_environment(arguments, environment, database):
    assert run_install(*arguments, **environment).exit_code == 0
    assert list_databases() == [database]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("", 2, "-m MODULE or --url"),
        ("-m single --table jobs", 2, "--table"),
        ("-m single --url sqlite:///typed.db", 1, "--url"),
        ("-m absent", 1, "no module 'absent'"),
        ("-m absent.py", 1, "no file"),
        ("-m shop/jobs", 1, ".py"),
        ("-m empty", 1, "no TaskQueue"),
        ("-m empty:number", 1, "neither"),
        ("-m empty:queue", 1, "no attribute"),
        ("-m several", 1, "several:queue"),
        ("-m unbound", 1, "no database"),
        ("-m app/twice.py", 1, "imported twice, as 'app.base' and as 'base'"),
        ("-m app/twice.py:queue", 1, "imported twice"),
    ],
)
def test_missing_queue_prints_one_error_line(arguments, code, cause):
    result = run_install(*arguments.split())
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, list_databases()) == (code, [])
    assert cause in line


def test_a_modules_own_error_keeps_its_traceback():
    with pytest.raises(ModuleNotFoundError, match="a_missing_dependency"):
        run_install("-m", "broken")


@pytest.mark.parametrize("variable", ["APP", "TABLE"])
def test_variable_that_conflicts_with_the_module_is_rejected(variable):
    result = run_install(MODULE="single", **{variable: "other"})
    assert (result.exit_code, list_databases()) == (1, [])
    assert f"TASKQUEUE_{variable} is 'other'" in result.stderr


@pytest.mark.parametrize("name", ["absolute", "relative"])
def test_a_namespace_package_loads_from_another_directory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "far away")
    assert run_install("-m", str(tmp_path / "app" / f"{name}.py")).exit_code == 0
    assert list_databases() == ["app"]
