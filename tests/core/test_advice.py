"""What an advised or pinned run says, for trainers whose right rate is known."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrpilot
from lrpilot.admin import Admin
from lrpilot.core.advice import summary
from lrpilot.v1.service_pb2 import Decision, RunSpec
from tests.support.wire import history

RIGHT = 5e-4  # At this rate, `kl_at` is `auto`'s target.
NOISE = np.exp(np.random.default_rng(0).normal(0, 0.7, 2000)).tolist()


def kl_at(rate, power=1.5):
    return 0.02 * (rate / RIGHT) ** power


def advised(rate, **more):
    return lrpilot.start(rate=rate, advise=True, **more)


def train(run, rates, power=1.5):
    """The advice after each step."""
    advice = []
    for rate, noise in zip(rates, NOISE, strict=False):
        run.step(kl=kl_at(rate, power) * noise, applied_rate=rate)
        advice.append(run.advice)
    return advice


def last_line(run, caplog):
    run.close()
    return caplog.messages[-1].removeprefix("lrpilot: ").removesuffix(".")


@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("held", [3e-5, RIGHT, 3e-2])
def test_a_held_rate_gets_steady_advice_near_the_right_one_up_to_the_horizon(held, power):
    advice = train(advised(held, learner="on-policy", horizon=1000), [held] * 1000, power)
    assert RIGHT / 5 < np.median(advice[900:]) < 5 * RIGHT
    assert max(advice[900:]) < 1.5 * min(advice[900:])


@pytest.mark.parametrize("held", [3e-5, 3e-2])
def test_the_kl_controller_does_not_wind_up_to_its_bounds(held):
    advice = train(advised(held, controller="kl", options={"target": 0.02}), [held] * 300)
    assert RIGHT / 4 < min(advice[50:]) <= max(advice[50:]) < 4 * RIGHT


def test_advice_rests_on_the_applied_rate_and_not_on_the_start_rate(caplog):
    run = advised(1e-3)
    for _ in range(400):
        run.step(kl=kl_at(RIGHT / 8), applied_rate=RIGHT / 8)
    assert (run.rate, run.advice) == (RIGHT / 8, pytest.approx(RIGHT, rel=0.01))
    assert last_line(run, caplog) == "KL suggests about 8× your rate"


def test_a_decay_to_zero_is_compared_by_its_peak(caplog):
    run = advised(RIGHT / 4, horizon=400)
    for step in range(1, 401):
        rate = RIGHT / 4 * math.cos(step / 400 * math.pi / 2) ** 2
        run.step(kl=kl_at(rate) + 1e-8, applied_rate=rate)  # Rounding is all that is left.
    assert last_line(run, caplog) == "KL suggests about 4× your rate of 0.000125 as the peak"


def test_a_rate_that_is_lowered_for_good_is_no_decay():
    advice = train(advised(1e-4), [1e-4] + [1e-5] * 500)
    assert advice[-1] == pytest.approx(RIGHT, rel=0.3)


def test_a_trainer_that_follows_its_advice_stays_at_the_right_rate():
    run = advised(3e-2)
    for noise in NOISE[:500]:
        rate = run.advice or run.rate
        run.step(kl=kl_at(rate) * noise, applied_rate=rate)
    assert run.advice == pytest.approx(RIGHT, rel=0.3)


def test_updates_that_always_stop_early_lower_the_advice_only_so_far():
    run = advised(1e-3, learner="on-policy")
    for _ in range(300):
        run.step(kl=0.012, stopped_early=True)
    assert 1e-4 < run.advice < 5e-4


def test_a_q_step_that_is_low_raises_the_advice_to_where_it_would_be_on_target():
    run = advised(1e-4, learner="off-policy")
    for _ in range(300):
        run.step(q_step=0.15 / 6)
    assert run.advice == pytest.approx(6e-4, rel=0.01)


@pytest.mark.parametrize(
    ("rate", "line"),
    [
        (1e-5, "the gradient suggests about 10× your rate, or more"),
        (0.5, "the gradient suggests no higher rate, and cannot tell if yours is too high"),
    ],
)
def test_gradients_ask_for_more_only_of_a_rate_that_is_too_low(rate, line, caplog):
    run, x = advised(rate, learner="supervised"), np.zeros(20)
    for noise in np.random.default_rng(0).normal(size=(400, 20)):
        gradient = x - 1 + noise
        x = x - run.step(params=x, gradient=gradient) * gradient
    assert last_line(run, caplog) == line


@pytest.mark.parametrize(
    "rule", [{"learner": "linear"}, {"controller": "slope", "options": {"sigma": 3, "window": 20}}]
)
@pytest.mark.parametrize(("rate", "least", "most"), [(1e-5, 1, 4), (0.5, 0.25, 0.5)])
def test_motion_shows_which_way_to_go_and_does_not_wind_up(rule, rate, least, most):
    run, theta = advised(rate, **rule), np.zeros(20)
    for target in 1000 + np.random.default_rng(0).normal(size=(1000, 20)):
        theta = theta + run.rate * (target - theta)
        run.step(params=theta)
    assert least <= run.advice / rate <= most


@pytest.mark.parametrize(
    ("rule", "signals", "cause"),
    [
        ({}, {"loss": 1.0}, "the learner is not declared"),
        ({"learner": "on-policy"}, {"loss": 1.0}, "no usable kl has been reported"),
        ({"learner": "on-policy"}, {"kl": math.nan}, "no usable kl has been reported"),
        ({"controller": "kl"}, {"kl": 0.0}, "no usable kl has been reported"),
        ({"learner": "off-policy"}, {"kl": 0.1}, "no usable q_step has been reported"),
        ({"learner": "supervised"}, {}, "no usable params and gradient have been reported"),
        ({"learner": "linear"}, {}, "too few params have been reported"),
    ],
)
def test_a_rule_that_cannot_tell_says_so(rule, signals, cause, caplog):
    run = advised(1e-3, horizon=20, **rule)
    for _ in range(20):
        run.step(**signals)
        assert run.advice is None
    assert last_line(run, caplog) == f"cannot tell the right rate: {cause}"


def test_bounds_hold_the_advice_and_not_the_trainer():
    run = advised(3e-2, max_rate=RIGHT / 2)
    assert train(run, [3e-2] * 100)[-1] == RIGHT / 2
    assert run.rate == lrpilot.start(rate=1, resume=run.state_dict()).rate == 3e-2


def test_a_pinned_run_shows_advice_until_it_is_unpinned(address):
    run = lrpilot.start(rate=1e-4, address=address, on_outage="wait")

    def steps(run, count):
        for _ in range(count):
            run.step(kl=kl_at(run.rate))
        return run.advice

    with run, Admin(address) as admin:
        assert steps(run, 2) is None
        admin.pin(run.id, RIGHT / 20)
        assert steps(run, 300) == pytest.approx(RIGHT, rel=0.02)
        info = admin.find(run.id)
        assert summary(info.spec, info.latest.decision) == "KL suggests about 20× your rate"
        resumed = lrpilot.start(rate=1, resume=run.state_dict())
        assert steps(resumed, 3) == steps(run, 3)
        admin.pin(run.id, None)
        assert steps(run, 1) is None
    assert history(address, run.id)[100].decision.advice > RIGHT / 2


@pytest.mark.parametrize(
    ("times", "said"), [(7.9, "8"), (1.04, "1"), (2.46, "2.5"), (107, "110"), (0.033, "0.03")]
)
def test_the_line_is_no_finer_than_the_advice(times, said):
    decision = Decision(rate=0.5, advice=0.5 * times, advice_basis="KL")
    assert summary(RunSpec(advise=True), decision) == f"KL suggests about {said}× your rate"
    assert summary(RunSpec(), decision) == ""


numbers = st.fixed_dictionaries(
    {"params": st.tuples(st.floats()), "gradient": st.tuples(st.floats())},
    optional=dict.fromkeys(("kl", "q_step", "stopped_early"), st.floats())
    | {"applied_rate": st.floats(0, 1e308)},
)


@settings(max_examples=60)
@given(
    st.sampled_from(["unknown", "linear", "supervised", "on-policy", "off-policy"]),
    st.floats(1e-300, 1e300),
    st.lists(st.tuples(numbers, st.integers(1, 12)), max_size=8),
)
def test_no_numbers_break_it(learner, rate, script):
    with advised(rate, learner=learner, horizon=30) as run:
        for report, times in script:
            rate = report.get("applied_rate") or rate
            for _ in range(times):
                assert run.step(**report) == rate
                assert run.advice is None or 0 < run.advice < math.inf
        assert lrpilot.start(rate=1.0, resume=run.state_dict()).advice == run.advice
