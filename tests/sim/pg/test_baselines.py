import dataclasses

import numpy as np
import pytest

from lrpilot.sim.pg.baselines import BASELINES, Baseline
from lrpilot.sim.pg.estimates import Estimates
from lrpilot.sim.pg.trainer import Cohort, Split

COHORT = Cohort("minigolf", "natural", 0, Split.TEST, range(6))
FIXED = Baseline("fixed", (("step", 0.1),))


def seen(gradient, natural=(3.0, 4.0)):
    fisher = np.array([[[2.0, 0.0], [0.0, 8.0]]])
    return Estimates(None, None, None, np.array([gradient]), np.array([natural]), fisher)


@pytest.mark.parametrize(
    ("name", "constants", "length"),
    [
        ("fixed", {"step": 2}, 2),
        ("exponential-decay", {"step": 2, "factor": 0.5}, 2 / 16),
        ("linear-decay", {"step": 2}, 2 * 16 / 20),
        ("inverse-decay", {"step": 2}, 2 / 5),
        ("fixed-kl", {"kl": 0.5 * 9 * (2 * 0.36 + 8 * 0.64)}, 3),
    ],
)
def test_the_fifth_move_follows_the_unit_natural_gradient(name, constants, length):
    move = BASELINES[name](COHORT, **constants)(4, seen([1.0, -1.0]))
    assert move[0] == pytest.approx([0.6 * length, 0.8 * length])


def test_plain_ascent_follows_the_gradient_as_it_is():
    rule = BASELINES["fixed"](dataclasses.replace(COHORT, update_rule="plain"), step=2)
    assert rule(0, seen([5.0, -1.0])).tolist() == [[10, -2]]


def test_a_gradient_of_rounding_error_moves_nothing():
    assert not BASELINES["fixed"](COHORT, step=2)(0, seen([0, 0], natural=(1e-15, 0))).any()


def test_adam_corrects_both_moments():
    rule = BASELINES["adam"](COHORT, step=0.1, beta1=0.5, beta2=0.5)
    assert rule(0, seen([4.0, -1.0]))[0] == pytest.approx([0.1, -0.1])
    assert rule(1, seen([1.0, -1.0]))[0] == pytest.approx([0.1 * 2 / 6**0.5, -0.1])


def test_rmsprop_divides_by_the_running_root_mean_square():
    rule = BASELINES["rmsprop"](COHORT, step=0.1, decay=0.75)
    assert rule(0, seen([4.0, -1.0]))[0] == pytest.approx([0.2, -0.2])
    assert rule(1, seen([2.0, 0.0]))[0] == pytest.approx([0.1, 0])


def test_a_learner_does_the_same_in_any_company_and_starts_alike_under_every_rule():
    together = FIXED.train(COHORT)
    alone = FIXED.train(dataclasses.replace(COHORT, learners=range(4, 5)))
    assert alone.returns[0].tolist() == together.returns[4].tolist()
    assert together.steps == pytest.approx(np.full((6, 20), 0.1))
    other = Baseline("fixed", (("step", 0.5),)).train(COHORT)
    assert other.returns[:, 0].tolist() == together.returns[:, 0].tolist()


def test_the_splits_share_no_learner():
    starts = [FIXED.train(dataclasses.replace(COHORT, split=s)).returns[:, 0] for s in Split]
    assert len(np.unique(starts)) == 6 * len(Split)
