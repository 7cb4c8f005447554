"""What holds for every controller, in the process and over a socket."""

import copy
import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

import lrpilot
from tests.support.trainers import EVERY_CONTROLLER, settings, trainer_for, undisturbed

pytestmark = pytest.mark.parametrize("controller", EVERY_CONTROLLER)


def test_a_service_gives_the_rates_of_the_process(controller, address):
    with lrpilot.start(**settings(controller), address=address, on_outage="wait") as run:
        assert trainer_for(controller).rates(run, 300) == undisturbed(controller, 300)


def test_a_batch_gives_the_rates_of_single_steps(controller, anywhere):
    trainers = [trainer_for(controller, seed) for seed in range(3)]
    runs = [lrpilot.start(**settings(controller), address=anywhere) for _ in trainers]
    rates = []
    for _ in range(150):
        reports = [trainer.train(run.rate) for trainer, run in zip(trainers, runs, strict=True)]
        rates.append(lrpilot.step_many(runs, **{k: [r[k] for r in reports] for k in reports[0]}))
    for seed in range(3):
        assert [row[seed] for row in rates] == undisturbed(controller, 150, seed)


@pytest.mark.parametrize("saved_at", [0, 7, 230])
def test_a_checkpoint_resumes_with_the_same_rates_twice_and_anywhere(
    controller, anywhere, address, saved_at
):
    trainer = trainer_for(controller)
    with lrpilot.start(**settings(controller), address=anywhere) as run:
        trainer.rates(run, saved_at)
        state, at_save = json.loads(json.dumps(run.state_dict())), copy.deepcopy(trainer)
        expected = trainer.rates(run, 100)
    for destination in (None, address):
        with lrpilot.start(
            rate=9.0, controller="constant", resume=state, address=destination
        ) as run:
            assert copy.deepcopy(at_save).rates(run, 100) == expected


def test_rates_are_floats_within_bounds_with_fixed_reasons(controller, anywhere):
    bounded = settings(controller, min_rate=0.02, max_rate=0.05, horizon=100)
    with lrpilot.start(**bounded, address=anywhere) as run:
        trainer = trainer_for(controller)
        for _ in range(200):
            assert type(run.rate) is float
            assert 0.02 <= run.rate <= 0.05
            assert re.fullmatch(r"\D{3,80}", run.reason)
            assert run.step(**trainer.train(run.rate)) == run.rate


def test_a_refused_step_leaves_no_trace(controller, anywhere):
    with lrpilot.start(**settings(controller), address=anywhere) as run:
        trainer = trainer_for(controller)
        rates = trainer.rates(run, 20)
        bad = copy.deepcopy(trainer).train(50.0)
        with pytest.raises(lrpilot.InvalidInputError, match="applied_rate"):
            run.step(**bad, applied_rate=-1.0)
        with pytest.raises(lrpilot.InvalidInputError, match="changed shape"):
            run.step(**{**bad, "params": [1.0, 2.0, 3.0]})
        assert rates + trainer.rates(run, 60) == undisturbed(controller, 80)


def test_an_unknown_option_is_named(controller, anywhere):
    arguments = settings(controller)
    arguments["options"] = {**(arguments["options"] or {}), "sigmaa": 1}
    with pytest.raises(lrpilot.InvalidInputError, match="unknown option 'sigmaa'"):
        lrpilot.start(**arguments, address=anywhere)


pair = st.tuples(st.floats(), st.floats())
reports = st.fixed_dictionaries(
    {"params": pair, "gradient": pair, "context": pair, "episode_return": st.floats()},
    optional={"loss": st.floats(), "kl": st.floats(), "applied_rate": st.floats(0, 1e308)},
)


@examples(max_examples=30)
@given(st.lists(st.tuples(reports, st.integers(1, 12)), max_size=15), st.floats(1e-300, 1e300))
def test_no_numbers_break_it(controller, script, rate):
    with lrpilot.start(**settings(controller, rate=rate, horizon=50)) as run:
        for report, times in script:
            for _ in range(times):
                try:
                    assert 0 < run.step(**report) < math.inf
                except lrpilot.InvalidInputError:
                    break
        assert lrpilot.start(rate=1.0, resume=run.state_dict()).rate == run.rate
