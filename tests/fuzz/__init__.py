"""Fuzzes the project's parsers.

Every input must produce a value or a `TaskQueueError`, within a CPU time and memory limit. A
`DatabaseError` is a failure: it means that validation accepted a value that the database rejects.
"""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from taskqueue import DatabaseError, TaskQueueError
from tests.fuzz.mutate import mutate_sample
from tests.fuzz.resource_limits import CpuTimeExceeded, limit_resources


@dataclass(frozen=True)
class Parser:
    parse: Callable[[str], object]
    samples: Sequence[str]  # Valid inputs.
    test_input_count: int = 600  # For the test suite. Lower for a parser with slow inputs.

    def generate_inputs(self, seed: int) -> Iterator[str]:
        random = Random(seed)
        while True:
            yield mutate_sample(random, self.samples)


@dataclass
class Report:
    accepted_count: int = 0
    rejected_count: int = 0
    # The shortest input for each error type and location.
    failures: dict[str, str] = field(default_factory=dict)


def fuzz_parser(
    parse: Callable[[str], object], inputs: Iterable[str], timeout_seconds: float = 2
) -> Report:
    report = Report()
    for text in inputs:
        try:
            with limit_resources(seconds=timeout_seconds, megabytes=256):
                parse(text)
        except (Exception, CpuTimeExceeded) as error:
            if isinstance(error, TaskQueueError) and not isinstance(error, DatabaseError):
                report.rejected_count += 1
                continue
            frame = traceback.extract_tb(error.__traceback__)[-1]
            failure = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            report.failures[failure] = min(report.failures.get(failure, text), text, key=len)
        else:
            report.accepted_count += 1
    return report
