"""A real Django project on a test's database, whose commands run in subprocesses."""

import os
import signal
import sys
import textwrap

import sqlalchemy as sa

from tests.support.project import Worker

MANAGE_SOURCE = """
import os, sys
from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
    execute_from_command_line(sys.argv)
"""
SETTINGS_SOURCE = """
SECRET_KEY = "test"
INSTALLED_APPS = ["taskqueue.django", "shop"]
DATABASES = {{"default": {database!r}}}
TASKS = {{"default": {{"BACKEND": "taskqueue.django.Backend", "OPTIONS": {{"backoff": 0}}}}}}
"""
MODELS_SOURCE = """
from django.db import models

class Order(models.Model):
    note = models.CharField(max_length=100, unique=True)
"""


def build_database_settings(url):
    """Return the entry of `DATABASES` for a URL."""
    url = sa.make_url(url)
    backend_name = url.get_backend_name()
    if backend_name == "sqlite":
        options = {"transaction_mode": "IMMEDIATE"}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database, "OPTIONS": options}
    engine_name = "postgresql" if backend_name.startswith("postgres") else "mysql"
    return {
        "ENGINE": f"django.db.backends.{engine_name}",
        "NAME": url.database,
        "USER": url.username or "",
        "PASSWORD": url.password or "",
        "HOST": url.host,
        "PORT": url.port,
        "OPTIONS": {},
    }


class DjangoProject:
    """Its app `shop` has a model `Order(note)`. Its processes are killed on exit."""

    def __init__(self, directory, url):
        self.directory = directory
        self.url = url
        self._processes = []
        self.write_file("manage.py", MANAGE_SOURCE)
        self.write_file("shop/__init__.py", "")
        self.write_file("shop/models.py", MODELS_SOURCE)
        self.write_settings()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            if process.is_running:
                process.signal_process_tree(signal.SIGKILL)
                process.process.wait()

    def write_file(self, relative_path, source):
        path = self.directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))

    def write_settings(self, source=""):
        """Write the default settings, followed by `source`."""
        defaults = SETTINGS_SOURCE.format(database=build_database_settings(self.url))
        self.write_file("settings.py", defaults + textwrap.dedent(source))

    def start_python(self, *arguments):
        log_path = self.directory / f"process-{len(self._processes)}.log"
        env = os.environ | {"DJANGO_SETTINGS_MODULE": "settings"}
        command = [sys.executable, *map(str, arguments)]
        self._processes.append(Worker(command, log_path, cwd=self.directory, env=env))
        return self._processes[-1]

    def start_manage(self, *arguments):
        return self.start_python("manage.py", *arguments)

    def run_manage(self, *arguments, exit_code=0):
        """Run `manage.py` until it exits, and return its output."""
        return self.start_manage(*arguments).wait(exit_code)

    def migrate(self):
        return self.run_manage("migrate", "--run-syncdb")

    def run_script(self, source, exit_code=0):
        """Run `source` after `django.setup()`, and return its output."""
        self.write_file("script.py", "import django; django.setup()\n" + textwrap.dedent(source))
        return self.start_python("script.py").wait(exit_code)
