"""What `auto` promises whichever signals it gets."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrpilot
from lrpilot.v1.service_pb2 import PHASE_DIVERGING, PHASE_LEARNING, PHASE_SETTLED

START = 0.01
NOISE = np.random.default_rng(0).normal(size=(3000, 30))
WALK = NOISE.cumsum(axis=0)
# None of these says that another rate would be better.
UNINFORMATIVE = {
    "nothing": lambda t: {},
    "returns": lambda t: {"episode_return": t + NOISE[t, 0]},
    "no episode ended": lambda t: {"episode_return": math.nan},
    "gradients": lambda t: {"gradient": NOISE[t]},
    "a growing norm": lambda t: {"distance": 5 + t / 100},
    "a network's parameters, drifting": lambda t: {"params": NOISE[0] + 1e-4 * (t + WALK[t])},
    "frozen parameters": lambda t: {"params": NOISE[0]},
    "a flat loss": lambda t: {"loss": 1 + 0.1 * NOISE[t, 0]},
    "a constant loss": lambda t: {"loss": 0.0},
    "a rising loss": lambda t: {"loss": t + abs(NOISE[t, 0])},
    "an actor's loss": lambda t: {"loss": -t},
    "a falling loss beside returns": lambda t: {"loss": 1 / t, "episode_return": math.nan},
}
STEERING = {
    "kl": lambda t: {"kl": 1e-4},
    "a falling loss": lambda t: {"loss": 1 / t},
    "parameters leaving zero": lambda t: {"params": np.full(3, t - 1.0)},
    "parameters that settle": lambda t: {"params": NOISE[t] * (t > 1)},
}
SIGNALS = UNINFORMATIVE | STEERING


def opening_steps(signal):
    """By chance, this walk's first moves speed up, as they would under momentum."""
    return 24 if signal == "a network's parameters, drifting" else 3


def drive(run, signal, steps):
    return np.array([run.step(**SIGNALS[signal](t)) for t in steps])


@pytest.mark.parametrize("signal", UNINFORMATIVE)
def test_without_evidence_it_holds_the_start_rate_then_cools_down(signal):
    rates = drive(lrpilot.start(rate=START, horizon=1000), signal, range(1, 1000))
    assert rates.max() == START
    assert set(rates[opening_steps(signal) : 899]) == {START}
    assert rates[949] == pytest.approx(START / 2)


@pytest.mark.parametrize("signal", UNINFORMATIVE)
def test_without_evidence_or_a_horizon_it_holds_for_ever(signal):
    rates = drive(lrpilot.start(rate=START), signal, range(1, 2000))
    assert set(rates[opening_steps(signal) :]) == {START}


@pytest.mark.parametrize("signal", [*UNINFORMATIVE, "a falling loss", "parameters leaving zero"])
def test_a_short_run_is_at_its_start_rate_after_one_step(signal):
    assert set(drive(lrpilot.start(rate=START, horizon=20), signal, range(1, 16))) == {START}


@pytest.mark.parametrize("signal", SIGNALS)
def test_past_the_horizon_the_rate_is_small_and_a_longer_one_lifts_it(signal):
    run = lrpilot.start(rate=START, horizon=600)
    overtime = drive(run, signal, range(1, 700))[599:]
    assert 0 < overtime.min() <= overtime.max() <= START / 1000
    assert run.reason == "horizon reached"
    run.horizon = 2500
    assert run.step(**SIGNALS[signal](700)) > 500 * overtime[-1]


@pytest.mark.parametrize("signal", ["nothing", "a flat loss", "frozen parameters"])
def test_training_in_legs_does_not_compound_the_cooldown(signal):
    run = lrpilot.start(rate=START, horizon=300)
    drive(run, signal, range(1, 301))
    for begun in range(300, 2900, 20):
        run.horizon = begun + 20
        leg = drive(run, signal, range(begun + 1, begun + 21))
        assert leg / START == pytest.approx([1] * 18 + [0.5, 0.001])


