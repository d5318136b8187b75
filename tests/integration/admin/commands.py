"""Run CLI commands, in this process or on a pseudo-terminal."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from click.testing import CliRunner

from taskqueue import TaskQueue
from taskqueue._cli import cli

ESCAPES = "\x1b]0;owned\x07\x9b2J\r\u202e"
MARKUP = "[red]<b>=cmd()[/nope]"


class CommandRunner:
    def __init__(self, url):
        self.url = url

    def __call__(self, *arguments, exits=0, **environment):
        environment["TASKQUEUE_URL"] = self.url
        result = CliRunner().invoke(
            cli, list(map(str, arguments)), env=environment, catch_exceptions=False, color=True
        )
        assert result.exit_code == exits, result.output
        return result

    def get_error_line(self, *arguments, exits, **environment):
        """Return the command's error message, which must be a single line."""
        (line,) = self(*arguments, exits=exits, **environment).output.splitlines()
        return line

    @contextmanager
    def start_process(self, *arguments, **streams):
        command = [sys.executable, "-m", "taskqueue", *map(str, arguments)]
        environment = os.environ | {"TASKQUEUE_URL": self.url, "COLUMNS": "250", "TERM": "xterm"}
        with subprocess.Popen(command, env=environment, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def run_on_terminal(self, *arguments, typed=""):
        master_fd, slave_fd = pytest.importorskip("pty").openpty()
        output = b""
        with self.start_process(*arguments, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd):
            os.close(slave_fd)
            os.write(master_fd, typed.encode())
            with suppress(OSError):  # Linux raises EIO when the other end is closed.
                while chunk := os.read(master_fd, 65536):
                    output += chunk
        os.close(master_fd)
        return output.decode().replace("\r\n", "\n")


@pytest.fixture(name="run")
def create_command_runner(tmp_path):
    return CommandRunner(f"sqlite:///{tmp_path}/tasks.db")


@pytest.fixture(name="queue")
def sqlite_queue(run):
    with TaskQueue(run.url) as queue:
        queue.install()
        yield queue


def assert_no_control_characters(text):
    assert not set(text) & set("\x1b\x07\x9b\r\u202e")
