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


def falling(t):
    return np.exp(-t / 300)


def raised_run():
    run = lrpilot.start(rate=1e-4, horizon=STEPS)
    for t in range(1, 340):
        run.step(loss=falling(t))
    assert run.rate > 5e-4
    return run, run.rate


def test_one_hard_batch_brakes_for_a_moment_and_costs_nothing():
    run, raised = raised_run()
    assert run.step(loss=2.0) < raised / 25
    assert [run.step(loss=falling(t)) for t in range(341, 345)][-1] > raised


def test_a_second_spike_brakes_for_longer_and_trims_the_rate():
    run, raised = raised_run()
    run.step(loss=2.0)
    run.step(loss=2.0)
    rates = [run.step(loss=falling(t)) for t in range(342, 385)]
    assert rates[10] < raised / 10
    calm, _ = raised_run()
    untrimmed = [calm.step(loss=falling(t)) for t in range(340, 385)][-1]
    assert raised / 2 < rates[-1] < untrimmed / 1.2


def test_the_brake_is_never_let_go_at_once_as_momentum_would_overshoot():
    run, _ = raised_run()
    rates = [run.step(loss=loss) for loss in [2.0, 2.0, -1.0] + [1.0] * 60]
    assert max(np.divide(rates[2:], rates[1:-1])) <= 1.1 + 1e-9
    assert rates[-1] == 1e-4


@pytest.mark.parametrize(("steps", "most"), [(2, 1.6), (20, 16)])
def test_a_loss_that_halves_quickly_shows_that_the_rate_is_already_high(steps, most):
    run = lrpilot.start(rate=0.01, horizon=STEPS)
    rates = [run.step(loss=1 / (1 + t / steps)) for t in range(STEPS)]
    assert most / 4 < max(rates) / 0.01 <= most


def test_an_unlucky_first_batch_does_not_pass_for_a_quick_halving():
    noise = np.random.default_rng(0).lognormal(0, 0.5, STEPS)
    noise[0] = 3.0
    run = lrpilot.start(rate=0.01, horizon=STEPS)
    assert max(run.step(loss=falling(t) * noise[t]) for t in range(STEPS)) > 0.3


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("on_policy", [False, True])
def test_a_loss_that_goes_up_whenever_the_rate_dips_is_not_followed_down(seed, on_policy):
    """As PPO's, once a rollout: the critic fits each fresh batch better at a higher rate."""
    noise = np.random.default_rng(seed).lognormal(0, 0.3, STEPS)
    run, rates = lrpilot.start(rate=3e-4, horizon=STEPS), []
    for t in range(1500):
        unfitted = (3e-4 / run.rate) ** 0.1 if on_policy else 1.0
        rates.append(run.step(loss=falling(t) * unfitted * noise[t]))
    if on_policy:
        assert max(rates) < 3e-3
        assert rates[-1] <= 3e-4
    else:
        assert max(rates) > 1e-2


@pytest.mark.parametrize(("every", "raised"), [(1, True), (10, False)])
def test_it_raises_only_with_enough_losses_to_catch_a_divergence(every, raised):
    run = lrpilot.start(rate=1e-3, horizon=STEPS)
    rates = [run.step(loss=None if t % every else falling(t)) for t in range(1, STEPS)]
    assert max(rates) > 1e-2 if raised else max(rates) == 1e-3


def test_a_loss_that_jumps_with_each_rollout_is_not_followed_down():
    """As PPO's, minibatch by minibatch: the critic improves while the policy may be wrecked."""
    noise = np.random.default_rng(0).normal(1, 0.02, 8000)
    run = lrpilot.start(rate=3e-4, horizon=8000)
    losses = [0.999**t * (1.3 - t % 320 / 1000) * noise[t] for t in range(8000)]
    assert max(run.step(loss=loss) for loss in losses) == 3e-4
