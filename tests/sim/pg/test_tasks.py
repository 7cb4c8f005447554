import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.utils.env_checker import check_env

from lrpilot.sim.pg.tasks import FAMILIES
from tests.support import library


def make(task, *context):
    env = gymnasium.make(FAMILIES[task].env_id, context=context)
    env.reset(seed=0)
    return env


@pytest.fixture(params=FAMILIES)
def family(request):
    if FAMILIES[request.param].extra == "mujoco":
        library("mujoco")
    return FAMILIES[request.param]


@pytest.mark.filterwarnings("ignore:.*(recommend|infinity)")
def test_each_is_registered_and_passes_gymnasiums_checker(family):
    check_env(gymnasium.make(family.env_id).unwrapped)


@pytest.mark.parametrize("seed", range(3))
def test_a_rollout_is_the_environments_episode_step_for_step(family, seed):
    rng = np.random.default_rng(seed)
    context, weights = family.draw_context(rng), family.draw_weights(rng)
    episodes = dataclasses.replace(family, batch=1).empty_episodes()
    family.roll_out(episodes, context, weights, family.sigma, np.random.default_rng(seed))

    env = gymnasium.make(family.env_id, context=context)
    env.unwrapped.np_random = rng = np.random.default_rng(seed)
    (state, _), done, states, rewards = env.reset(), False, [], []
    while not done:
        states.append(state)
        action = weights @ [*state, 1] + family.sigma * rng.standard_normal(family.action_size)
        state, reward, ended, out_of_time, _ = env.step(action)
        rewards.append(reward)
        done = ended or out_of_time
    assert episodes.lengths.tolist() == [len(rewards)]
    assert episodes.states[: len(states), 0] == pytest.approx(np.array(states), abs=1e-6)
    assert episodes.rewards[: len(rewards), 0] == pytest.approx(rewards, abs=1e-6)


@pytest.mark.parametrize(("mass", "arm"), [(0.1, 0.5), (2.0, 1.5), (1.3, 0.7)])
def test_cartpole_moves_as_gymnasiums_does(mass, arm):
    ours, theirs = make("cartpole", mass, arm), CartPoleEnv()
    theirs.masspole, theirs.length = mass, arm
    theirs.total_mass, theirs.polemass_length = 1 + mass, mass * arm
    theirs.state = ours.unwrapped.state.copy()
    rng, ended = np.random.default_rng(0), False
    while not ended:
        push = rng.uniform(-0.7, 1, 1)
        state, reward, ended, *_ = ours.step(push)
        assert (reward, ended) == theirs.step(int(push[0] > 0))[1:3]
        assert state == pytest.approx(theirs.state, abs=1e-12)


def test_navigation_clips_each_stride_and_ends_at_the_goal():
    env = make("navigation2d", 0.15, -0.05)
    state, reward, ended, *_ = env.step(np.array([5.0, -0.02]))
    assert [*state, reward, ended] == pytest.approx([0.1, -0.02, -(0.05**2 + 0.03**2), False])
    assert env.step(np.array([0.045, -0.025]))[2]


class SteadyHand:
    def standard_normal(self):
        return 0.0


# A friction of 0.14 slows the ball by 0.981 m/s², so 10 m takes from 4.43 to 5.19 m/s.
@pytest.mark.parametrize(
    ("speed", "left", "reward"),
    [(3, 10 - 9 / 1.962, -1), (4.45, 0, 0), (5.17, 0, 0), (5.21, 0, -100)],
)
def test_a_putt_stops_short_drops_or_overshoots(speed, left, reward):
    env = make("minigolf", 0.8, 0.14).unwrapped
    env.state, env.np_random = np.array([10.0]), SteadyHand()
    state, earned, ended, *_ = env.step(np.array([speed / 0.8]))
    assert (state[0], earned, ended) == (pytest.approx(left), reward, reward != -1)


def test_the_cheetah_pays_for_missing_its_velocity_and_for_torque():
    library("mujoco")
    _, reward, _, _, info = make("halfcheetah", 1.5).step(np.full(6, 0.5))
    assert reward == pytest.approx(-abs(info["x_velocity"] - 1.5) - 0.05 * 1.5)


def test_a_context_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="2 finite numbers"):
        make("minigolf", 0.8)
