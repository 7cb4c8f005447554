"""One definition of a task's dynamics, used twice: compiled for batches, and by Gymnasium."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numba
import numpy as np
from numpy.random import Generator

from lrpilot.sim.pg.tasks.family import Array, Episodes, Family, Lengths, Range

State = tuple[float, ...]


@dataclass(frozen=True)
class Dynamics:
    """Plain functions that Numba can compile."""

    start: Callable[[Generator], State]
    # (state, action, context, generator) → the next state, the reward, and whether it is the end.
    move: Callable[[Array, Array, Array, Generator], tuple[State, float, bool]]
    context_ranges: tuple[Range, ...]
    state_ranges: tuple[Range, ...]
    action_ranges: tuple[Range, ...]

    def family(self, **settings: Any) -> Family:
        return Family(
            entry_point=self.make_env,
            context_ranges=self.context_ranges,
            state_size=len(self.state_ranges),
            action_size=len(self.action_ranges),
            roll_out=self.roll_out,
            **settings,
        )

    def roll_out(
        self, episodes: Episodes, context: Array, weights: Array, sigma: float, rng: Generator
    ) -> None:
        _compile(self)(*episodes, context, weights, sigma, rng)

    def make_env(self, context: Sequence[float] | None = None) -> "ContextualEnv":
        return ContextualEnv(self, context)


@functools.cache
def _compile(dynamics: Dynamics) -> Callable[..., None]:
    start = numba.njit(inline="always")(dynamics.start)
    move = numba.njit(inline="always")(dynamics.move)
    state_size, action_size = len(dynamics.state_ranges), len(dynamics.action_ranges)

    def roll_out(
        states: Array,
        noise: Array,
        rewards: Array,
        lengths: Lengths,
        context: Array,
        weights: Array,
        sigma: float,
        rng: Generator,
    ) -> None:
        length, batch = rewards.shape
        action = np.empty(action_size)
        for episode in range(batch):
            lengths[episode] = length
            for i, value in enumerate(start(rng)):
                states[0, episode, i] = value
        # Time is the outer loop so that the processor can overlap the steps of many episodes.
        for t in range(length):
            for episode in range(batch):
                if t >= lengths[episode]:
                    continue
                for a in range(action_size):
                    noise[t, episode, a] = rng.standard_normal()
                    action[a] = weights[a, state_size] + sigma * noise[t, episode, a]
                    for i in range(state_size):
                        action[a] += weights[a, i] * states[t, episode, i]
                state, reward, ended = move(states[t, episode], action, context, rng)
                rewards[t, episode] = reward
                if ended:
                    lengths[episode] = t + 1
                elif t + 1 < length:
                    for i in range(state_size):
                        states[t + 1, episode, i] = state[i]

    compiled: Callable[..., None] = numba.njit(error_model="numpy")(roll_out)
    return compiled


class ContextualEnv(gymnasium.Env[Array, Array]):
    """The task for one context: the given one, or the middle of the family's range."""

    def __init__(self, dynamics: Dynamics, context: Sequence[float] | None) -> None:
        self.dynamics = dynamics
        middle = np.mean(dynamics.context_ranges, axis=1)
        self.context = middle if context is None else np.array(context, float)
        if self.context.shape != middle.shape or not np.isfinite(self.context).all():
            raise ValueError(f"context must hold {middle.size} finite numbers, not {context!r}")
        self.observation_space = _box(dynamics.state_ranges)
        self.action_space = _box(dynamics.action_ranges)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.array(self.dynamics.start(self.np_random))
        return self.state.copy(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        state, reward, ended = self.dynamics.move(self.state, action, self.context, self.np_random)
        self.state = np.array(state, float)
        return self.state.copy(), float(reward), bool(ended), False, {}


def _box(ranges: tuple[Range, ...]) -> gymnasium.Space[Any]:
    low, high = np.array(ranges, float).T
    return gymnasium.spaces.Box(low, high, dtype=np.float64)
