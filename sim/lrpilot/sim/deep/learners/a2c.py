"""A2C: one step of RMSprop on each small rollout (Mnih and others, 2016)."""

import jax
import optax
from jax import Array

from lrpilot.sim.deep.learners.actor_critic import (
    MAX_GRADIENT_NORM,
    ActorCritic,
    Params,
    approximate_kl,
)
from lrpilot.sim.deep.learners.base import Settings, State


class A2C(ActorCritic):
    usual = Settings(rate=7e-4, length=10_000, batch=40)
    copies = batch_multiple = 8
    trace_decay = 1.0
    optimizer = optax.flatten(
        optax.chain(
            optax.clip_by_global_norm(MAX_GRADIENT_NORM),
            optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False),
        )
    )

    def advance(self, state: State, rate: Array) -> tuple[State, dict[str, Array]]:
        state, rollout, episode_return = self.collect(state)

        def loss(params: Params) -> Array:
            log_probs, entropy = self.log_probs(params, rollout.observations, rollout.actions)
            return self.loss(params, rollout, log_probs * rollout.advantages, entropy)

        state = self.descend(state, jax.grad(loss)(state.params), rate)
        after, _ = self.log_probs(state.params, rollout.observations, rollout.actions)
        kl = approximate_kl(after - rollout.log_probs)
        return state, {"kl": kl, "episode_return": episode_return}
