"""constant, linear and backoff."""

import pytest

import lrpilot


def rates(steps, **arguments):
    with lrpilot.start(**arguments) as run:
        return [run.rate] + [run.step() for _ in range(steps)]


def test_constant_holds_the_start_rate():
    assert rates(3, rate=0.3, controller="constant") == [0.3] * 4


def test_linear_falls_evenly_and_stays_positive_past_the_horizon():
    assert rates(5, rate=0.8, controller="linear", horizon=4) == pytest.approx(
        [0.8, 0.6, 0.4, 0.2, 0.0002, 0.0002]
    )


def test_a_longer_horizon_lifts_linear(anywhere):
    with lrpilot.start(rate=1.0, controller="linear", horizon=2, address=anywhere) as run:
        run.step()
        run.step()
        run.horizon = 12
        assert run.step() == 0.75
        assert lrpilot.start(rate=1.0, resume=run.state_dict()).step() == pytest.approx(2 / 3)


def test_backoff_counts_episodes_from_one():
    assert rates(3, rate=1.0, controller="backoff", options={"beta": 1}) == pytest.approx(
        [1, 1 / 2, 1 / 3, 1 / 4]
    )
    assert rates(31, rate=1.0, controller="backoff")[-1] == pytest.approx(1 / 8)


@pytest.mark.parametrize(
    ("rate", "min_rate", "last"), [(2e-5, None, 1e-5), (1e-6, None, 1e-6), (2e-5, 0, 2e-6)]
)
def test_the_papers_floor_yields_to_a_lower_start_or_min_rate(rate, min_rate, last):
    found = rates(9, rate=rate, controller="backoff", options={"beta": 1}, min_rate=min_rate)
    assert found[-1] == pytest.approx(last)
