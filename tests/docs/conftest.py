"""Runs a copy of an example as a user would: in its directory, with its documented commands."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


class Example:
    def __init__(self, directory, **variables):
        self.directory = directory
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = os.environ | {"PATH": path, **variables}

    def run(self, *command):
        """Run `command`, assert that it succeeds, and return its standard output."""
        result = subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


@pytest.fixture
def example(tmp_path):
    def copy_example(name, **variables):
        generated_files = shutil.ignore_patterns("*.db*", "__pycache__")
        directory = shutil.copytree(EXAMPLES / name, tmp_path / "example", ignore=generated_files)
        return Example(directory, **variables)

    return copy_example
