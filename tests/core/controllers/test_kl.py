"""The adaptive-KL rule."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lrpilot


def rates(kls, **arguments):
    with lrpilot.start(controller="kl", **{"rate": 1e-3, **arguments}) as run:
        return [run.step(kl=kl) for kl in kls]


@pytest.mark.parametrize(
    ("kl", "expected"),
    [(0.021, 0.002), (0.02, 0.003), (0.005, 0.003), (0.0049, 0.0045), (0, 0.003), (-1, 0.003)],
)
def test_the_rate_moves_only_when_kl_is_off_target_by_more_than_twice(kl, expected):
    assert rates([kl], rate=0.003) == pytest.approx([expected])


def test_the_target_is_an_option():
    assert rates([0.03, 0.3], options={"target": 0.1}) == pytest.approx([1.5e-3, 1e-3])


@given(st.lists(st.floats(-0.01, 0.05), max_size=80))
def test_it_matches_the_rule_as_trainers_write_it(kls):
    rate, expected = 1e-3, []
    for kl in kls:
        if kl > 0.02:
            rate = max(1e-5, rate / 1.5)
        elif 0 < kl < 0.005:
            rate = min(1e-2, rate * 1.5)
        expected.append(rate)
    assert rates(kls) == expected


@pytest.mark.parametrize(
    ("arguments", "floor", "ceiling"),
    [
        ({}, 1e-5, 1e-2),
        ({"min_rate": 1e-7, "max_rate": 0.5}, 1e-7, 0.5),
        ({"min_rate": 5e-4, "max_rate": 2e-3}, 5e-4, 2e-3),
        ({"rate": 1e-6}, 1e-6, 1e-2),
        ({"rate": 0.03}, 1e-5, 1e-2),
    ],
)
def test_it_stops_at_its_bounds_and_leaves_them_at_once(arguments, floor, ceiling):
    assert rates([1.0] * 60 + [1e-4], **arguments)[-2:] == pytest.approx([floor, floor * 1.5])
    assert rates([1e-4] * 60 + [1.0], **arguments)[-2:] == pytest.approx([ceiling, ceiling / 1.5])


@pytest.mark.parametrize("spike", [50.0, math.inf, math.nan])
def test_one_spike_costs_one_cut(spike):
    assert rates([spike, 1e-3]) == pytest.approx([1e-3 / 1.5, 1e-3])


def test_a_step_without_kl_is_refused():
    with (
        lrpilot.start(rate=1e-3, controller="kl") as run,
        pytest.raises(lrpilot.InvalidInputError, match="needs kl"),
    ):
        run.step(loss=1.0)
