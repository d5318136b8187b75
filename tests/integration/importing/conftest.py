import itertools

import pytest
from click.testing import CliRunner

from taskqueue._cli import cli


class Importer:
    """Runs `taskqueue import` against a module whose handlers record their payloads."""

    def __init__(self, queue):
        self.queue = queue
        self.handler_numbers = itertools.count()
        self.received = []
        self.stderr = ""

    def register_handler(self, annotation):
        self.name = f"send_{next(self.handler_numbers)}"

        @self.queue.handler(self.name)
        def send(payload: annotation):
            self.received.append(payload)

    def run_command(self, content, *options):
        arguments = ["import", "-", "--name", self.name, "-m", "shop", *options]
        result = CliRunner().invoke(cli, arguments, input=content, catch_exceptions=False)
        self.stderr = result.stderr
        return result

    def import_payloads(self, annotation, content, *options):
        """Import `content`, run the tasks, and return what the handler received."""
        self.register_handler(annotation)
        assert self.run_command(content, *options).exit_code == 0, self.stderr
        self.received = []
        self.queue.process_pending_tasks(limit=None)
        return self.received

    def get_error(self, annotation, content, *options):
        """Assert that the import fails and adds no task, and return its error message."""
        self.register_handler(annotation)
        assert self.run_command(content, *options).exit_code == 1
        assert self.queue.get_pending_tasks(None) == []
        return self.stderr


@pytest.fixture
def importer(shop):
    return Importer(shop)
