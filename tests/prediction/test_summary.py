"""The statistics in `summary.json`."""

import pytest
from scipy.stats import binomtest

from yolight.prediction.summary import compute_wilson_interval


@pytest.mark.parametrize(("count", "total"), [(0, 5), (3, 10), (12, 12), (480, 1000)])
def test_wilson_interval_matches_scipy(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert compute_wilson_interval(count, total) == pytest.approx(list(expected), abs=1e-4)
