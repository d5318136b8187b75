"""The invariants. Each check yields a message for each violation in the record.

The report prints each check's docstring, so keep it to one line.
"""

from tests.chaos.checks import limits, progress, repeats, starts, storage, workers
from tests.chaos.record import Record
from tests.chaos.timeline import Timeline

CHECKS = [
    function
    for module in (storage, limits, starts, repeats, progress, workers)
    for name, function in vars(module).items()
    if name.startswith("check_")
]


def find_violations(record: Record) -> dict[str, list[str]]:
    """Return the violation messages by check name, omitting the checks that passed."""
    timeline = Timeline(record)
    return {
        check.__name__: messages for check in CHECKS if (messages := list(check(record, timeline)))
    }
