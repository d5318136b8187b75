import random

import pytest

from taskqueue._model.backoff import ExponentialBackoff, compute_backoff_delay


def get_next_delays(backoff, count):
    return [backoff.get_next_delay() for _ in range(count)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [2, 4, 8, 16, 20]), ({"factor": 3}, [2, 6, 18, 20, 20]), ({"factor": 1}, [2] * 5)],
)
def test_delay_grows_by_factor_up_to_maximum(options, expected):
    assert [compute_backoff_delay(2, step, 20, **options) for step in range(5)] == expected
    assert get_next_delays(ExponentialBackoff(2, 20, **options), 5) == expected


@pytest.mark.parametrize(("initial_seconds", "expected"), [(0, 0), (0.001, 60)])
def test_large_step_does_not_overflow(initial_seconds, expected):
    assert compute_backoff_delay(initial_seconds, 2**31, 60, factor=3) == expected


@pytest.mark.parametrize(
    ("select_bound", "expected"), [(min, [7.5, 15, 20]), (max, [12.5, 20, 20])]
)
def test_computed_delay_is_capped_after_jitter(monkeypatch, select_bound, expected):
    monkeypatch.setattr(random, "uniform", select_bound)
    assert [compute_backoff_delay(10, step, 20, jitter=0.25) for step in range(3)] == expected


@pytest.mark.parametrize(
    ("select_bound", "expected"), [(min, [7.5, 15, 15]), (max, [12.5, 25, 25])]
)
def test_sequence_applies_jitter_at_maximum_without_accumulating_it(
    monkeypatch, select_bound, expected
):
    monkeypatch.setattr(random, "uniform", select_bound)
    assert get_next_delays(ExponentialBackoff(10, 20, jitter=0.25), 3) == expected


def test_reset_restarts_sequence():
    backoff = ExponentialBackoff(1, 8)
    get_next_delays(backoff, 3)
    backoff.reset_delay()
    assert get_next_delays(backoff, 2) == [1, 2]


def test_decrease_takes_effect_after_many_delays_at_maximum():
    backoff = ExponentialBackoff(1, 8)
    get_next_delays(backoff, 100)
    backoff.decrease_delay()
    assert get_next_delays(backoff, 2) == [4, 8]


def test_decrease_stops_at_initial_delay():
    backoff = ExponentialBackoff(1, 8)
    backoff.decrease_delay()
    assert get_next_delays(backoff, 2) == [1, 2]
