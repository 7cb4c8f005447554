import numpy as np
import pytest
from scipy.stats import kstest

import lrpilot

SIGNALS = {"gradient": [1.0], "episode_return": 0.0}


def start(horizon=None, **options):
    options = {"low": 1, "high": 3, **options}
    return lrpilot.start(rate=0.1, controller="explore", options=options, horizon=horizon)


def draws(count, **options):
    with start(**options) as run:
        return [run.step(**SIGNALS) for _ in range(count)]


def test_draws_are_uniform_to_the_power_and_independent():
    plain = (np.array(draws(2000, seed=0, power=1)) - 1) / 2
    assert kstest(plain, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(plain[1:], plain[:-1])[0, 1]) < 0.06
    assert draws(2000, seed=0) == pytest.approx(1 + 2 * plain**2)


def test_a_seed_fixes_the_draws_and_without_one_each_run_has_its_own():
    assert draws(5, seed=1) == draws(5, seed=1) != draws(5, seed=2)
    assert draws(5) != draws(5)


def test_a_run_without_a_seed_resumes_with_the_same_draws():
    with start() as run:
        run.step(**SIGNALS)
        with lrpilot.start(rate=0.1, resume=run.state_dict()) as resumed:
            assert resumed.step(**SIGNALS) == run.step(**SIGNALS)


def test_only_the_final_report_may_lack_a_gradient():
    with start(horizon=3) as run:
        run.step(**SIGNALS)
        with pytest.raises(lrpilot.LrpilotError, match="needs gradient"):
            run.step(episode_return=0)
        run.step(**SIGNALS)
        assert 1 < run.step(episode_return=0) < 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"low": 3}, "below high"), ({"low": -1}, "low"), ({"high": "nan"}, "high")],
)
def test_a_bad_range_is_refused(options, cause):
    with pytest.raises(lrpilot.LrpilotError, match=cause):
        start(**options)
