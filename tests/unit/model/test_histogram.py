import math
import random

import pytest

from taskqueue._model.histogram import Histogram


def test_quantiles_of_merged_histograms_are_within_7_percent():
    generator, merged, offset = random.Random(0), Histogram(), 1.8e9
    values = [generator.lognormvariate(2, 2) for _ in range(2000)]
    for part in (values[:500], values[500:]):
        histogram = Histogram()
        histogram.add_values((value - offset for value in part), offset)
        merged.add_histogram(histogram)
    for percent in range(1, 100):
        expected = sorted(values)[20 * percent - 1]
        assert merged.estimate_quantile(percent / 100 - 1e-9) == pytest.approx(expected, rel=0.07)
    assert merged.count_up_to(2.5) == sum(value <= 2.5 for value in values)
    assert merged.total_microseconds / 1e6 == pytest.approx(sum(values))


def test_values_outside_the_buckets_are_clamped():
    histogram = Histogram()
    assert histogram.estimate_quantile(0.5) is None
    histogram.add_values([-math.inf, -1, 0, 1, 1e30, math.inf])
    assert (histogram.count, histogram.count_up_to(0.001), histogram.count_up_to(1)) == (6, 3, 4)
    assert histogram.total_microseconds == 180_000_001_000_000
