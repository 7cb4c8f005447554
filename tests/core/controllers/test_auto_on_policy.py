"""`auto` for a trainer that reports KL."""

import math

import numpy as np
import pytest

import lrpilot

RIGHT = 1.5e-3  # The rate whose KL is the default target, 0.02.


def start(rate, **arguments):
    return lrpilot.start(rate=rate, learner="on-policy", **arguments)


def kl_at(rate, power=2.0):
    return 0.02 * (rate / RIGHT) ** power


def follow(run, steps, power=2.0, **others):
    return [run.step(kl=kl_at(run.rate, power), **others) for _ in range(steps)]


@pytest.mark.parametrize("power", [0.6, 1, 2])
@pytest.mark.parametrize("first", [1e-6, 3e-5, 3e-4, 3e-3, 3e-2])
def test_it_brings_kl_to_its_target_within_twenty_updates(first, power, caplog):
    assert kl_at(follow(start(first), 20, power)[-1], power) == pytest.approx(0.02, rel=0.2)
    assert not caplog.records


def test_a_rate_whose_kl_is_on_target_is_left_alone():
    assert follow(start(RIGHT), 20) == pytest.approx([RIGHT] * 20)


@pytest.mark.parametrize("target", [0.0002, 0.005, 0.05])
def test_kl_target_replaces_its_own(target):
    run = start(3e-4, options={"kl_target": target})
    assert kl_at(follow(run, 40)[-1]) == pytest.approx(target, rel=0.01)
    assert run.decision.threshold == pytest.approx(target)


def test_a_noisy_kl_moves_the_rate_less_and_less(caplog):
    run, noise = start(3e-5, horizon=4000), np.random.default_rng(0).lognormal(0, 0.7, 2000)
    rates = np.array([run.step(kl=kl_at(run.rate, 1) * factor) for factor in noise])
    assert np.log(rates[1000:]).std() < np.log(rates[20:200]).std()
    assert rates[1000:].mean() == pytest.approx(RIGHT, rel=0.1)
    assert not caplog.records


def test_other_signals_change_nothing():
    alone, beside = (lrpilot.start(rate=3e-4, horizon=600) for _ in range(2))
    for t in range(1, 500):
        assert follow(beside, 1, loss=1 / t, params=[t - 1.0]) == follow(alone, 1)


def test_the_first_update_is_capped_as_nothing_is_known_of_it():
    assert start(0.03).rate == lrpilot.start(rate=0.03).step(kl=0.0) == 3e-3
    assert start(3e-4).rate == lrpilot.start(rate=3e-4).step(kl=0.0) == 3e-4


@pytest.mark.parametrize(
    ("horizon", "top"), [(125, 6e-3), (1000, 3e-3), (27_000, 1e-3), (None, 3e-3)]
)
@pytest.mark.parametrize("first", [3e-4, 1e-2])
def test_a_low_kl_raises_the_rate_no_higher_than_suits_the_runs_length(first, horizon, top):
    run = start(first, horizon=horizon)
    assert [run.step(kl=run.rate) for _ in range(60)][-1] == pytest.approx(top)
    assert run.reason == "KL is low, at the highest rate"


def test_a_high_start_that_hardly_moves_the_policy_is_kept_as_under_sgd():
    run = start(0.1)
    assert [run.step(kl=0.1 * run.rate**2) for _ in range(20)] == pytest.approx([0.1] * 20)


@pytest.mark.parametrize("first", [0.1, 0.3, 10.0])
def test_a_learner_whose_right_rate_is_far_above_adams_on_a_network_gets_it(first, caplog):
    """As a table of logits does, or SGD. Here the KL is on target at 0.1."""
    run = start(first, horizon=100)
    assert [run.step(kl=2 * run.rate**2) for _ in range(20)] == pytest.approx([0.1] * 20)
    assert not caplog.records


@pytest.mark.parametrize("spike", [1e6, math.inf, math.nan])
def test_it_recovers_from_one_spike(spike):
    run = start(3e-4)
    before = follow(run, 20)[-1]
    assert before / 3.01 < run.step(kl=spike) < before / 1.99
    assert follow(run, 15)[-1] == pytest.approx(before, rel=0.05)


def test_the_cooldown_is_not_steered_against():
    rates = follow(start(RIGHT, horizon=100), 99, power=1)
    assert [rates[49], rates[74], rates[97]] == pytest.approx([RIGHT, RIGHT / 2, RIGHT / 25])


