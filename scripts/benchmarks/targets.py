"""The queue implementations to benchmark, and the commands that start them."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from scripts.benchmarks.process import ROOT, Command

TASKQUEUE_PYTHON = Path(sys.executable)
PEER_PYTHON = ROOT / ".venv-peers/bin/python"
_ADAPTER_FUNCTIONS = {"work": "run_worker", "process": "run_once"}  # By CLI subcommand.


@dataclass(frozen=True)
class Target:
    name: str
    module: str  # An adapter: see `scripts.benchmarks.adapters`.
    # The FROM and WHERE clauses that select unfinished tasks.
    unfinished_sql: str = "tasks WHERE status IN ('pending', 'running')"
    python: Path = TASKQUEUE_PYTHON
    uses_cli: bool = False
    worker_options: tuple[str, ...] = ()

    def build_action_command(self, name: str, *arguments: object) -> Command:
        runner = [self.python, "-m", "scripts.benchmarks.adapters"]
        return [*runner, self.module, name, *map(str, arguments)]

    def build_command(self, name: str, *options: str) -> Command:
        """Return the command line of a subcommand, such as `work` or `process`."""
        if self.uses_cli:
            return [self.python.with_name("taskqueue"), name, "-m", self.module, *options]
        return self.build_action_command(_ADAPTER_FUNCTIONS[name], *options)


TASKQUEUE = Target("taskqueue", "scripts.benchmarks.adapters.taskqueue_default", uses_cli=True)
LIBRARY = replace(TASKQUEUE, name="process_pending_tasks", uses_cli=False)
BASELINE = Target("bare statements", "scripts.benchmarks.adapters.baseline")
PGQUEUER = Target("pgqueuer", "scripts.benchmarks.adapters.pgqueuer", "pgqueuer", PEER_PYTHON)
HUEY = Target("huey", "scripts.benchmarks.adapters.huey", "task", PEER_PYTHON)
DJANGO_OX = Target(
    "django-ox",
    "scripts.benchmarks.adapters.django_ox",
    "django_ox_oxtask WHERE status IN ('READY', 'RUNNING')",
    PEER_PYTHON,
)
DBOS = Target("dbos", "scripts.benchmarks.adapters.dbos", python=PEER_PYTHON)
PEERS = {"postgresql": PGQUEUER, "sqlite": HUEY, "mariadb": DJANGO_OX}
