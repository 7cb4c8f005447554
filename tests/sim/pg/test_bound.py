import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrpilot import LrpilotError
from lrpilot.sim.pg import drift
from lrpilot.sim.pg.lipschitz import Lipschitz
from tests.support import cli

CONSTANTS = {
    "transition": 0.5,
    "reward": 2,
    "policy": 1,
    "context_transition": 3,
    "context_reward": 4,
    "discount": 0.5,
}


def exact_return(wind, gain, discount):
    """The state is Gaussian, so its mean and variance give the return."""
    mean, variance, total = 0.0, 1e-12, 0.0
    for t in range(300):
        deviation = math.sqrt(variance)
        z = abs(mean + 0.5 * wind) / deviation
        folded = math.sqrt(2 / math.pi) * math.exp(-z * z / 2) + z * math.erf(z / math.sqrt(2))
        total -= discount**t * deviation * folded
        mean = 0.4 * (1 + gain) * mean + wind
        variance = (0.4 * (1 + gain)) ** 2 * variance + (0.4 * 0.3) ** 2 + 0.3**2
    return total


def test_the_constants_follow_the_posters_formula():
    lipschitz = Lipschitz(**CONSTANTS)
    assert (lipschitz.value, lipschitz.context) == (8, (4 + 0.5 * 3 * 8) / 0.5)


@pytest.mark.parametrize(
    "change", [{"transition": 1}, {"discount": 1}, {"reward": -1}, {"policy": math.nan}]
)
def test_constants_that_give_no_bound_are_refused(change):
    with pytest.raises(LrpilotError, match="below 1"):
        Lipschitz(**CONSTANTS | change)


def test_measured_returns_agree_with_the_exact_ones():
    winds = np.array([-1, 0, 0.3])
    measured = drift.returns(winds, gain=0.25, discount=0.9, episodes=4000, seed=0).mean(axis=1)
    assert measured == pytest.approx([exact_return(w, 0.25, 0.9) for w in winds], abs=0.06)


@settings(max_examples=60)
@given(st.floats(-1.5, 1.5), st.floats(0.1, 0.9), st.floats(-5, 5), st.floats(-5, 5))
def test_the_bound_holds_for_exact_returns(gain, discount, wind, other):
    difference = abs(exact_return(wind, gain, discount) - exact_return(other, gain, discount))
    assert difference <= drift.constants(gain, discount).context * abs(wind - other) + 1e-9


def test_the_command_draws_a_bound_that_holds_and_is_near(tmp_path):
    found = json.loads(cli("sim", "bound", "--out", tmp_path, "--json").stdout)
    assert found["pairs_above_bound"] == 0
    assert 0.8 < found["steepest_slope"] / found["context_constant"] <= 1
    assert (tmp_path / "bound.png").read_bytes().startswith(b"\x89PNG")
