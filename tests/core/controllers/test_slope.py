import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lrpilot
from lrpilot.core.controllers.base import Setup
from lrpilot.core.controllers.slope import Slope, SlopeOptions, SlopeState
from lrpilot.core.signals import Observation


def fitted_slope(distances):
    values = np.asarray(distances)
    return np.polyfit(np.arange(len(values)), values - values[0], 1)[0]


def slope(sigma, window):
    setup = Setup(0.05, 1e-5, math.inf, average=False, policies=None)
    return Slope(setup, SlopeOptions(sigma=sigma, window=window), SlopeState())


def test_it_is_algorithm_1(anywhere):
    random, theta = np.random.default_rng(1), np.zeros(5)
    rate, anchor, window, cuts = 0.05, theta.copy(), [], 0
    options = {"sigma": 2.0, "xi": 1.5, "window": 25}
    with lrpilot.start(
        rate=rate, controller="slope", options=options, params=theta, address=anywhere
    ) as run:
        for _ in range(1200):
            theta += rate * (3 - theta + random.normal(size=5))
            window = [*window, np.linalg.norm(theta - anchor)][-25:]
            if len(window) == 25 and abs(fitted_slope(window)) < 2.0 * math.sqrt(rate) / 25:
                rate, anchor, window, cuts = max(rate / 1.5, 1e-5), theta.copy(), [], cuts + 1
            assert (run.step(params=theta), run.anchor) == (rate, cuts)
    assert rate == 1e-5


def test_the_slope_is_still_exact_after_a_million_steps_at_a_large_offset():
    distances = 1e9 + np.random.default_rng(2).normal(size=1_000_000) * 1e-3
    distances[500_000] = 1e300
    controller, observation = slope(sigma=1e-300, window=200), Observation()
    for observation.distance in distances.tolist():
        proposal = controller.update(observation, 0)
    assert proposal.anchor == 0
    assert proposal.diagnostic == pytest.approx(abs(fitted_slope(distances[-200:])), rel=1e-9)


@given(st.lists(st.floats(0, 1e6), min_size=12, max_size=40), st.integers(2, 12))
def test_the_diagnostic_is_the_least_squares_slope(distances, window):
    controller, held = slope(sigma=1e-300, window=window), []
    for distance in distances:
        held = [*held, distance][-window:]
        proposal = controller.update(Observation(distance=distance), 0)
        if len(held) < window:
            assert proposal.diagnostic is None
            continue
        assert proposal.diagnostic == pytest.approx(abs(fitted_slope(held)), abs=1e-6)
        if proposal.reason == "steady state: cut":
            held = []


def test_a_distance_from_an_old_anchor_is_left_out():
    controller = slope(sigma=1.0, window=2)
    for _ in range(2):
        cut = controller.update(Observation(step=1, distance=5.0, anchor=0), 0)
    stale = [controller.update(Observation(distance=5.0, anchor=0), 0) for _ in range(3)]
    assert {(proposal.anchor, proposal.rate) for proposal in stale} == {(1, cut.rate)}


def test_a_distance_that_is_not_finite_is_left_out():
    with lrpilot.start(rate=0.12, controller="slope", options={"sigma": 1, "window": 3}) as run:
        rates = [run.step(distance=distance) for distance in (1, math.nan, 1, math.inf, 1)]
    assert rates == pytest.approx([0.12, 0.12, 0.12, 0.12, 0.1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs `sigma`"),
        ({"sigma": math.nan}, "sigma"),
        ({"sigma": "wide"}, "sigma"),
        ({"sigma": 1, "xi": 1}, "xi"),
        ({"sigma": 1, "window": 2.5}, "window"),
        ({"sigma": 1, "window": 10**9}, "100000.*window"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(lrpilot.InvalidInputError, match=cause):
        lrpilot.start(rate=0.1, controller="slope", options=options)
