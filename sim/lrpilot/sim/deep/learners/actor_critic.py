"""What PPO and A2C share: tanh networks, a rollout, and its advantages."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm

from lrpilot.sim.deep.learners.base import DISCOUNT, Learner, State, backed_up, chosen, mean_return
from lrpilot.sim.deep.learners.networks import Network, forward, network

VALUE_WEIGHT = 0.5
ENTROPY_WEIGHT = 0.01  # For discrete actions. Continuous ones get no bonus.
MAX_GRADIENT_NORM = 0.5


class Params(NamedTuple):
    actor: Network  # Its last output is the value, unless there is a critic.
    critic: Network | None
    log_std: Array  # Unused with discrete actions.


class Rollout(NamedTuple):
    observations: Array
    actions: Array
    log_probs: Array
    advantages: Array
    value_targets: Array


class ActorCritic(Learner):
    kind = "on-policy"
    trace_decay: ClassVar[float]  # λ of generalised advantage estimation.

    def first_params(self, key: Array) -> Params:
        actor_key, critic_key = jax.random.split(key)
        inputs, actions = self.environment.inputs, self.environment.actions
        shared = self.environment.task.pixels
        return Params(
            network(actor_key, inputs, self.width, actions + shared, output_gain=0.01),
            None if shared else network(critic_key, inputs, self.width, 1),
            jnp.zeros(actions),
        )

    def act(self, params: Params, observations: Array, key: Array) -> Array:
        outputs = self._policy(params, observations)
        if self.environment.task.continuous:
            return outputs + jnp.exp(params.log_std) * jax.random.normal(key, outputs.shape)
        return jax.random.categorical(key, outputs)

    def log_probs(self, params: Params, observations: Array, actions: Array) -> tuple[Array, Array]:
        """The actions' log probabilities, and the entropy that earns a bonus."""
        outputs = self._policy(params, observations)
        if self.environment.task.continuous:
            return norm.logpdf(actions, outputs, jnp.exp(params.log_std)).sum(-1), jnp.zeros(())
        logs = jax.nn.log_softmax(outputs)
        return chosen(logs, actions), -(jnp.exp(logs) * logs).sum(-1).mean()

    def loss(self, params: Params, rollout: Rollout, objective: Array, entropy: Array) -> Array:
        errors = _values(params, rollout.observations) - rollout.value_targets
        return VALUE_WEIGHT * jnp.mean(errors**2) - objective.mean() - ENTROPY_WEIGHT * entropy

    def collect(self, state: State) -> tuple[State, Rollout, Array]:
        """A rollout of `batch` transitions, and the mean return of the episodes that ended."""
        params, keys = state.params, jax.random.split(state.key, self.batch // self.copies + 1)
        copies, seen = self.environment.play(
            lambda observations, key: self.act(params, observations, key), state.copies, keys[1:]
        )
        values = _values(params, seen.observation)
        errors = backed_up(seen, _values(params, seen.next_observation)) - values
        advantages = discounted_sums(errors, DISCOUNT * self.trace_decay * ~seen.ended)
        log_probs, _ = self.log_probs(params, seen.observation, seen.action)
        rollout = Rollout(seen.observation, seen.action, log_probs, advantages, advantages + values)
        rollout = jax.tree.map(lambda column: jax.lax.collapse(column, 0, 2), rollout)
        return state._replace(copies=copies, key=keys[0]), rollout, mean_return(seen)

    def _policy(self, params: Params, observations: Array) -> Array:
        """Logits, or the means of continuous actions."""
        return forward(params.actor, observations, jnp.tanh)[..., : self.environment.actions]


def discounted_sums(terms: Array, discounts: Array) -> Array:
    """sums[t] = terms[t] + discounts[t] · sums[t + 1]."""

    def add(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        total = step[0] + step[1] * later
        return total, total

    return jax.lax.scan(add, jnp.zeros_like(terms[0]), (terms, discounts), reverse=True)[1]


def approximate_kl(log_ratios: Array) -> Array:
    """KL(old ‖ new) from log(new / old) of the old policy's actions, as PPO libraries log it."""
    return jnp.mean(jnp.expm1(log_ratios) - log_ratios)


def _values(params: Params, observations: Array) -> Array:
    return forward(params.critic or params.actor, observations, jnp.tanh)[..., -1]
