import itertools

import numpy as np
import pytest

from lrpilot.core.meta.clipped_q import ClippedQ
from lrpilot.core.meta.fitting import Settings, Transitions, iterate

# A meta-MDP of three states. Step 0 stays put; step 1 moves on, and from state 2 ends the run.
REWARDS = np.array([[0.1, -1.0], [0.0, -0.5], [0.2, 10.0]])
DISCOUNT = 0.5
# Q(2,1) = 10; Q(2,0) = 0.2 + 5; Q(1,1) = −0.5 + 5; Q(1,0) = 2.25; Q(0,1) = −1 + 2.25.
KNOWN_Q = np.array([[0.1 + 1.25 / 2, 1.25], [2.25, 4.5], [5.2, 10.0]])
STATES = np.arange(3, dtype=np.float32)[:, None]


def chain(noise=0.0):
    rng = np.random.default_rng(0)
    states, steps = rng.integers(3, size=300), rng.integers(2, size=300)
    goes_on = states + steps < 3
    rewards = REWARDS[states, steps] + rng.normal(0, noise, 300)
    return Transitions(STATES[states], steps, rewards, goes_on, STATES[(states + steps)[goes_on]])


def after(iterations, data, **settings):
    fits = iterate(data, 2, Settings(discount=DISCOUNT, trees=3, **settings))
    return next(itertools.islice(fits, iterations - 1, None))


def table(q):
    baseline = q.baseline.predict(STATES)[:, None] if q.baseline else 0
    return ClippedQ(q.forests, 2, 0.75)(STATES) + baseline


@pytest.mark.parametrize("baseline_leaf", [None, 10])
def test_iteration_reaches_the_known_q_function(baseline_leaf):
    assert table(after(5, chain(), baseline_leaf=baseline_leaf)) == pytest.approx(KNOWN_Q)


def test_the_first_iteration_is_the_reward_and_so_refuses_a_loss_that_pays_later():
    assert table(after(1, chain())) == pytest.approx(REWARDS)
    assert REWARDS[0].argmax() != KNOWN_Q[0].argmax()


def test_the_target_is_the_best_step_of_the_clipped_mix_of_two_different_fits():
    q = after(1, chain(noise=3))
    first, second = (
        regressor.predict(list(itertools.product(range(3), range(2)))).reshape(3, 2)
        for regressor in q.regressors
    )
    assert abs(first - second).min() > 1e-3
    clipped = 0.75 * np.minimum(first, second) + 0.25 * np.maximum(first, second)
    assert q.best_values(STATES, 2, 0.75) == pytest.approx(clipped.max(axis=1))


def test_the_two_forests_share_the_transitions_out():
    sizes = [r.estimators_[0].tree_.n_node_samples[0] for r in after(1, chain()).regressors]
    assert sizes == [150, 150]


def test_pessimism_lowers_the_values_that_are_passed_back():
    hopeful, wary = (table(after(3, chain(noise=3), pessimism=p)) for p in (0.0, 1.0))
    assert (wary[:2] < hopeful[:2]).all()
