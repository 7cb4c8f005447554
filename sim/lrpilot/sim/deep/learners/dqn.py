"""DQN (Mnih and others, 2015), with a target network that follows smoothly."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lrpilot.sim.deep.environment import Transition
from lrpilot.sim.deep.learners.base import Settings, State, backed_up, chosen
from lrpilot.sim.deep.learners.networks import Network, forward, network
from lrpilot.sim.deep.learners.replay import ReplayLearner

FINAL_EPSILON = 0.05
EXPLORING_SHARE = 0.2  # Of the run, over which ε falls from 1.


class DQN(ReplayLearner):
    usual = Settings(rate=1e-4, length=10_000, batch=32)
    continuous = False
    copies = 4
    target_share = 0.01
    optimizer = optax.flatten(optax.scale_by_adam())

    def first_params(self, key: Array) -> Network:
        return network(key, self.environment.inputs, self.width, self.environment.actions)

    def act(self, params: Network, observations: Array, key: Array) -> Array:
        return forward(params, observations).argmax(-1)

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        progress = state.memory.stored / (self.copies * self.length)
        epsilon = jnp.maximum(1 - progress / EXPLORING_SHARE, FINAL_EPSILON)
        coin_key, action_key = jax.random.split(key)
        return jnp.where(
            jax.random.bernoulli(coin_key, epsilon, (len(observations),)),
            self.environment.random_actions(observations, action_key),
            self.act(state.params, observations, key),
        )

    def values(self, params: Network, batch: Transition) -> Array:
        return chosen(forward(params, batch.observation), batch.action)

    def targets(self, params: Network, target: Network, batch: Transition, key: Array) -> Array:
        return backed_up(batch, forward(target, batch.next_observation).max(-1))

    def loss(self, params: Network, target: Network, batch: Transition, key: Array) -> Array:
        targets = self.targets(params, target, batch, key)
        return jnp.mean(optax.huber_loss(self.values(params, batch), targets))