def test_a_horizon_that_stays_just_ahead_does_not_starve_the_run():
    run, rates = lrpilot.start(rate=START), []
    for t in range(5000):
        run.horizon = t + 50
        rates.append(run.step())
    assert min(rates) > 0.9 * START


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("at", [1, 300])
def test_a_loss_that_is_not_finite_lowers_the_rate(signal, bad, at):
    run = lrpilot.start(rate=START, horizon=1000)
    drive(run, signal, range(1, at))
    before = run.rate
    assert run.step(**{**SIGNALS[signal](at), "loss": bad}) == before / 2
    assert (run.reason, run.decision.phase) == ("signal is not finite", PHASE_DIVERGING)


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("field", ["loss", "distance"])
@pytest.mark.parametrize("count", [1, 30])
def test_a_signal_that_was_not_finite_is_forgotten(signal, field, count):
    clean, hit = (lrpilot.start(rate=START, horizon=2900) for _ in range(2))
    expected = drive(clean, signal, range(1, 2000))[-1]
    drive(hit, signal, range(1, 1800))
    for _ in range(count):
        hit.step(**{field: math.nan})
    assert drive(hit, signal, range(1800 + count, 2000))[-1] == pytest.approx(expected)


@pytest.mark.parametrize("signal", SIGNALS)
def test_bounds_hold(signal):
    run = lrpilot.start(rate=START, horizon=600, min_rate=0.004, max_rate=0.02)
    rates = [run.rate, *drive(run, signal, range(1, 700))]
    assert 0.004 <= min(rates) <= max(rates) <= 0.02


@pytest.mark.parametrize("signal", STEERING)
def test_a_rate_that_is_not_applied_is_not_raised_without_end(signal):
    run = lrpilot.start(rate=1e-3, horizon=2900)
    rates = [run.step(**SIGNALS[signal](t), applied_rate=1e-3) for t in range(1, 2000)]
    assert max(rates) <= 0.016


@pytest.mark.parametrize(("momentum", "steps"), [(0.0, 4), (0.9, 25)])
def test_the_opening_ends_gently_only_if_momentum_has_built_up_in_it(momentum, steps):
    run, theta, velocity, moves = lrpilot.start(rate=START), NOISE[0], 0.0, []
    while run.rate < START:
        velocity = momentum * velocity + 0.1
        moves.append(run.rate * velocity)
        theta = theta + moves[-1]
        run.step(params=theta)
    assert len(moves) == steps
    if momentum:
        assert max(np.divide(moves[4:], moves[3:-1])) < 1.4


def test_a_leap_of_the_parameters_cuts_the_rate_for_a_while():
    run = lrpilot.start(rate=START)
    drive(run, "a network's parameters, drifting", range(1, 100))
    assert run.step(params=NOISE[0] + 0.3) == START / 4
    assert run.decision.phase == PHASE_DIVERGING
    assert [run.step(params=NOISE[0] + 0.3) for _ in range(10)][-1] == START


def test_the_last_tenth_of_a_run_counts_as_settled_failing_other_evidence():
    run = lrpilot.start(rate=START, horizon=100, average=True)
    phases = []
    for t in range(1, 101):
        run.step(params=[float(t)])
        phases.append(run.decision.phase)
    assert phases == [PHASE_LEARNING] * 89 + [PHASE_SETTLED] * 11
    assert run.average == pytest.approx([95.0])


@settings(max_examples=60)
@given(
    st.sampled_from(list(STEERING)),
    st.floats(1e-300, 1e300),
    st.sampled_from([None, 500]),
    st.lists(st.tuples(st.floats(), st.none() | st.floats(0, 1e308)), min_size=1, max_size=6),
)
def test_no_scale_of_any_signal_breaks_it(signal, rate, horizon, spells):
    run = lrpilot.start(rate=rate, horizon=horizon)
    for index, (scale, applied) in enumerate(spells):
        for t in range(1 + 100 * index, 101 + 100 * index):
            with np.errstate(all="ignore"):
                report = {field: value * scale for field, value in SIGNALS[signal](t).items()}
            assert 0 < run.step(**report, applied_rate=applied) < math.inf
    assert lrpilot.start(rate=1.0, resume=run.state_dict()).rate == run.rate
