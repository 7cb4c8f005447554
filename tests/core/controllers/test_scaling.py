"""`explore` and `fqi` for on-policy RL."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrpilot
from lrpilot.core.meta.stretches import FACTORS
from tests.core.meta.on_policy_toy import HORIZON, RIGHT, learn
from tests.support import ROOT

POLICY = ROOT / "tests/fixtures/policy-v2.npz"
OPTIONS = {"auto": {}, "explore": {"seed": 3}, "fqi": {"policy": POLICY}}
both = pytest.mark.parametrize("controller", ["explore", "fqi"])


def start(controller, horizon=HORIZON, rate=RIGHT, **arguments):
    arguments.setdefault("options", OPTIONS[controller])
    return lrpilot.start(
        rate=rate, controller=controller, learner="on-policy", horizon=horizon, **arguments
    )


def decisions(run, horizon=HORIZON, **replaced):
    made = []

    def step(**signals):
        run.step(**{**signals, **replaced})
        made.append((run.rate, run.reason))
        return run.rate

    with run:
        learn(0, step, run.rate, horizon=horizon)
    return [rate for rate, _ in made], [reason for _, reason in made]


def test_explore_holds_a_factor_on_auto_for_each_tenth_of_a_run():
    rates, autos = (decisions(start(name, 200), 200)[0] for name in ("explore", "auto"))
    factors = np.round(np.divide(rates, autos), 6)
    assert set(factors[:9]) == set(factors[189:]) == {1}
    tenths = factors[9:189].reshape(9, 20)
    assert (tenths == tenths[:, :1]).all()
    assert 2 < len(set(tenths[:, 0])) == len(set(tenths[:, 0]) & set(FACTORS))


def test_a_file_of_format_version_2_still_gives_the_factors_that_it_gave():
    """Users keep such files. Never regenerate this one, and never change these answers."""
    (rates, reasons), (autos, _) = decisions(start("fqi")), decisions(start("auto"))
    assert np.divide(rates, autos)[2:38:4] == pytest.approx([2.5] * 4 + [0.63] * 2 + [0.4] * 3)
    assert set(reasons[2:36]) == {"learned factor", "learned factor, cooling down to the horizon"}


@pytest.mark.parametrize(
    ("horizon", "replaced", "reason"),
    [
        (400, {}, "outside the training data: following auto"),
        (None, {}, "no horizon: following auto"),
        (HORIZON, {"episode_return": None}, "no return to go by: following auto"),
    ],
)
def test_where_the_policy_knows_nothing_the_run_is_autos(horizon, replaced, reason):
    length = horizon or HORIZON
    rates, reasons = decisions(start("fqi", horizon), length, **replaced)
    assert rates == decisions(start("auto", horizon), length, **replaced)[0]
    assert all(given.startswith(reason) for given in reasons[length // 10 : length * 9 // 10])


@both
def test_autos_cautious_opening_and_its_cuts_stand(controller):
    with start(controller, rate=0.1) as run:
        assert run.rate == 3e-3
        for _ in range(10):
            run.step(kl=0.02 * run.rate / RIGHT, episode_return=0)
        for cuts in range(1, 9):
            assert run.step(kl=0.5, stopped_early=True) < 1.01 * RIGHT * 0.58**cuts


@both
@pytest.mark.parametrize("missing", ["kl", "episode_return"])
def test_a_missing_signal_is_named_once(controller, missing, caplog):
    decisions(start(controller), **{missing: None})
    assert [missing in record.getMessage() for record in caplog.records] == [True]


def test_explore_needs_a_horizon_and_a_whole_range_or_none():
    with pytest.raises(lrpilot.InvalidInputError, match="needs a horizon"):
        start("explore", None).step(kl=0.01)
    with pytest.raises(lrpilot.InvalidInputError, match="both low and high"):
        start("explore", options={"high": 1})


@both
def test_a_service_and_a_run_resumed_at_every_step_give_the_same_rates(controller, serve):
    expected, rates = decisions(start(controller))[0], []
    options = {"policy": POLICY.stem} if controller == "fqi" else OPTIONS[controller]
    address = serve("--policies", POLICY.parent).address
    remote = start(controller, options=options, address=address, on_outage="raise")
    assert decisions(remote)[0] == expected

    state = start(controller).state_dict()

    def step(**signals):
        nonlocal state
        with lrpilot.start(rate=1.0, resume=json.loads(json.dumps(state))) as run:
            rates.append(run.step(**signals))
            state = run.state_dict()
        return rates[-1]

    learn(0, step)
    assert rates == expected


@both
def test_advice_from_it_does_not_wind_up(controller):
    with start(controller, rate=RIGHT / 30, advise=True) as run:
        for step in range(HORIZON):
            run.step(kl=0.02 * (run.rate / RIGHT) ** 1.5, episode_return=step)
        assert run.advice == pytest.approx(RIGHT, rel=0.3)


reports = st.fixed_dictionaries(
    {},
    optional={
        "episode_return": st.floats(),
        "kl": st.floats(),
        "applied_rate": st.floats(0, 1e308),
    },
)


@both
@settings(max_examples=40)
@given(st.lists(st.tuples(reports, st.integers(1, 6)), max_size=15), st.integers(1, 60))
def test_no_numbers_break_it(controller, script, horizon):
    with start(controller, horizon) as run:
        for report, times in script:
            for _ in range(times):
                assert 0 < run.step(**report) < math.inf
        assert lrpilot.start(rate=1.0, resume=run.state_dict()).rate == run.rate
