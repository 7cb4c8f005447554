import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lrpilot
from lrpilot.core.meta import policy_file
from lrpilot.v1.service_pb2 import PHASE_DIVERGING
from tests.core.meta.toy import stump

CAUTIOUS = 0.01


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("policies") / "stump.npz"
    policy_file.write(stump(poor=0.4, good=0.2), path)
    return path


def start(path, rate=0.1, horizon=None, **options):
    options = {"policy": path, **options}
    return lrpilot.start(rate=rate, controller="fqi", options=options, horizon=horizon)


def test_it_takes_the_policys_best_step(path):
    with start(path) as run:
        assert [run.step(gradient=[1, 0], episode_return=r) for r in (-5, 0)] == [0.4, 0.2]
        assert run.reason == "learned step"
        assert run.decision.diagnostic < run.decision.threshold


@pytest.mark.parametrize(("gradient", "value"), [([1, 0], -11), ([1, 0], 3), ([1e3, 0], -5)])
def test_outside_the_training_data_it_is_cautious_and_says_so(path, gradient, value):
    with start(path) as run:
        assert run.step(gradient=gradient, episode_return=value) == CAUTIOUS
        assert run.reason == "outside the training data: cautious step"
        assert run.step(gradient=[1, 0], episode_return=-5) == 0.4


def test_the_cautious_step_is_never_above_the_start_rate(path):
    with start(path, rate=1e-5) as run:
        assert run.step(gradient=[1, 0], episode_return=-11) == 1e-5


@pytest.mark.parametrize(
    ("gradient", "value"), [([math.nan, 0], -5), ([1, 0], -math.inf), ([math.inf, 0], math.nan)]
)
def test_a_blow_up_gets_the_cautious_step_and_counts_as_diverging(path, gradient, value):
    with start(path) as run:
        assert run.step(gradient=gradient, episode_return=value) == CAUTIOUS
        assert run.decision.phase == PHASE_DIVERGING


def test_the_rate_is_held_when_no_episode_ended_and_at_the_final_report(path):
    with start(path, horizon=3) as run:
        run.step(gradient=[1, 0], episode_return=-5)
        assert run.step(gradient=[1, 0], episode_return=math.nan, applied_rate=0.3) == 0.4
        assert run.step(episode_return=0) == 0.4


@pytest.mark.parametrize(
    ("signals", "cause"),
    [
        ({"gradient": [1, 0, 0], "episode_return": -5}, "gradient of 2 values.*not 3"),
        ({"episode_return": -5}, "gradient of 2 values.*not none"),
        ({"gradient": [1, 0]}, "needs episode_return"),
    ],
)
def test_an_observation_of_another_shape_is_refused_and_the_run_goes_on(path, signals, cause):
    with start(path) as run:
        with pytest.raises(lrpilot.LrpilotError, match=cause):
            run.step(**signals)
        assert run.step(gradient=[1, 0], episode_return=-5) == 0.4


def test_a_policy_for_another_update_rule_is_refused(path):
    with pytest.raises(lrpilot.LrpilotError, match="'plain gradient', not 'adam'"):
        start(path, update_rule="adam")


@given(st.lists(st.floats(), min_size=2, max_size=2), st.floats())
def test_any_numbers_get_a_known_rate(path, gradient, value):
    with start(path) as run:
        assert run.step(gradient=gradient, episode_return=value) in (0.4, 0.2, 0.1, CAUTIOUS)


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=60)


def test_a_trainer_gets_its_step_while_the_compiler_is_still_busy(path):
    code = """
import sys, lrpilot, numba.core.compiler_lock as compiler
with compiler.global_compiler_lock:
    with lrpilot.start(rate=0.1, controller="fqi", options={"policy": sys.argv[1]}) as run:
        print(run.step(gradient=[1, 0], episode_return=-5))
"""
    assert python(code, path) == "0.4\n"


def test_without_the_extra_explore_works_and_fqi_says_what_to_install():
    code = """
import sys
sys.modules["numba"] = sys.modules["sklearn"] = None
import lrpilot
with lrpilot.start(rate=0.1, controller="explore", options={"low": 1, "high": 2}) as run:
    assert 1 < run.step(gradient=[1], episode_return=0) < 2
try:
    lrpilot.start(rate=0.1, controller="fqi", options={"policy": "minigolf"})
except lrpilot.LrpilotError as error:
    print(error)
"""
    assert 'pip install ".[fqi]"' in python(code)
