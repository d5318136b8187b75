"""A copy of `examples/django_shop` on SQLite, with the tables of the queue."""

import os
import shutil
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

from tests.support.project import Project

_EXAMPLE = Path(__file__).parents[2] / "examples" / "django_shop"


class DjangoShop(Project):
    def append_source(self, path, source):
        with (self.directory / path).open("a") as file:
            file.write(textwrap.dedent(source))

    def start_manage(self, *arguments, env=None, **popen_options):
        return self.start_process(
            [sys.executable, self.directory / "manage.py", *arguments],
            env=os.environ | {"DATABASE_URL": self.url} | (env or {}),
            **popen_options,
        )

    def run_manage(self, *arguments, exit_code=0, **options):
        return self.start_manage(*arguments, **options).wait(exit_code)

    def run_script(self, source):
        """Run `source` in `manage.py shell`, and return its output."""
        self.append_source("script.py", source)
        return self.run_manage("shell", "-v0", "-c", "import script")


@contextmanager
def create_shop(directory):
    generated_files = shutil.ignore_patterns("*.db*", "__pycache__")
    with DjangoShop(shutil.copytree(_EXAMPLE, directory, ignore=generated_files)) as shop:
        yield shop
