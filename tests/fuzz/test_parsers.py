"""A short, seeded run of `scripts/fuzz`."""

from itertools import count, islice

import pytest

from tests.fuzz import fuzz_parser
from tests.fuzz.parsers import PARSERS


@pytest.mark.parametrize("name", PARSERS)
def test_parser_returns_or_raises_task_queue_error(name):
    parser = PARSERS[name]
    for sample in parser.samples:
        parser.parse(sample)
    inputs = islice(parser.generate_inputs(seed=1), parser.test_input_count)
    report = fuzz_parser(parser.parse, inputs)
    assert report.failures == {}
    assert report.accepted_count and report.rejected_count


@pytest.mark.parametrize(
    ("parse", "error_name"),
    [
        (int, "ValueError"),
        (lambda text: any(n < 0 for n in count()), "CpuTimeExceeded"),
        (lambda text: text * 2**30, "MemoryError"),
    ],
)
def test_fuzzer_detects_each_failure_type(parse, error_name):
    (failure,) = fuzz_parser(parse, ["x"], timeout_seconds=0.2).failures
    assert failure.startswith(error_name)
