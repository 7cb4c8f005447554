"""`auto` for DQN, SAC and their relatives."""

import math

import pytest

import lrpilot


def start(rate, **arguments):
    return lrpilot.start(rate=rate, learner="off-policy", **arguments)


def follow(run, steps, right):
    """For a learner whose Q-step is on target at the rate `right`."""
    return [run.step(q_step=0.15 * math.sqrt(run.rate / right)) for _ in range(steps)]


@pytest.mark.parametrize(
    ("asked", "first"), [(1e-5, 5e-4), (1e-4, 1e-4), (1e-3, 1e-3), (3e-2, 5e-4)]
)
def test_only_an_unusual_start_is_replaced_and_before_the_first_update(asked, first):
    assert start(asked).rate == first


@pytest.mark.parametrize("first", [1e-5, 1e-4, 3e-2])
def test_it_brings_the_q_step_to_its_target(first, caplog):
    run = start(first)
    assert follow(run, 50, right=7e-4)[-1] == pytest.approx(7e-4, rel=0.01)
    assert (run.decision.diagnostic, run.decision.threshold) == pytest.approx((0.15, 0.15), 0.01)
    assert not caplog.records


def test_no_q_step_makes_it_run_away():
    assert max(follow(start(3e-4), 500, right=1.0)) == 1e-3


@pytest.mark.parametrize("default", [1e-4, 3e-4])
def test_a_network_that_moves_fast_keeps_its_librarys_default(default):
    assert set(follow(start(default), 500, right=1e-6)) == {default}


def test_without_its_signal_it_holds_cools_and_warns_once(caplog):
    run = start(3e-4, horizon=100)
    rates = [run.step(loss=1 / t) for t in range(1, 100)]
    assert rates == pytest.approx([3e-4 * min(1, (100 - t) / 10) for t in range(1, 100)])
    (warning,) = caplog.records
    assert "q_step" in warning.message


def test_the_runs_bounds_outrank_the_usual_rates():
    run = start(1e-5, max_rate=2e-5)
    assert {run.rate, *follow(run, 20, right=1e-3)} == {2e-5}
    run = start(1e-2, min_rate=5e-3)
    assert {run.rate, *follow(run, 20, right=1e-4)} == {5e-3}
