"""`auto` for a trainer that reports KL."""

import math

import pytest

import lrpilot

RIGHT = 5e-4  # KL is within its band of 0.018 to 0.04 from this rate up to TOO_HIGH.
TOO_HIGH = RIGHT * (0.04 / 0.018) ** 0.5


def kl_at(rate):
    return 0.018 * (rate / RIGHT) ** 2


def follow(run, steps, **others):
    return [run.step(kl=kl_at(run.rate), **others) for _ in range(steps)]


@pytest.mark.parametrize("start", [3e-5, 3e-4, 3e-3, 3e-2])
def test_it_brings_kl_into_its_band_within_ten_updates(start):
    assert RIGHT <= follow(lrpilot.start(rate=start), 10)[-1] <= TOO_HIGH * 1.0001


def test_a_rate_whose_kl_is_in_the_band_is_left_alone():
    assert set(follow(lrpilot.start(rate=6e-4), 20)) == {6e-4}


def test_kl_that_clipping_keeps_just_under_the_band_does_not_slow_the_climb():
    run = lrpilot.start(rate=3e-5)
    assert [run.step(kl=0.016) for _ in range(10)][-1] > 1e-3


def test_kl_outranks_the_other_signals():
    alone, beside = (lrpilot.start(rate=3e-4, horizon=600) for _ in range(2))
    for t in range(1, 500):
        assert follow(beside, 1, loss=1 / t, params=[t - 1.0]) == follow(alone, 1)


def test_the_first_update_is_capped_as_nothing_is_known_of_it():
    assert lrpilot.start(rate=0.03).step(kl=0.0) == 3e-3
    assert lrpilot.start(rate=3e-4).step(kl=0.0) == 3e-4


@pytest.mark.parametrize("spike", [1e6, math.inf, math.nan])
def test_it_recovers_from_one_spike(spike):
    run = lrpilot.start(rate=RIGHT)
    before = follow(run, 5)[-1]
    assert before / 4.01 < run.step(kl=spike) < before / 1.99
    assert RIGHT <= follow(run, 8)[-1] <= TOO_HIGH * 1.0001


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_the_cooldown_is_neither_undone_nor_deepened_by_the_kl_that_it_causes(power):
    run = lrpilot.start(rate=RIGHT, horizon=100)
    rates = [run.step(kl=0.03 * (run.rate / RIGHT) ** power) for _ in range(99)]
    assert [rates[59], rates[79], rates[95]] == pytest.approx([RIGHT, RIGHT / 2, RIGHT / 10])


def test_each_leg_of_a_run_that_is_lengthened_again_and_again_has_the_same_cooldown():
    run, legs = lrpilot.start(rate=RIGHT), []
    for leg in range(1, 21):
        run.horizon = 10 * leg
        legs.append([run.step(kl=0.03 * (run.rate / RIGHT) ** 2) / RIGHT for _ in range(10)])
    assert legs[0] == pytest.approx([1] * 6 + [0.75, 0.5, 0.25, 0.001])
    assert legs[-1] == pytest.approx(legs[0])


def test_a_horizon_that_is_lengthened_early_is_one_leg():
    early, whole = (lrpilot.start(rate=RIGHT, horizon=horizon) for horizon in (50, 100))
    assert follow(early, 20) == follow(whole, 20)
    early.horizon = 100
    assert follow(early, 80) == follow(whole, 80)


def test_a_trainer_that_asks_before_each_update_gets_a_real_rate_for_its_last():
    run = lrpilot.start(rate=RIGHT, horizon=4)
    rates = [run.step(kl=0.0), *follow(run, 4)]
    assert rates == pytest.approx([RIGHT * share for share in (1, 1, 1, 0.5, 0.001)])


@pytest.mark.parametrize(("start", "top"), [(1e-6, 3e-4), (3e-4, 1e-2), (0.1, 0.1)])
def test_a_policy_that_has_stopped_changing_does_not_send_the_rate_up_for_ever(start, top):
    run = lrpilot.start(rate=start)
    assert max(run.step(kl=1e-6) for _ in range(100)) == pytest.approx(top)


@pytest.mark.parametrize(("kl", "top"), [(0.03, 4e-3 / 3), (0.01, 4e-3), (0.005, 1e-2)])
def test_a_higher_rate_must_be_earned_by_a_lower_kl(kl, top):
    run = lrpilot.start(rate=0.03)
    assert [run.step(kl=kl) for _ in range(50)][-1] == pytest.approx(top)


def test_a_rate_that_the_trainer_scales_down_is_still_raised():
    run = lrpilot.start(rate=1e-5)
    for _ in range(20):
        run.step(kl=kl_at(run.rate / 2), applied_rate=run.rate / 2)
    assert RIGHT <= run.rate <= TOO_HIGH * 1.0001


@pytest.mark.parametrize("start", [3e-4, 0.1])
@pytest.mark.parametrize("kl", [0.0, 1e-14, -6e-8, 1.2e-7])
def test_kl_that_is_only_rounding_leaves_the_start_rate(start, kl):
    run = lrpilot.start(rate=start)
    assert [run.step(kl=kl) for _ in range(50)][10:] == [start] * 40


def test_kl_that_no_rate_lowers_does_not_stop_the_learning():
    run = lrpilot.start(rate=3e-4)
    assert min(run.step(kl=0.5) for _ in range(100)) == pytest.approx(3e-5)


def test_thousands_of_small_updates_keep_their_start_rate():
    run = lrpilot.start(rate=2e-4, horizon=10_000)
    assert set(follow(run, 200)) == {2e-4}


def test_a_bound_does_not_wind_it_up():
    run = lrpilot.start(rate=1e-4, max_rate=2e-4)
    assert follow(run, 50)[-1] == 2e-4
    assert run.step(kl=0.16) == pytest.approx(1e-4)


def test_dashboards_get_the_kl_and_the_top_of_its_band():
    run = lrpilot.start(rate=RIGHT)
    follow(run, 3)
    run.step(kl=0.05)
    assert (run.decision.diagnostic, run.decision.threshold) == (0.05, 0.04)
    assert run.reason == "KL is high: lowering"
