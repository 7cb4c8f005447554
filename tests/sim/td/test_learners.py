from itertools import islice

import numpy as np
import pytest

from lrpilot.sim.td.learners import Moments, pooled, td_episode
from lrpilot.sim.td.tasks import TASKS

each_task = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)


def transitions(episodes):
    return [
        step
        for features, rewards in episodes
        for step in zip(features[:-1], rewards, features[1:], strict=True)
    ]


def moments_of(task, count):
    episodes = list(islice(task.episodes(np.random.default_rng(0)), count))
    moments = Moments(task.dimension)
    for episode in episodes:
        moments.add(episode)
    return episodes, moments


@each_task
def test_each_learner_makes_the_textbook_update_at_its_own_rate(task):
    episodes, _ = moments_of(task, 5)
    start = np.random.default_rng(1).normal(size=(2, task.dimension))
    thetas, rates = start.copy(), np.array([0.01, 0.002])
    for episode in episodes:
        td_episode(thetas, rates, *episode)
    for learned, theta, rate in zip(thetas, start, rates, strict=True):
        for now, reward, following in transitions(episodes):
            theta += rate * (reward + 0.95 * following @ theta - now @ theta) * now
        assert learned == pytest.approx(theta)


@each_task
def test_neu_is_the_norm_of_the_mean_update(task):
    episodes, moments = moments_of(task, 10)
    theta = np.random.default_rng(1).normal(size=task.dimension)
    updates = [(r + 0.95 * y @ theta - x @ theta) * x for x, r, y in transitions(episodes)]
    assert pooled([moments]).neu(theta) == pytest.approx(np.linalg.norm(np.mean(updates, axis=0)))


@each_task
def test_lstd_leaves_no_update_on_its_own_episodes(task):
    _, moments = moments_of(task, 500)
    own = pooled([moments])
    assert own.neu(moments.lstd()) < 1e-3 * own.neu(np.zeros(task.dimension))


def test_frozen_lakes_episodes_agree_with_its_exact_update():
    task = TASKS["FrozenLake"]
    sampled, exact = pooled([moments_of(task, 20_000)[1]]), task.exact()
    assert sampled.a == pytest.approx(exact.a, abs=3e-3)
    assert sampled.b == pytest.approx(exact.b, abs=3e-4)
