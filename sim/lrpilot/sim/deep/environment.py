"""Copies of a task that step together, with flat observations and actions from -1 to 1."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
from jax import Array

from lrpilot.sim.deep.tasks import Task

Policy = Callable[[Array, Array], Array]  # From observations and a key to actions.
EVALUATION_EPISODES = 64


class Copies(NamedTuple):
    states: Any
    observations: Array
    returns: Array  # Of the episodes under way.


class Transition(NamedTuple):
    observation: Array
    action: Array
    reward: Array  # Scaled.
    next_observation: Array  # Before any reset.
    terminated: Array
    ended: Array  # Terminated, or out of time.
    episode_return: Array  # Where an episode ended, and elsewhere 0.


class Environment:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._env, self._params = gymnax.make(task.env_id)
        self._space = self._env.action_space(self._params)
        self.inputs = math.prod(self._env.observation_space(self._params).shape)
        self.actions: int = self._space.shape[0] if task.continuous else self._space.n

    def reset(self, key: Array, count: int) -> Copies:
        observations, states = jax.vmap(self._env.reset)(jax.random.split(key, count))
        # With no weakly typed field, the first step and the later ones share one compilation.
        states = jax.tree.map(lambda field: field.astype(field.dtype), states)
        return Copies(states, _flat(observations), jnp.zeros(count))

    def step(self, copies: Copies, actions: Array, key: Array) -> tuple[Copies, Transition]:
        """A copy whose episode ends starts another."""
        controls = jnp.clip(actions, -1, 1) * self._space.high if self.task.continuous else actions
        observations, states, rewards, terminated, truncated, info = jax.vmap(self._env.step)(
            jax.random.split(key, len(actions)), copies.states, controls
        )
        ended, returns = terminated | truncated, copies.returns + rewards
        transition = Transition(
            copies.observations,
            actions,
            rewards * self.task.reward_scale,
            _flat(info["final_observation"]),
            terminated,
            ended,
            returns * ended,
        )
        return Copies(states, _flat(observations), returns * ~ended), transition

    def random_actions(self, observations: Array, key: Array) -> Array:
        if self.task.continuous:
            return jax.random.uniform(key, (len(observations), self.actions), minval=-1)
        return jax.random.randint(key, (len(observations),), 0, self.actions)

    def play(self, policy: Policy, copies: Copies, keys: Array) -> tuple[Copies, Transition]:
        """One step for each key. Transitions are indexed by step, then by copy."""

        def step(copies: Copies, key: Array) -> tuple[Copies, Transition]:
            return self._follow(policy, copies, key)

        return jax.lax.scan(step, copies, keys)

    def evaluate(self, policy: Policy, key: Array, episodes: int = EVALUATION_EPISODES) -> Array:
        """The mean return of fresh episodes, each played to its end."""

        def step(carry: tuple[Copies, Array, Array, Array]) -> tuple[Copies, Array, Array, Array]:
            copies, key, playing, returns = carry
            key, step_key = jax.random.split(key)
            copies, seen = self._follow(policy, copies, step_key)
            return copies, key, playing & ~seen.ended, returns + playing * seen.episode_return

        key, reset_key = jax.random.split(key)
        start = self.reset(reset_key, episodes), key, jnp.ones(episodes, bool), jnp.zeros(episodes)
        return jax.lax.while_loop(lambda carry: carry[2].any(), step, start)[3].mean()

    def _follow(self, policy: Policy, copies: Copies, key: Array) -> tuple[Copies, Transition]:
        action_key, step_key = jax.random.split(key)
        # A diverged network goes on acting, and earns what standing still does.
        return self.step(copies, jnp.nan_to_num(policy(copies.observations, action_key)), step_key)


def _flat(observations: Array) -> Array:
    return observations.reshape(len(observations), -1).astype(jnp.float32)
