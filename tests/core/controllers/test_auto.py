"""What `auto` promises whatever the learner, and how it settles an undeclared run."""

import ast
import inspect
import math
import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrpilot
from lrpilot.admin import Admin
from lrpilot.core.controllers.auto.controller import Auto
from lrpilot.v1.service_pb2 import PHASE_DIVERGING, PHASE_LEARNING, PHASE_SETTLED

START = 5e-4
NOISE = np.random.default_rng(0).normal(size=(3000, 30))
DOWNHILL = np.ones(30)
# None of these says what is being trained.
UNDECLARED = {
    "nothing": lambda t: {},
    "returns": lambda t: {"episode_return": t + NOISE[t, 0]},
    "a falling loss": lambda t: {"loss": 1 / t},
    "a loss that is often NaN": lambda t: {"loss": 1.0 if t % 4 else math.nan},
    "a growing norm": lambda t: {"distance": 5 + t / 100},
    "a network, drifting": lambda t: {"params": NOISE[0] + 1e-5 * t},
    "a network and its gradient": lambda t: {"params": NOISE[0] - 1e-3 * t, "gradient": DOWNHILL},
    "zeros with a loss": lambda t: {"params": DOWNHILL * (t - 1), "loss": 1 / t},
    "zeros with a gradient": lambda t: {"params": DOWNHILL * (1 - t), "gradient": DOWNHILL},
    "a KL that comes late": lambda t: {"kl": 1e-4 if t > 10 else None},
}
# By learner: reports that ask for a higher rate, given the rate in use and the sum of all so far.
RAISING = {
    "linear": lambda way, rate: {"params": DOWNHILL * way},
    "supervised": lambda way, rate: {"params": -DOWNHILL * way, "gradient": DOWNHILL},
    "on-policy": lambda way, rate: {"kl": rate / 10},
    "off-policy": lambda way, rate: {"q_step": rate},
}
WAYS = weakref.WeakKeyDictionary()
every_learner = pytest.mark.parametrize("learner", RAISING)


def drive(run, signal, steps):
    return np.array([run.step(**UNDECLARED[signal](t)) for t in steps])


def report_of(run, learner):
    WAYS[run] = WAYS.get(run, 0) + run.rate
    return RAISING[learner](WAYS[run], run.rate)


def steer(run, learner, steps, **others):
    return np.array([run.step(**report_of(run, learner) | others) for _ in steps])


