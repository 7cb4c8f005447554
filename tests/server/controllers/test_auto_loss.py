"""`auto` for a trainer that reports its loss."""

import numpy as np
import pytest

import lrpilot
from lrpilot.server.controllers.auto.loss.dip import Verdicts
from lrpilot.server.controllers.auto.loss.notches import Notches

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
    assert regress(0.004, loss_scale=scale)[1] == pytest.approx(regress(0.004)[1], rel=1e-9)


def test_a_loss_that_rises_for_reasons_of_its_own_gets_the_start_rate_back():
    run = lrpilot.start(rate=1e-3, horizon=STEPS)
    rates = [run.step(loss=staircase(t)) for t in range(1500)]
    assert max(rates) < 5e-3
    assert set(rates[700:]) == {1e-3}
    assert run.reason == "loss does not track progress: holding"


def falling(t):
    return np.exp(-t / 300)


RAISED, HARD = 460, 1.5  # A step in the middle of a raise, and a loss that is a spike there.


def raised_run():
    run = lrpilot.start(rate=0.01, horizon=STEPS)
    for t in range(1, RAISED):
        run.step(loss=falling(t))
    assert run.rate > 0.05
    assert run.reason == "loss is falling: raising"
    return run, run.rate


def go_on(run, steps):
    return [run.step(loss=falling(run.decision.step + 1)) for _ in range(steps)]


def test_one_hard_batch_brakes_for_a_moment_and_costs_nothing():
    run, raised = raised_run()
    assert run.step(loss=HARD) < raised / 25
    assert go_on(run, 4)[-1] > raised


def test_a_second_spike_brakes_for_longer_and_trims_the_rate():
    run, raised = raised_run()
    run.step(loss=HARD)
    run.step(loss=HARD)
    rates = go_on(run, 38)
    assert rates[10] < raised / 10
    assert run.reason == "testing whether the rate is high enough"  # At a third of the rate.
    assert 3 * rates[-1] == pytest.approx(raised / 1.2, rel=0.05)


def test_a_loss_far_worse_than_the_first_is_no_hard_batch():
    run, raised = raised_run()
    run.step(loss=4.0)
    rates = go_on(run, 60)
    assert rates[10] < raised / 20
    assert max(rates) < raised / 2


def test_the_brake_is_never_let_go_at_once_as_momentum_would_overshoot():
    run, _ = raised_run()
    rates = [run.step(loss=loss) for loss in [HARD, HARD, -1.0] + [1.0] * 60]
    assert max(np.divide(rates[2:], rates[1:-1])) <= 1.1 + 1e-9
    assert rates[-1] == 0.01


