import numpy as np
import pytest
from scipy import stats

from lrpilot.sim.intervals import Interval, geometric_interval, mean_interval


@pytest.mark.parametrize("runs", [2, 3, 7, 42, 100_000])
def test_the_interval_is_students(runs):
    values = np.random.default_rng(0).normal(0, 2, runs)
    interval = mean_interval(values)
    assert interval.mean == pytest.approx(values.mean())
    assert (interval.low, interval.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(0.95)
    )


def test_a_geometric_interval_spreads_by_one_factor_each_way():
    interval = geometric_interval([1, 10, 100])
    factor = 10 ** (4.302653 / 3**0.5)  # Student's quantile for two degrees of freedom.
    assert (interval.low, interval.mean, interval.high) == pytest.approx(
        (10 / factor, 10, 10 * factor), rel=1e-5
    )


def test_one_run_gives_no_bounds():
    assert mean_interval([0.3]) == geometric_interval([0.3]) == Interval(0.3)
    assert f"{Interval(0.3):.2f}" == "0.30"


def test_an_error_of_zero_has_a_geometric_mean():
    assert geometric_interval([0, 2]) == Interval(0)
