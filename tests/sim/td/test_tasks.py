"""The compiled tasks follow Gymnasium step for step."""

from itertools import islice, product

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrpilot.sim.td.features import fourier
from lrpilot.sim.td.tasks import TASKS, frozen_lake, mountain_car, pendulum


def test_mountain_car_follows_gymnasium_to_the_goal_the_wall_and_the_time_limit():
    env, rng, endings = gymnasium.make("MountainCar-v0"), np.random.default_rng(0), set()
    for start in np.linspace(-1.19, 0.49, 60):
        draws = rng.random(200)
        states, rewards, arrived = mountain_car.rollout(start, draws)
        env.reset(options={"low": start, "high": start})
        for t, reward in enumerate(rewards):
            seen, expected, terminated, truncated, _ = env.step(0 if draws[t] < 0.5 else 2)
            assert states[t + 1] == pytest.approx(seen, abs=1e-6)
            assert reward == expected
            assert (terminated or truncated) == (t == len(rewards) - 1)
        assert arrived == terminated
        endings |= {"goal" if arrived else "time"} | ({"wall"} if -1.2 in states else set())
    assert endings == {"goal", "wall", "time"}


def test_pendulum_follows_gymnasium_up_to_its_top_speed():
    env, rng, top_speed = gymnasium.make("Pendulum-v1"), np.random.default_rng(0), 0
    for seed in range(20):
        env.reset(seed=seed)
        torques = rng.uniform(-2, 2, 200) if seed % 2 else np.full(200, 2.0)
        states, rewards = pendulum.rollout(*env.unwrapped.state, torques)
        for t, torque in enumerate(torques):
            seen, expected, _, truncated, _ = env.step(np.array([torque]))
            assert states[t + 1] == pytest.approx(seen, abs=1e-5)
            assert rewards[t] == pytest.approx(expected, abs=1e-5)
        assert truncated
        top_speed = max(top_speed, abs(states[:, 2]).max())
    assert top_speed == 8


def test_frozen_lake_follows_gymnasium_to_every_hole_and_the_goal():
    env, rng = gymnasium.make("FrozenLake-v1", is_slippery=False), np.random.default_rng(0)
    endings = set()
    for draws in [np.zeros(100), *rng.random((500, 100))]:
        cells, rewards, ended = frozen_lake.rollout(draws)
        assert cells[0] == env.reset()[0]
        for t, reward in enumerate(rewards):
            seen, expected, terminated, truncated, _ = env.step(int(4 * draws[t]))
            assert (cells[t + 1], reward) == (seen, expected)
            assert (terminated or truncated) == (t == len(rewards) - 1)
        assert ended == terminated
        endings.add(cells[-1])
    assert endings == {0, 5, 7, 11, 12, 15}


def test_frozen_lakes_exact_update_is_that_of_gymnasiums_slippery_lake():
    table = gymnasium.make("FrozenLake-v1").unwrapped.P
    a, b, steps, where = np.zeros((16, 16)), np.zeros(16), 0, np.eye(16)[0]
    for _ in range(100):
        steps, following = steps + where.sum(), np.zeros(16)
        for cell, action in product(range(16), range(4)):
            for chance, arrival, reward, terminated in table[cell][action]:
                weight = where[cell] * chance / 4
                a[cell, cell] += weight
                b[cell] += weight * reward
                if not terminated:
                    a[cell, arrival] -= 0.95 * weight
                    following[arrival] += weight
        where = following
    exact = frozen_lake.exact()
    assert exact.a == pytest.approx(a / steps)
    assert exact.b == pytest.approx(b / steps)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 1000))
def test_fourier_features_are_cosines_of_every_integer_mix(numbers, order, seed):
    rng = np.random.default_rng(seed)
    low, width, unit = (
        rng.normal(size=numbers),
        rng.uniform(1, 9, numbers),
        rng.random((7, numbers)),
    )
    mixes = np.array(list(product(range(order + 1), repeat=numbers)))[:, ::-1]
    features = fourier(low + unit * width, low, low + width, order)
    assert features == pytest.approx(np.cos(np.pi * unit @ mixes.T), abs=1e-12)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_episodes_have_a_row_of_features_for_every_state(task):
    for features, rewards in islice(task.episodes(np.random.default_rng(0)), 20):
        assert features.shape == (len(rewards) + 1, task.dimension)


def test_only_the_goal_is_worth_nothing_while_a_time_limit_bootstraps():
    episodes = list(islice(TASKS["MountainCar"].episodes(np.random.default_rng(0)), 300))
    early = [episode for episode in episodes if len(episode.rewards) < 200]
    assert early
    assert not any(episode.features[-1].any() for episode in early)
    assert sum(episode.features[-1].any() for episode in episodes) > 200
