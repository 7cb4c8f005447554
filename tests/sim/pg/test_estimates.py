import dataclasses

import numpy as np
import pytest

from lrpilot.sim.pg.estimates import estimate
from lrpilot.sim.pg.tasks import FAMILIES

GOAL = np.array([[0.3, -0.2]])
WEIGHTS = np.array([[[0.1, 0.0, 0.2], [-0.3, 0.2, 0.1]]])


def test_the_gradient_is_that_of_the_return():
    family = dataclasses.replace(FAMILIES["navigation2d"], batch=60_000, sigma=0.5)

    def at(weights):
        return estimate(family, GOAL, weights, [np.random.default_rng(0)])

    nudges = 0.1 * np.eye(6).reshape(6, *WEIGHTS.shape)
    slopes = [
        (at(WEIGHTS + nudge).episode_return - at(WEIGHTS - nudge).episode_return)[0] / 0.2
        for nudge in nudges
    ]
    assert max(np.abs(slopes)) > 2
    assert at(WEIGHTS).gradient[0] == pytest.approx(slopes, abs=0.1)


def test_episodes_of_unequal_length_give_the_documented_estimates():
    family, context = FAMILIES["minigolf"], np.array([[0.8, 0.1]])
    weights = np.array([[[0.2, 1.0]]])
    episodes = family.empty_episodes()
    family.roll_out(episodes, context[0], weights[0], 0.1, np.random.default_rng(0))
    assert len(set(episodes.lengths)) > 3

    times, numbers = np.nonzero(np.arange(20)[:, None] < episodes.lengths)
    to_go = np.array(
        [
            np.polyval(episodes.rewards[t : episodes.lengths[n], n][::-1], 0.99)
            for t, n in zip(times, numbers, strict=True)
        ]
    )
    advantage = to_go - (np.bincount(times, to_go) / np.bincount(times))[times]
    phi = np.column_stack([episodes.states[times, numbers], np.ones(len(times))])
    gradient = (0.99**times * advantage * episodes.noise[times, numbers, 0] / 0.1) @ phi / 400
    fisher = phi.T @ phi / len(phi) / 0.1**2 + 0.001 * np.eye(2)

    found = estimate(family, context, weights, [np.random.default_rng(0)])
    assert found.episode_return[0] == pytest.approx(to_go[times == 0].mean())
    assert found.gradient[0] == pytest.approx(gradient)
    assert found.natural_gradient[0] == pytest.approx(np.linalg.inv(fisher) @ gradient)
