from itertools import islice

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from lrpilot import LrpilotError
from lrpilot.sim.td.tasks import find_task


class Noise(gymnasium.Env):
    """Observes random points of any space, and never ends by itself."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, reward=1.0):
        self.observation_space, self.reward = space, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.reward, False, False, {}


@pytest.fixture
def noise_task():
    def make(space, steps=5, **more):
        options = {"max_episode_steps": steps, "disable_env_checker": True}
        gymnasium.register("Noise-v0", Noise, kwargs={"space": space, **more}, **options)
        return find_task("Noise-v0")

    yield make
    del gymnasium.registry["Noise-v0"]


def play(task, seed=0, count=5):
    return list(islice(task.episodes(np.random.default_rng(seed)), count))


@pytest.mark.parametrize(
    ("env_id", "dimension"),
    [("CartPole-v1", 4**4), ("Blackjack-v1", 32 * 11 * 2), ("FrozenLake8x8-v1", 64)],
)
def test_an_id_gives_bounded_features_that_depend_on_the_seed_alone(env_id, dimension):
    task = find_task(env_id)
    first, again, other = (np.vstack([e.features for e in play(task, seed)]) for seed in (0, 0, 1))
    assert first.shape[1] == task.dimension == dimension
    assert abs(first).max() == pytest.approx(1)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("space", "states"),
    [
        (spaces.Discrete(3, start=-7), 3),
        (spaces.MultiDiscrete([2, 3], start=[5, 1]), 6),
        (spaces.MultiBinary(3), 8),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.Discrete(5)])), 10),
    ],
)
def test_each_discrete_state_has_a_feature_of_its_own(noise_task, space, states):
    features = np.vstack([episode.features for episode in play(noise_task(space), count=30)])
    assert np.array_equal(np.unique(features, axis=0)[::-1], np.eye(states))


@pytest.mark.parametrize(
    ("space", "dimension"),
    [
        (spaces.Box(-np.inf, np.inf, (2,)), 16),
        (spaces.Box(0, 1, (2, 3)), 64),
        (spaces.Tuple([spaces.Discrete(1), spaces.Box(0, np.inf, ())]), 16),
        (spaces.Discrete(10**6), 4),
    ],
)
def test_other_observations_get_fourier_features_that_vary(noise_task, space, dimension):
    features = play(noise_task(space))[0].features
    assert features.shape == (6, dimension)
    assert np.isfinite(features).all()
    assert features[:, -1].std() > 0.1


def test_an_endless_environment_is_cut_off(noise_task):
    assert len(play(noise_task(spaces.Discrete(2), steps=None))[0].rewards) == 200


@pytest.mark.parametrize(
    ("space", "cause"),
    [(spaces.Box(0, 255, (84, 84)), "7,056 numbers"), (spaces.Text(5), "Text space")],
)
def test_a_large_or_wordy_observation_is_refused(noise_task, space, cause):
    with pytest.raises(LrpilotError, match=cause):
        noise_task(space)


def test_a_broken_reward_is_not_mistaken_for_divergence(noise_task):
    with pytest.raises(LrpilotError, match="not finite"):
        play(noise_task(spaces.Discrete(2), reward=np.nan))
