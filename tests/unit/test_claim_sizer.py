"""The size and the timing of claims."""

from taskqueue._store.claim import ClaimResult
from taskqueue._worker.runner.pacing import ClaimSizer


def test_one_fast_run_ends_the_ramp_up_after_an_idle_period():
    sizer = ClaimSizer(1, 5000)
    assert sizer.compute_claim_size(0, 1, 1e-6, 0) == 16
    sizer.compute_claim_size(0, 400, 400e-6, 0)
    sizer.reset_rate_estimate()
    assert sizer.compute_claim_size(0, 400, 400e-6, 0) == 1  # The next tasks may be slow.
    assert sizer.compute_claim_size(0, 401, 401e-6, 0) == 5000
    assert sizer.compute_claim_size(0, 402, 1.0, 0) == 1
    assert sizer.compute_claim_size(0, 403, 1.000001, 0) == 16


def test_a_claim_begins_while_fast_tasks_are_still_queued():
    sizer = ClaimSizer(20, 5000)
    assert sizer.compute_claim_size(20, 100, 100 / 128, 0) == 128
    sizer.record_claim(ClaimResult(), 128, duration=0.02)
    assert sizer.compute_claim_size(20 + 65, 100, 100 / 128, 0) == 0
    assert sizer.compute_claim_size(20 + 64, 100, 100 / 128, 0) == 128


def test_slow_tasks_are_prefetched_only_for_many_slots():
    assert ClaimSizer(20, 5000).compute_claim_size(20, 100, 12.5, 0) == 0
    assert ClaimSizer(400, 5000).compute_claim_size(400, 100, 12.5, 0) == 160