def test_each_leg_of_a_run_that_is_lengthened_again_and_again_has_the_same_cooldown():
    run, legs = start(RIGHT), []
    for leg in range(1, 21):
        run.horizon = 10 * leg
        legs.append([rate / RIGHT for rate in follow(run, 10, power=1)])
    assert legs[0] == pytest.approx([1] * 5 + [0.8, 0.6, 0.4, 0.2, 0.001])
    assert legs[-1] == pytest.approx(legs[0])


def test_a_horizon_that_is_lengthened_early_is_one_leg():
    early, whole = (start(RIGHT, horizon=horizon) for horizon in (50, 100))
    assert follow(early, 20) == follow(whole, 20)
    early.horizon = 100
    assert follow(early, 80) == follow(whole, 80)


def test_a_trainer_that_asks_before_each_update_gets_a_real_rate_for_its_last():
    run = start(RIGHT, horizon=4)
    rates = [run.step(kl=0.0), *follow(run, 4, power=1)]
    assert rates == pytest.approx([RIGHT * share for share in (1, 1, 0.8, 0.4, 0.001)])


def test_a_rate_that_the_trainer_scales_down_is_still_raised():
    run = start(1e-5)
    for _ in range(30):
        run.step(kl=kl_at(run.rate / 2, 1), applied_rate=run.rate / 2)
    assert run.rate == pytest.approx(RIGHT, rel=0.05)


def test_advice_that_is_not_taken_settles_on_the_right_rate(caplog):
    run = start(3e-4)
    rates = [run.step(kl=kl_at(3e-4, 1), applied_rate=3e-4) for _ in range(50)]
    assert rates[20:] == pytest.approx([RIGHT] * 30, rel=0.01)
    assert not caplog.records


def test_a_bound_does_not_wind_it_up():
    run = start(1e-4, max_rate=2e-4)
    assert follow(run, 99)[-1] == 2e-4
    assert run.step(kl=0.02 * 2**10) == pytest.approx(1e-4)


def test_a_kl_too_small_to_measure_raises_the_rate():
    run = lrpilot.start(rate=3e-5, horizon=100)
    assert [run.step(kl=2e-7) for _ in range(50)][-1] > 2e-4


@pytest.mark.parametrize("kl", [0.0, 1e-14, -6e-8, 1.2e-7])
def test_a_kl_that_is_rounding_at_any_rate_leaves_a_usual_rate_and_warns_once(kl, caplog):
    run = start(3e-4)
    assert [run.step(kl=kl) for _ in range(50)][20:] == [3e-4] * 30
    assert len(caplog.records) == 1


UNANSWERING = {
    "stuck high": lambda travelled, t: 0.5,
    "stuck low": lambda travelled, t: 1e-4,
    "growing with time": lambda travelled, t: 0.002 * t,
    "to a reference model": lambda travelled, t: 1e-5 * travelled**2,
}


@pytest.mark.parametrize("first", [1e-6, 3e-4])
@pytest.mark.parametrize("kind", UNANSWERING)
def test_a_kl_that_does_not_answer_keeps_the_start_rate_and_warns_once(kind, first, caplog):
    run, rates = start(first), [first]
    for t, noise in enumerate(np.random.default_rng(0).lognormal(0, 0.2, 100), 1):
        rates.append(run.step(kl=UNANSWERING[kind](sum(rates) / first, t) * noise))
    assert first / 10 < min(rates) <= max(rates) < 3.01 * first
    assert rates[40:] == [first] * 61
    (warning,) = caplog.records
    assert "reference model" in warning.message


def test_an_early_stop_counts_as_too_high_whatever_its_kl():
    run, stops = start(3e-4), []
    for _ in range(200):
        stops.append(run.rate > 2e-4)
        before, after = run.rate, run.step(kl=kl_at(run.rate), stopped_early=stops[-1])
        assert (after < before) == stops[-1]
    assert 1e-4 < run.rate < 2.3e-4
    assert np.mean(stops) < 0.2


@pytest.mark.parametrize("horizon", [200, 9765])
def test_reason_diagnostic_and_threshold_agree(horizon):
    run = start(3e-4, horizon=horizon)
    follow(run, 20)
    for kl in np.random.default_rng(0).lognormal(math.log(0.02), 1, 60):
        run.step(kl=kl)
        assert (run.decision.diagnostic, run.decision.threshold) == (kl, pytest.approx(0.02))
        assert run.reason.startswith("KL is high" if kl > 0.02 else "KL is low")
