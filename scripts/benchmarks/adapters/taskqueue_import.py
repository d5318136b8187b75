"""Adds the same tasks with `add_tasks` and `taskqueue import`.

Each action that adds returns its duration in seconds and its peak memory in megabytes.
"""

import contextlib
import csv
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from scripts.benchmarks.adapters import URL, build_payload
from scripts.benchmarks.adapters.actions import measure_call
from taskqueue import NewTask, TaskQueue
from taskqueue._cli import cli

queue = TaskQueue(URL)


@dataclass
class Row:
    n: int
    text: str


@queue.handler
def plain(payload): ...


@queue.handler
def annotated(payload: Row): ...


def install() -> None:
    queue.install()


def add_tasks(count: int) -> tuple[float, float]:
    return measure_call(
        lambda: queue.add_tasks(NewTask(plain.name, build_payload(n)) for n in range(count))
    )


def import_csv(count: int) -> tuple[float, float]:
    return import_file(count, "csv", plain.name)


def import_annotated_csv(count: int) -> tuple[float, float]:
    return import_file(count, "csv", annotated.name)


def import_jsonl(count: int) -> tuple[float, float]:
    return import_file(count, "jsonl", plain.name)


def import_file(
    count: int, file_format: str, name: str, *options: str, module: str = __name__
) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(sys.stderr):
        path = Path(directory, f"rows.{file_format}")
        with path.open("w", newline="") as file:
            if file_format == "csv":
                writer = csv.DictWriter(file, list(build_payload(0)))
                writer.writeheader()
                writer.writerows(map(build_payload, range(count)))
            else:
                file.writelines(json.dumps(build_payload(n)) + "\n" for n in range(count))
        command = ["import", str(path), "--name", name, "-m", module, *options]
        return measure_call(lambda: cli(command, standalone_mode=False))
