import pytest

from taskqueue._model.options import Policy


def build_policy(backoff, max_retries=10**6):
    return Policy(max_retries, backoff, timeout=0, delete_on_success=False)


def test_the_delay_triples_with_jitter():
    for attempts, expected_delay in enumerate([10, 30, 90, 270], start=1):
        delays = {build_policy(10).get_retry_delay(attempts) for _ in range(50)}
        assert len(delays) > 1
        assert all(delay == pytest.approx(expected_delay, rel=0.11) for delay in delays)


@pytest.mark.parametrize("attempts", [8, 1000, 10**6])
def test_delay_is_capped_at_one_hour(attempts):
    assert 3200 <= build_policy(10).get_retry_delay(attempts) <= 3600


def test_a_list_is_exact_and_its_last_delay_repeats():
    assert [build_policy([5, 0, 7200]).get_retry_delay(n) for n in range(1, 6)] == [
        5,
        0,
        7200,
        7200,
        7200,
    ]


def test_zero_backoff_retries_immediately_until_max_retries():
    assert [build_policy(0, max_retries=3).get_retry_delay(n) for n in range(1, 5)] == [
        0,
        0,
        0,
        None,
    ]
    assert build_policy(0, max_retries=0).get_retry_delay(1) is None