@pytest.mark.parametrize("signal", UNDECLARED)
def test_an_undeclared_run_keeps_its_start_rate_cools_down_and_is_told_once(signal, caplog):
    rates = drive(lrpilot.start(rate=START, horizon=1000), signal, range(1, 1000))
    assert rates.max() == START
    assert set(rates[3:899]) == {START}
    assert rates[949] == pytest.approx(START / 2)
    assert ["learner=" in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize("signal", UNDECLARED)
def test_with_no_horizon_it_keeps_it_for_ever(signal):
    assert set(drive(lrpilot.start(rate=START), signal, range(1, 1000))[3:]) == {START}


def test_a_loss_ends_the_opening_at_once():
    assert set(drive(lrpilot.start(rate=START), "zeros with a loss", range(1, 20))) == {START}


@pytest.mark.parametrize(
    ("arguments", "opens"),
    [
        ({}, True),
        ({"learner": "linear", "params": NOISE[0]}, True),
        ({"params": np.ones(5)}, True),
        ({"params": NOISE[0]}, False),
        ({"params": NOISE[0], "learner": "unknown"}, False),
        ({"options": {"learner": "network"}}, False),
        *(({"learner": name}, False) for name in ("supervised", "on-policy", "off-policy")),
    ],
)
def test_only_a_run_that_may_be_linear_opens_at_a_reduced_rate(arguments, opens):
    assert lrpilot.start(rate=START, **arguments).rate == (START / 256 if opens else START)


@pytest.mark.parametrize("learner", ["linear", "on-policy"])
def test_an_undeclared_run_that_shows_its_kind_is_steered_in_silence(learner, caplog):
    assert steer(lrpilot.start(rate=START), learner, range(200)).max() > 2 * START
    assert not caplog.records


@every_learner
def test_reporting_more_never_changes_a_declared_run(learner, anywhere, caplog):
    others = {"loss": math.nan, "episode_return": 3.0, "kl": 5.0, "q_step": 9.0}
    others = {name: others[name] for name in others.keys() - RAISING[learner](1, 1).keys()}
    alone, beside = (lrpilot.start(rate=START, learner=learner, address=anywhere) for _ in "ab")
    rates = steer(alone, learner, range(200))
    assert rates.max() > START
    assert steer(beside, learner, range(200), **others).tolist() == rates.tolist()
    assert not caplog.records


@pytest.mark.parametrize(
    ("learner", "wanted"), [("linear", "params"), ("supervised", "gradient"), ("on-policy", "kl")]
)
def test_a_declared_run_that_lacks_its_signal_holds_and_is_told_once(
    learner, wanted, anywhere, caplog
):
    with lrpilot.start(rate=START, learner=learner, horizon=1000, address=anywhere) as run:
        assert set(drive(run, "a falling loss", range(1, 400))[1:]) == {START}
    assert [wanted in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize(
    "arguments", [{"learner": "Linear"}, {"learner": "linear", "options": {"learner": "network"}}]
)
def test_a_misspelt_or_contradicted_learner_is_refused(arguments):
    with pytest.raises(lrpilot.InvalidInputError, match="learner"):
        lrpilot.start(rate=START, **arguments)


def test_other_controllers_take_a_learner_too():
    assert lrpilot.start(rate=START, controller="constant", learner="supervised").step() == START


def test_a_warm_up_rises_evenly_and_nothing_is_raised_in_it():
    run = lrpilot.start(rate=START, learner="supervised", options={"warmup": 50})
    rates = [run.rate, *steer(run, "supervised", range(1, 50))]
    assert rates == pytest.approx(np.linspace(START / 50, START, 50))


@every_learner
def test_just_past_the_horizon_the_rate_is_small_and_a_longer_one_lifts_it(learner):
    run = lrpilot.start(rate=START, learner=learner, horizon=300)
    overtime = steer(run, learner, range(1, 315))[299:]
    assert 0 < overtime.min() <= overtime.max() <= START / 1000
    assert run.reason == "horizon reached"
    run.horizon = 2500
    assert steer(run, learner, [315]) > 500 * overtime[-1]


def test_training_in_legs_does_not_compound_the_cooldown():
    run = lrpilot.start(rate=START, horizon=300)
    drive(run, "nothing", range(1, 301))
    for begun in range(300, 2900, 20):
        run.horizon = begun + 20
        leg = drive(run, "nothing", range(begun + 1, begun + 21))
        assert leg / START == pytest.approx([1] * 18 + [0.5, 0.001])


def test_a_horizon_that_stays_just_ahead_does_not_starve_the_run():
    run, rates = lrpilot.start(rate=START), []
    for t in range(5000):
        run.horizon = t + 50
        rates.append(run.step())
    assert min(rates) > 0.9 * START


@every_learner
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_signals_that_are_not_finite_halve_the_rate_and_no_more(learner, bad):
    run = lrpilot.start(rate=START, learner=learner, max_rate=START)
    steer(run, learner, range(1, 200))
    for t in range(200, 500):
        with np.errstate(all="ignore"):
            report = {name: value * bad for name, value in RAISING[learner](t, START).items()}
        assert run.step(**report) == START / 2
    assert (run.reason, run.decision.phase) == ("signal is not finite", PHASE_DIVERGING)
    assert steer(run, learner, range(500, 600))[-1] == START


@every_learner
def test_a_constant_mask_among_the_parameters_is_ignored(learner):
    plain, masked = (lrpilot.start(rate=START, learner=learner, average=True) for _ in "ab")
    mask = np.array([0, -np.inf])
    for _ in range(100):
        report = {"params": DOWNHILL} | report_of(plain, learner)
        named = {name: {"w": report[name]} for name in report.keys() & {"params", "gradient"}}
        named["params"]["mask"] = mask
        assert masked.step(**report | named) == pytest.approx(plain.step(**report))
        assert masked.decision.phase != PHASE_DIVERGING
    assert masked.average["mask"].tolist() == mask.tolist()


@every_learner
def test_bounds_hold(learner):
    run = lrpilot.start(rate=START, learner=learner, horizon=600, min_rate=2e-4, max_rate=7e-4)
    rates = [run.rate, *steer(run, learner, range(1, 700))]
    assert (min(rates), max(rates)) == pytest.approx((2e-4, 7e-4), rel=0.05)


@every_learner
def test_a_rate_that_is_not_applied_is_not_raised_without_end(learner):
    run = lrpilot.start(rate=START, learner=learner, horizon=2900)
    rates = [
        run.step(**RAISING[learner](t * START, START), applied_rate=START) for t in range(1, 2000)
    ]
    assert max(rates) <= 10 * START


@every_learner
def test_the_rise_from_a_pinned_rate_is_gradual(learner, address):
    run = lrpilot.start(rate=START, learner=learner, address=address, on_outage="raise")
    with run, Admin(address) as admin:
        steer(run, learner, range(1, 100))
        admin.pin(run.id, START)
        assert set(steer(run, learner, range(100, 300))) == {START}
        admin.pin(run.id, None)
        rates = [START, *steer(run, learner, range(300, 305))]
    assert 1 < np.divide(rates[1:], rates[:-1]).max() < 1.11


def test_the_last_tenth_of_a_run_counts_as_settled_failing_other_evidence():
    run = lrpilot.start(rate=START, horizon=100, average=True)
    phases = []
    for t in range(1, 101):
        run.step(params=[float(t)], loss=1.0)
        phases.append(run.decision.phase)
    assert phases == [PHASE_LEARNING] * 89 + [PHASE_SETTLED] * 11
    assert run.average == pytest.approx([95.0])


@settings(max_examples=80)
@given(
    st.sampled_from(list(RAISING)),
    st.floats(1e-300, 1e300),
    st.sampled_from([None, 1, 300]),
    st.lists(st.tuples(st.floats(), st.none() | st.floats(0, 1e308)), min_size=1, max_size=6),
)
def test_no_scale_of_any_signal_breaks_it(learner, rate, horizon, spells):
    run = lrpilot.start(rate=rate, learner=learner, horizon=horizon)
    for index, (scale, applied) in enumerate(spells):
        for t in range(1 + 60 * index, 61 + 60 * index):
            report = RAISING[learner](t if index % 2 else NOISE[t], 1.0)
            with np.errstate(all="ignore"):
                report = {field: value * scale for field, value in report.items()}
            assert 0 < run.step(**report, eval_loss=scale * t, applied_rate=applied) < math.inf
    assert lrpilot.start(rate=1.0, resume=run.state_dict()).rate == run.rate


def test_the_rules_stay_short_enough_to_read():
    """A constant is any number in the code but 0, 1 and 2, or a named one of those."""
    sources = [path.read_text() for path in Path(inspect.getfile(Auto)).parent.glob("*.py")]
    constants = 0
    for statement in (s for source in sources for s in ast.parse(source).body):
        nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Constant))
        numbers = [node.value for node in nodes if type(node.value) in (int, float)]
        constants += sum(isinstance(statement, ast.Assign) or n not in (0, 1, 2) for n in numbers)
    assert sum(source.count("\n") for source in sources) <= 650
    assert constants <= 45
