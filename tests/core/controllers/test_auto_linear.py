"""`auto` for a linear learner that reports its parameters."""

from itertools import islice

import numpy as np
import pytest

import lrpilot
from lrpilot.sim.td.learners import td_episode
from lrpilot.sim.td.tasks import TASKS

STEPS = 2000


def estimate(run, targets, first=0.0):
    """Track the mean of noisy targets, five of them a step. Returns the path and the rates."""
    theta, path, rates = np.full(targets.shape[-1], first), [], []
    for batch in targets:
        for target in batch:
            theta = theta + run.rate * (target - theta)
        path.append(theta)
        rates.append(run.step(params=theta))
    return np.array(path), np.array(rates)


def noisy_targets(steps=STEPS, seed=0):
    return 3 + np.random.default_rng(seed).normal(size=(steps, 5, 40))


def error(theta):
    return np.sqrt(np.mean((theta - 3) ** 2))


LIMIT = 1 / np.sqrt(5 * STEPS)  # The error of the mean of all the targets.


@pytest.mark.parametrize("start", [0.0005, 0.02, 5.0])
@pytest.mark.parametrize(("horizon", "within"), [(STEPS, 2), (None, 3.5)])
def test_from_any_start_it_ends_near_the_statistical_limit(start, horizon, within):
    path, _ = estimate(lrpilot.start(rate=start, horizon=horizon), noisy_targets())
    assert error(path[-1]) < within * LIMIT


def test_the_average_is_the_mean_since_it_settled_and_is_nearer_the_limit():
    run = lrpilot.start(rate=0.0005, horizon=STEPS, average=True)
    path, _ = estimate(run, noisy_targets())
    assert run.average == pytest.approx(path[run.decision.settled_since - 1 :].mean(axis=0))
    assert error(run.average) < 1.3 * LIMIT


@pytest.mark.parametrize("scale", [2.0**-30, -(2.0**30)])
def test_the_scale_of_the_rewards_changes_nothing(scale):
    plain, scaled = (
        estimate(lrpilot.start(rate=0.01, horizon=500), noisy_targets(500) * s) for s in (1, scale)
    )
    assert np.array_equal(plain[1], scaled[1])


@pytest.mark.parametrize(
    ("centre", "spread", "learner"), [(10, 0, "unknown"), (3, 0.0, "unknown"), (3, 2, "linear")]
)
def test_it_need_not_start_from_zero(centre, spread, learner):
    run = lrpilot.start(rate=0.0005, horizon=STEPS, options={"learner": learner})
    path, _ = estimate(run, noisy_targets(), np.random.default_rng(0).normal(centre, spread, 40))
    assert error(path[-1]) < 2 * LIMIT


def test_a_network_starts_at_its_start_rate_and_is_never_steered_by_motion():
    run = lrpilot.start(rate=0.01, options={"learner": "network"})
    assert run.rate == 0.01
    assert set(estimate(run, noisy_targets(300))[1]) == {0.01}


def test_a_target_that_moves_lifts_the_rate_again():
    targets = noisy_targets(8000)
    targets[6000:] += 1
    path, rates = estimate(lrpilot.start(rate=0.01), targets)
    assert rates[6000:].max() > 10 * rates[5999]
    assert error(path[-1] - 1) < 0.05


def test_the_wait_for_a_first_reward_changes_only_when_the_search_begins():
    targets = noisy_targets(100)
    _, at_once = estimate(lrpilot.start(rate=5.0, params=np.zeros(40)), targets)
    _, late = estimate(
        lrpilot.start(rate=5.0, params=np.zeros(40)), np.r_[np.zeros((150, 5, 40)), targets]
    )
    assert set(late[:150]) == {5 / 256}
    assert late.max() < 2 * at_once.max() < 2


def test_parameters_too_coarse_to_move_at_the_opening_rate_get_the_start_rate():
    run, theta = lrpilot.start(rate=0.01), np.ones(4, np.float16)
    for _ in range(300):
        theta += np.float16(run.rate)
        run.step(params=theta)
    assert theta.min() > 1.05


def test_a_noisy_walk_in_two_dimensions_is_not_mistaken_for_settling():
    """As a policy gradient's: the drift is far under the noise, and nothing pulls back."""
    shares = []
    for seed in range(20):
        run, theta, total = lrpilot.start(rate=0.01, horizon=600), np.zeros(2), 0.0
        for gradient in np.random.default_rng(seed).normal(0.1, 1, (600, 2)):
            theta = theta + run.rate * gradient
            total += run.step(params=theta)
        shares.append(total / (600 * 0.01))
    assert np.quantile(shares, 0.2) > 0.3  # A decay from early on would leave under 0.2.


@pytest.mark.parametrize("seed", [*range(30), 2014])
def test_a_start_that_would_diverge_at_once_is_never_reached(seed):
    theta = np.zeros((1, 64))
    run = lrpilot.start(rate=0.5, horizon=10_000)
    for episode in islice(TASKS["Pendulum"].episodes(np.random.default_rng(seed)), 200):
        td_episode(theta, np.array([run.rate]), *episode)
        run.step(params=theta)
        assert abs(theta).max() < 200  # No value is beyond 17 / (1 − 0.95) = 340.


@pytest.mark.parametrize("updates", [1, 10, 50, 500])
@pytest.mark.parametrize("noise", [0.0, 1e-4, 0.01, 0.1])
@pytest.mark.parametrize("start", [0.002, 0.03])
def test_descent_with_little_noise_is_not_driven_over_its_edge_of_stability(updates, noise, start):
    """Flat directions drift for ever, while the stiffest is unstable above a rate of 0.04."""
    curvatures, rng = np.logspace(1.7, -2.5, 20), np.random.default_rng(0)

    def final_loss(controller):
        theta = np.zeros(20)
        run = lrpilot.start(rate=start, horizon=1000, params=theta, controller=controller)
        for jolt in rng.normal(0, noise, (1000, 20)):
            theta = 1 + (theta - 1) * (1 - run.rate * curvatures) ** updates + run.rate * jolt
            run.step(params=theta)
            assert abs(theta - 1).max() < 2
        return curvatures @ (theta - 1) ** 2

    assert final_loss("auto") < 2 * final_loss("constant") + 1e-6


@pytest.mark.parametrize("start", [0.04, 0.4])
@pytest.mark.parametrize("condition", [1e3, 1e4, 1e5])
@pytest.mark.parametrize("seed", range(3))
def test_flat_directions_that_still_drift_put_off_the_decay(start, condition, seed):
    """In least squares, the stiff directions settle at once and make nearly all the noise."""
    scales = np.geomspace(1, condition**-0.5, 20)

    def excess_loss(controller):
        rng, theta = np.random.default_rng(seed), np.zeros(20)
        run = lrpilot.start(rate=start, horizon=4000, controller=controller)
        for x in rng.normal(size=(4000, 8, 20)) * scales:
            theta += run.rate * (x @ (1 / scales - theta) + rng.normal(0, 0.3, 8)) @ x / 8
            run.step(params=theta)
        return np.sum((theta * scales - 1) ** 2)

    assert excess_loss("auto") < 1.15 * excess_loss("constant")
