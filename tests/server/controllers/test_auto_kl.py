"""`auto` for a trainer that reports KL."""

import math

import pytest

import lrpilot

RIGHT = 1e-3


def kl_at(rate):
    return 0.015 * (rate / RIGHT) ** 2


def follow(run, steps, **others):
    return [run.step(kl=kl_at(run.rate), **others) for _ in range(steps)]


@pytest.mark.parametrize("start", [3e-5, 3e-4, 3e-2])
def test_it_finds_the_rate_that_meets_the_target_within_ten_updates(start):
    assert follow(lrpilot.start(rate=start), 10)[-1] == pytest.approx(RIGHT)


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
    follow(run, 5)
    assert RIGHT / 4.01 < run.step(kl=spike) < RIGHT / 1.99
    assert follow(run, 6)[-1] == pytest.approx(RIGHT)


def test_the_cooldown_is_not_undone_by_the_low_kl_that_it_causes():
    run = lrpilot.start(rate=RIGHT, horizon=100)
    rates = [run.step(kl=0.015 * run.rate / RIGHT) for _ in range(99)]
    assert [rates[39], rates[69], rates[93]] == pytest.approx([RIGHT, RIGHT / 2, RIGHT / 10])


@pytest.mark.parametrize(("start", "top"), [(1e-6, 3e-4), (3e-4, 1e-2), (0.1, 0.1)])
def test_a_policy_that_has_stopped_changing_does_not_send_the_rate_up_for_ever(start, top):
    run = lrpilot.start(rate=start)
    assert max(run.step(kl=1e-7) for _ in range(100)) == pytest.approx(top)


@pytest.mark.parametrize(("kl", "top"), [(0.01, 5e-3), (0.005, 1e-2)])
def test_a_higher_rate_must_be_earned_by_a_lower_kl(kl, top):
    run = lrpilot.start(rate=0.03)
    assert max(run.step(kl=kl) for _ in range(50)) == top


def test_a_run_held_at_its_top_rate_cools_down_later():
    run = lrpilot.start(rate=1e-3, horizon=100)
    rates = [run.step(kl=1e-3) for _ in range(99)]
    assert [rates[20], rates[78], rates[89]] == pytest.approx([1e-2, 1e-2, 5e-3])


@pytest.mark.parametrize("start", [3e-4, 0.1])
@pytest.mark.parametrize("kl", [0.0, 1e-14])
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
    assert run.step(kl=0.06) == pytest.approx(1e-4)


def test_dashboards_get_the_kl_and_its_target():
    run = lrpilot.start(rate=RIGHT)
    follow(run, 3)
    run.step(kl=0.04)
    assert (run.decision.diagnostic, run.decision.threshold) == (0.04, 0.015)
    assert run.reason == "KL above target"
