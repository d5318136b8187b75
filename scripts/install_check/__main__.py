"""The entry point of `scripts/check-install`."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from contextlib import ExitStack
from pathlib import Path

import click

from scripts.install_check import ROOT, build_distribution, find_wheel_errors
from tests.support.servers import ServerNotInstalled, start_server

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ["none", *PROJECT["optional-dependencies"]]
SERVERS_BY_EXTRA = {"postgres": "postgresql", "mysql": "mariadb"}


@click.command()
@click.argument("extras", nargs=-1, type=click.Choice(EXTRAS))
def main(extras: tuple[str, ...]) -> None:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="check-install-")))
        clone = directory / "clone"
        run_command(directory, "git", "clone", "--quiet", ROOT, clone)
        wheel, sdist = (
            build_distribution(clone, directory, distribution_type)
            for distribution_type in ("wheel", "sdist")
        )
        if errors := find_wheel_errors(wheel, clone):
            raise click.ClickException(f"The wheel {', '.join(errors)}.")
        try:
            servers = {
                extra: stack.enter_context(start_server(name, durable=False))
                for extra, name in SERVERS_BY_EXTRA.items()
                if not extras or {extra, "all"} & set(extras)
            }
        except ServerNotInstalled as error:
            raise click.ClickException(str(error)) from None

        sources = {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{clone.as_uri()}"}
        for extra in extras or EXTRAS:
            for distribution_type, source in sources.items():
                with ExitStack() as databases:
                    urls = [
                        databases.enter_context(server.create_temporary_database())
                        for name, server in servers.items()
                        if extra in (name, "all")
                    ]
                    check_installation(
                        directory / f"{distribution_type}-{extra}", source, extra, urls
                    )
                click.echo(f"ok  {distribution_type}, extras: {extra}")


def check_installation(directory: Path, source: str, extra: str, urls: list[str]) -> None:
    venv.create(directory / "venv", symlinks=True)
    python = directory / "venv" / "bin" / "python"
    name = PROJECT["name"] + ("" if extra == "none" else f"[{extra}]")
    pip = [sys.executable, "-m", "pip", "--python", python]
    run_command(directory, *pip, "install", "--no-compile", f"{name} @ {source}")
    shutil.copy(Path(__file__).with_name("smoke_test.py"), directory)
    for url in ["sqlite:///tasks.db", *urls]:
        run_command(directory, python, "smoke_test.py", extra, SMOKE_TEST_URL=url)
    shutil.rmtree(directory)


def run_command(directory: Path, *command: str | Path, **variables: str) -> None:
    excluded_prefixes = ("PYTHONPATH", "TASKQUEUE_")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    result = subprocess.run(
        command, cwd=directory, env=environment | variables, capture_output=True, text=True
    )
    if result.returncode:
        raise click.ClickException(f"In {directory.name}:\n{result.stdout}{result.stderr}")


main()
