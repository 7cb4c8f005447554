import numpy as np
import pytest

from lrpilot.sim.pg import experiment
from lrpilot.sim.pg.baselines import Baseline
from lrpilot.sim.pg.results import summarise
from lrpilot.sim.pg.served import MetaPolicy
from lrpilot.sim.pg.trainer import Curves


def ran(contender, returns):
    """Two contexts whose returns differ by 100 throughout."""
    return experiment.Tested(contender, Curves(np.add([[0], [100]], returns), np.ones((2, 3))))


def test_each_measure_is_judged_against_the_baseline_tuned_for_it():
    policy = ran(MetaPolicy("fqi", "any", None), [0, 6, 9, 9])
    quick = ran(Baseline("fixed", (("step", 2.0),)), [0, 4, 4, 4])
    slow = ran(Baseline("fixed", (("step", 1.0),)), [0, 1, 2, 8])
    adam = ran(Baseline("adam", ()), [0, 0, 5, 10])
    pairs = [(policy, policy), (quick, slow), (adam, adam)]
    contest = experiment.Contest("minigolf", "natural", 0, (), (), 2, 2)
    fqi, fixed, _ = summarise(contest, [experiment.Outcome(*pair) for pair in pairs]).rules

    assert (fqi.mean_return.value.mean, fqi.final_return.value.mean) == (58, 59)
    lead = fqi.mean_return.over_fixed
    assert (lead.low, lead.high) == (4, 4)
    assert fqi.mean_return.share_of_best_gain == pytest.approx(8 / 5)
    assert fqi.final_return.share_of_best_gain == pytest.approx(9 / 10)
    assert fqi.updates_to_match_fixed == 2
    assert (fixed.mean_return.constants, fixed.final_return.constants) == ({"step": 2}, {"step": 1})
