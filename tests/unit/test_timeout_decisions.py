"""The supervisor's decisions about stuck attempts and slots, without any process."""

import pytest

from taskqueue._model.claimed_task import StopReason
from taskqueue._worker.shared_state import RunningAttempt
from taskqueue._worker.supervisor.slot_allocation import SlotUse, allocate_slots, split_suspects
from taskqueue._worker.supervisor.timeouts import ChildObservation, should_kill

NOW = 100.0
HEALTHY = RunningAttempt(0, task_id=1, claim_token=1, started_at=0, timeout=500, deadline=500)
STUCK = HEALTHY._replace(task_id=2, stop_reason=StopReason.TIMED_OUT, stop_requested_at=NOW - 10)
STOPPING = STUCK._replace(stop_requested_at=NOW - 0.5)


@pytest.mark.parametrize(
    ("attempts", "silent_seconds", "has_finished_other_tasks", "expected"),
    [
        ([HEALTHY], 60, True, False),
        ([STOPPING], 60, True, False),
        ([STUCK], 0, True, True),
        ([STUCK], 0, False, False),  # Other tasks' outcomes are still being written.
        ([STUCK], 2, False, True),
        ([STUCK, HEALTHY], 0, False, False),
        ([STUCK, HEALTHY], 2, False, False),
        ([STUCK, HEALTHY], 4, False, True),
        ([STUCK._replace(stop_requested_at=NOW - 2), HEALTHY], 60, False, False),
        ([STUCK._replace(is_blocking_others=True), HEALTHY], 0, False, True),
    ],
)
def test_should_kill(attempts, silent_seconds, has_finished_other_tasks, expected):
    observation = ChildObservation(NOW, attempts, NOW - silent_seconds, has_finished_other_tasks)
    assert should_kill(observation) == expected


def build_use(running_count, slot_count=3, *, is_claiming=True, is_isolated=False):
    return SlotUse(slot_count, running_count, is_claiming, is_isolated)


@pytest.mark.parametrize(
    ("total_count", "children", "expected"),
    [
        (6, [build_use(3), build_use(0)], [3, 3]),
        (3, [build_use(2, is_claiming=False), build_use(0)], [2, 1]),
        (6, [build_use(2, is_claiming=False), build_use(3), build_use(0)], [2, 2, 1]),
        (3, [build_use(0), build_use(0, 1, is_isolated=True)], [2, 1]),
        (3, [build_use(3), build_use(0, 1, is_isolated=True)], [2, 0]),
        (3, [build_use(2), build_use(0, 1, is_isolated=True)], [2, 1]),
    ],
)
def test_allocate_slots(total_count, children, expected):
    assert allocate_slots(total_count, children) == expected


@pytest.mark.parametrize(
    ("suspect_count", "free_count", "expected"),
    [(0, 10, []), (5, 0, []), (3, 10, [1, 1, 1]), (10, 10, [2, 2, 3, 3]), (2000, 8, [2, 2, 2, 2])],
)
def test_split_suspects(suspect_count, free_count, expected):
    assert split_suspects(suspect_count, free_count, 10) == expected