def boosts(loss_at, steps=STEPS // 2, noise=0.05, seed=0):
    """Over the start rate, for a loss that depends on the step and on the boost."""
    run, shakes = lrpilot.start(rate=0.01, horizon=STEPS), np.random.default_rng(seed)
    return [
        run.step(loss=loss_at(t, run.rate / 0.01) * shakes.lognormal(0, noise)) / 0.01
        for t in range(1, steps)
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("excess", [0.3, 0.03, 0.005])
def test_the_raising_ends_once_the_rates_noise_is_a_fair_share_of_the_loss(excess, seed):
    found = boosts(lambda t, boost: falling(t) * (1 + excess * boost), seed=seed)
    assert 0.05 < excess * found[-1] < 0.5


def test_a_fall_that_levels_off_does_not_pass_for_the_rates_noise():
    found = boosts(lambda t, _: falling(t) * (1 + 30 / (1 + (t / 70) ** 8)))
    assert max(found) > 100


def test_a_raise_that_earns_no_new_low_is_taken_back():
    found = boosts(lambda t, _: falling(min(t, 300)), noise=0)
    assert 1 < found[-1] < max(found) / 1.3


def test_slight_drops_in_the_dips_add_up():
    verdicts = Verdicts()
    assert [verdicts.add(drop) for drop in (1.0, -2.0, 1.0, 1.0, 1.0)] == [False] * 4 + [True]


def test_one_noisy_dip_is_not_confirmed_by_a_chance_drop():
    verdicts = Verdicts()
    assert [verdicts.add(drop) for drop in (9.0, 1.0)] == [True, False]


def striding(stride, start=0.01, every=1, scale=1.0):
    """The rates of a run whose steps move its parameters by `stride` of their size, at `start`."""
    run, angle, rates = lrpilot.start(rate=start, horizon=STEPS), 0.0, []
    for t in range(1, STEPS):
        angle += stride * run.rate / start / 0.1
        circling = [1, -1, 0.1414 * np.cos(angle), 0.1414 * np.sin(angle)]
        params = None if (t - 1) % every else scale * np.array(circling)
        rates.append(run.step(loss=falling(t), params=params))
    return np.array(rates) / start


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("stride", [0.0003, 0.003])
def test_a_raise_stops_where_a_step_moves_the_parameters_too_far(stride, every, scale):
    assert max(striding(stride, every=every, scale=scale)) * stride == pytest.approx(0.015, rel=0.1)


def test_long_strides_keep_the_start_rate_and_get_the_long_cooldown():
    found = striding(0.03)
    assert set(found[30:1299]) == {1}
    assert found[1649] == pytest.approx(0.5)


def test_known_strides_need_no_probe():
    """Without them, half of the steps past 2.5e-3 would be all but skipped for a while."""
    found = striding(0.0003, start=1e-3)[30:1200]
    assert max(found) > 10
    assert min(found[1:] / found[:-1]) > 0.3


def test_a_raise_that_came_to_nothing_gets_no_long_cooldown():
    found = boosts(lambda t, _: falling(min(t, 50)), steps=STEPS, noise=0)
    assert min(found[:200]) < 0.5
    assert found[1700] >= 1


def test_a_loss_that_gets_noisy_before_it_has_fallen_far_is_not_followed_down():
    """As a critic's, once its policy begins to change."""
    shakes = np.random.default_rng(0).lognormal(0, 0.2, STEPS)
    assert max(boosts(lambda t, _: falling(t) * shakes[t] ** (t > 200), noise=0.02)) < 4
    assert max(boosts(lambda t, _: falling(t) * shakes[t], noise=0.02)) > 30


def test_a_steady_scatter_that_only_stands_out_as_the_loss_falls_is_no_sign_of_rl():
    shakes = np.random.default_rng(0).uniform(-0.07, 0.07, STEPS)
    assert max(boosts(lambda t, _: 0.1 + falling(t) + shakes[t], noise=0)) > 30


def test_a_dip_ends_if_the_losses_stop():
    run = lrpilot.start(rate=0.01, horizon=STEPS)
    while run.reason != "testing whether the rate is high enough":
        go_on(run, 1)
    assert [run.step() for _ in range(200)][-1] == 0.01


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


@pytest.mark.parametrize("lag", [1, 2, 3, 4, 5])
def test_a_loss_that_answers_only_to_earlier_steps_passes_the_probe(lag):
    run, rates = lrpilot.start(rate=2e-3, horizon=STEPS), [2e-3] * lag
    for t, noise in enumerate(np.random.default_rng(lag).lognormal(0, 0.1, 1000)):
        skipped = rates[-lag] < 2e-4
        rates.append(run.rate)
        run.step(loss=falling(t) * noise * (1.1 if skipped else 1.0))
    assert max(rates) > 2e-2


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


@pytest.mark.parametrize(("ends", "raised"), [(0.7, False), (1.3, True)])
def test_a_loss_that_drops_for_single_steps_is_not_followed_down(ends, raised):
    """As a critic's, while every episode runs into its time limit. Hard batches stick up."""
    found = boosts(lambda t, _: falling(t) * (1 if t % 4 else ends), noise=0.01)
    assert max(found) > 10 if raised else set(found) == {1}


@pytest.mark.parametrize("batch", [2, 32])
def test_the_skewed_loss_of_a_small_batch_is_not_taken_for_that(batch):
    streams = np.log(np.random.default_rng(0).chisquare(batch, (500, 100)))
    assert sum(any(map(Notches().add, levels)) for levels in streams) <= 5


def test_a_run_that_looks_like_rl_after_a_first_dip_gets_no_long_cooldown():
    found = boosts(lambda t, _: falling(t) * (1 + (t > 110)), steps=STEPS, noise=0.01)
    assert min(found[:120]) < 0.5
    assert found[1700] == 1
