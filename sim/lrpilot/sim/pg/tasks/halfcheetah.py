"""HalfCheetah that should run at a goal velocity, the context. It needs the mujoco extra."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.random import Generator

from lrpilot.sim.pg.tasks.family import Array, Episodes, Family

CONTROL_COST = 0.05
# Gymnasium observes 8 positions, then 9 velocities that are ten times as large.
STATE_SCALE = np.repeat([1.0, 0.1], [8, 9])


class GoalVelocity(gymnasium.Env[Array, Array]):
    """HalfCheetah-v5 with the reward −|velocity − goal| less a control cost."""

    def __init__(self, context: Sequence[float] = (1.0,)) -> None:
        (self.goal,) = context
        self.body = _make_body()
        self.observation_space = self.body.observation_space
        self.action_space = self.body.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.body.np_random = self.np_random
        return self.body.reset()[0] * STATE_SCALE, {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        torque = np.clip(action, -1, 1)
        state, _, _, _, info = self.body.step(torque)
        reward = -abs(info["x_velocity"] - self.goal) - CONTROL_COST * (torque @ torque)
        return state * STATE_SCALE, float(reward), False, False, info


def _make_body() -> gymnasium.Env[Any, Any]:
    """MuJoCo would write its warnings about Gymnasium's model to a file in the current folder."""
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(logging.getLogger(__name__).info)
    try:
        return gymnasium.make("HalfCheetah-v5").unwrapped
    finally:
        mujoco.set_mju_user_warning(handler)


_shared_env = functools.cache(GoalVelocity)


def roll_out(
    episodes: Episodes, context: Array, weights: Array, sigma: float, rng: Generator
) -> None:
    env = _shared_env()
    env.goal, env.np_random = context[0], rng
    length, batch = episodes.rewards.shape
    episodes.lengths[:] = length
    gain, bias = weights[:, :-1], weights[:, -1]
    for episode in range(batch):
        state, _ = env.reset()
        episodes.noise[:, episode] = noise = rng.standard_normal((length, len(bias)))
        for t, offset in enumerate(bias + sigma * noise):
            episodes.states[t, episode] = state
            state, episodes.rewards[t, episode], *_ = env.step(gain @ state + offset)


FAMILY = Family(
    name="halfcheetah",
    env_id="lrpilot/HalfCheetah-v0",
    entry_point=GoalVelocity,
    extra="mujoco",
    context_ranges=((0.0, 2.0),),
    state_size=17,
    action_size=6,
    roll_out=roll_out,
    length=30,
    batch=10,
    sigma=0.5,
    updates=10,
    largest_step={"natural": 6.0, "plain": 0.1},
    explore_runs=600,
    tuning_contexts=16,
    test_contexts=60,
)
