"""PPO with a clipped objective (Schulman and others, 2017)."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lrpilot.sim.deep.learners.actor_critic import (
    MAX_GRADIENT_NORM,
    ActorCritic,
    Params,
    Rollout,
    approximate_kl,
)
from lrpilot.sim.deep.learners.base import Settings, State

EPOCHS, MINIBATCHES = 4, 4
CLIP = 0.2


class PPO(ActorCritic):
    usual = Settings(rate=3e-4, length=1000, batch=512)
    copies = batch_multiple = 16
    trace_decay = 0.95
    optimizer = optax.flatten(
        optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), optax.scale_by_adam(eps=1e-5))
    )

    def advance(self, state: State, rate: Array) -> tuple[State, dict[str, Array]]:
        state, rollout, episode_return = self.collect(state)
        keys = jax.random.split(state.key, EPOCHS + 1)
        orders = jax.vmap(lambda key: jax.random.permutation(key, self.batch))(keys[1:])

        def update(state: State, rows: Array) -> tuple[State, Array]:
            minibatch = jax.tree.map(lambda column: column[rows], rollout)
            gradient, kl = jax.grad(self._clipped_loss, has_aux=True)(state.params, minibatch)
            return self.descend(state, gradient, rate), kl

        minibatches = orders.reshape(EPOCHS * MINIBATCHES, -1)
        state, kls = jax.lax.scan(update, state._replace(key=keys[0]), minibatches)
        return state, {"kl": kls[-MINIBATCHES:].mean(), "episode_return": episode_return}

    def _clipped_loss(self, params: Params, rollout: Rollout) -> tuple[Array, Array]:
        log_probs, entropy = self.log_probs(params, rollout.observations, rollout.actions)
        log_ratios = log_probs - rollout.log_probs
        ratios, advantages = jnp.exp(log_ratios), rollout.advantages
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        clipped = jnp.clip(ratios, 1 - CLIP, 1 + CLIP)
        objective = jnp.minimum(ratios * advantages, clipped * advantages)
        return self.loss(params, rollout, objective, entropy), approximate_kl(log_ratios)
