"""Soft actor-critic with a learned temperature (Haarnoja and others, 2018)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.stats import norm

from lrpilot.sim.deep.environment import Transition
from lrpilot.sim.deep.learners.base import Settings, State, backed_up
from lrpilot.sim.deep.learners.networks import Network, forward, network
from lrpilot.sim.deep.learners.replay import ReplayLearner

LOG_STD_RANGE = (-20, 2)


class Params(NamedTuple):
    actor: Network
    critics: list[Network]
    log_temperature: Array


class SAC(ReplayLearner):
    """Actor, critics and temperature share one rate, as in Stable-Baselines3."""

    usual = Settings(rate=3e-4, length=10_000, batch=64)
    continuous = True
    copies = 1
    target_share = 0.005
    optimizer = optax.flatten(optax.scale_by_adam())

    def first_params(self, key: Array) -> Params:
        actor_key, *critic_keys = jax.random.split(key, 3)
        inputs, actions = self.environment.inputs, self.environment.actions
        return Params(
            network(actor_key, inputs, self.width, 2 * actions, output_gain=0.1),
            [network(key, inputs + actions, self.width, 1, output_gain=0.1) for key in critic_keys],
            jnp.log(jnp.float32(self.environment.task.reward_scale)),  # 1, in the task's own units.
        )

    def act(self, params: Params, observations: Array, key: Array) -> Array:
        return jnp.tanh(forward(params.actor, observations)[:, : self.environment.actions])

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        return _sample(state.params.actor, observations, key)[0]

    def values(self, params: Params, batch: Transition) -> Array:
        return _values(params.critics, batch.observation, batch.action)

    def targets(self, params: Params, target: Params, batch: Transition, key: Array) -> Array:
        later, _ = _soft_value(params, target.critics, batch.next_observation, key)
        return stop_gradient(backed_up(batch, later))

    def loss(self, params: Params, target: Params, batch: Transition, key: Array) -> Array:
        """The three losses' sum. Each reaches only its own parameters."""
        critic_key, actor_key = jax.random.split(key)
        errors = self.values(params, batch) - self.targets(params, target, batch, critic_key)
        value, log_probs = _soft_value(
            params, stop_gradient(params.critics), batch.observation, actor_key
        )
        spare_entropy = stop_gradient(self.environment.actions - log_probs.mean())
        return jnp.mean(errors**2) - value.mean() + params.log_temperature * spare_entropy


def _sample(actor: Network, observations: Array, key: Array) -> tuple[Array, Array]:
    """Actions from the squashed Gaussian, and their log densities."""
    means, log_stds = jnp.split(forward(actor, observations), 2, axis=-1)
    log_stds, noise = jnp.clip(log_stds, *LOG_STD_RANGE), jax.random.normal(key, means.shape)
    actions = jnp.tanh(means + jnp.exp(log_stds) * noise)
    return actions, (norm.logpdf(noise) - log_stds - jnp.log(1 - actions**2 + 1e-6)).sum(-1)


def _values(critics: list[Network], observations: Array, actions: Array) -> Array:
    inputs = jnp.concatenate([observations, actions], axis=-1)
    return jnp.stack([forward(critic, inputs)[:, 0] for critic in critics])


def _soft_value(
    params: Params, critics: list[Network], observations: Array, key: Array
) -> tuple[Array, Array]:
    actions, log_probs = _sample(params.actor, observations, key)
    temperature = stop_gradient(jnp.exp(params.log_temperature))
    return _values(critics, observations, actions).min(0) - temperature * log_probs, log_probs
