"""`auto` for a trainer that reports its loss."""

import numpy as np
import pytest

import lrpilot

STEPS = 2000
SCALES = np.logspace(0, -1, 20)  # Of the inputs. Batches of 8 are stable up to a rate near 1.


def regress(rate, controller="auto", loss_scale=1.0, momentum=0.0, seed=0):
    """Least squares by SGD: the error left at the end, and the rates."""
    rng = np.random.default_rng(seed)
    gap, velocity, rates = 1 / SCALES, 0.0, []
    run = lrpilot.start(rate=rate, controller=controller, horizon=STEPS)
    for x in rng.normal(size=(STEPS, 8, 20)) * SCALES:
        residual = x @ gap + rng.normal(0, 0.1, 8)
        velocity = momentum * velocity + residual @ x / 8
        gap = gap - run.rate * velocity
        rates.append(run.step(loss=loss_scale * np.mean(residual**2)))
    return np.sum((gap * SCALES) ** 2), rates


def staircase(t):
    """As a DQN's: it falls while the target network stands, and is higher after each change."""
    return (1 + t // 200) * (1 + 3 / (1 + t % 200 / 20))


def test_from_a_hundredth_of_the_best_rate_it_ends_near_the_best_linear_decay():
    best = min(regress(rate, "linear")[0] for rate in (0.1, 0.2, 0.4, 0.8))
    assert regress(0.004, "linear")[0] > 100 * best
    assert regress(0.004)[0] < 2 * best


@pytest.mark.parametrize(("rate", "momentum"), [(0.7, 0.0), (0.1, 0.9)])
@pytest.mark.parametrize("seed", range(3))
def test_near_the_edge_of_stability_it_ends_no_worse_than_holding(rate, momentum, seed):
    held, _ = regress(rate, "constant", momentum=momentum, seed=seed)
    assert regress(rate, momentum=momentum, seed=seed)[0] < held < 1


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_scale_of_the_loss_changes_nothing(scale):
    assert regress(0.004, loss_scale=scale)[1] == regress(0.004)[1]


def test_a_loss_that_rises_for_reasons_of_its_own_gets_the_start_rate_back():
    run = lrpilot.start(rate=1e-3, horizon=STEPS)
    rates = [run.step(loss=staircase(t)) for t in range(1500)]
    assert max(rates) < 5e-3
    assert set(rates[700:]) == {1e-3}
    assert run.reason == "loss does not track progress: holding"


def test_a_spike_after_a_raise_brakes_hard_and_briefly():
    run = lrpilot.start(rate=1e-3, horizon=STEPS)
    raised = [run.step(loss=1 / t) for t in range(1, 400)][-1]
    assert run.step(loss=0.1) < raised / 30
    assert raised / 2 < [run.step(loss=1 / t) for t in range(401, 430)][-1] < raised


@pytest.mark.parametrize(("every", "raised"), [(1, True), (10, False)])
def test_it_raises_only_with_enough_losses_to_catch_a_divergence(every, raised):
    run = lrpilot.start(rate=1e-3, horizon=STEPS)
    rates = [run.step(loss=None if t % every else 1 / t) for t in range(1, STEPS)]
    assert max(rates) > 1e-2 if raised else max(rates) == 1e-3


def test_a_loss_that_jumps_with_each_rollout_is_not_followed_down():
    """As PPO's, minibatch by minibatch: the critic improves while the policy may be wrecked."""
    noise = np.random.default_rng(0).normal(1, 0.02, 8000)
    run = lrpilot.start(rate=3e-4, horizon=8000)
    losses = [0.999**t * (1.3 - t % 320 / 1000) * noise[t] for t in range(8000)]
    assert max(run.step(loss=loss) for loss in losses) == 3e-4
