"""What DQN and SAC share: a replay buffer, a target network, and one update for each step."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lrpilot.sim.deep.environment import Transition
from lrpilot.sim.deep.learners.base import Learner, State, mean_return

UPDATES_PER_DECISION = 50
CAPACITY = 100_000  # Transitions.
Q_STEP_SAMPLES = 128
RANDOM_STEPS = 250  # Of each copy, before the first update.


class Memory(NamedTuple):
    target: Any  # A slow copy of the parameters.
    buffer: Transition
    stored: Array  # Transitions so far, the overwritten ones included.


class ReplayLearner(Learner):
    kind = "off-policy"
    length_multiple = UPDATES_PER_DECISION
    target_share: ClassVar[float]  # How far the target follows at each update.

    @abstractmethod
    def explore(self, state: State, observations: Array, key: Array) -> Array:
        """The policy that fills the buffer."""

    @abstractmethod
    def loss(self, params: Any, target: Any, batch: Transition, key: Array) -> Array: ...

    @abstractmethod
    def values(self, params: Any, batch: Transition) -> Array:
        """Q of the actions that were taken."""

    @abstractmethod
    def targets(self, params: Any, target: Any, batch: Transition, key: Array) -> Array:
        """What those values are trained towards."""

    def start(self, key: Array) -> State:
        state = super().start(key)
        keys = jax.random.split(state.key, RANDOM_STEPS + 1)
        copies, seen = self.environment.play(
            self.environment.random_actions, state.copies, keys[1:]
        )
        rows = min(CAPACITY, (RANDOM_STEPS + self.length) * self.copies)
        buffer = jax.tree.map(lambda c: jnp.zeros((rows, *c.shape[2:]), c.dtype), seen)
        memory = _store(Memory(state.params, buffer, jnp.zeros((), int)), seen)
        return state._replace(copies=copies, key=keys[0], memory=memory)

    def advance(self, state: State, rate: Array) -> tuple[State, dict[str, Array]]:
        """Plays a stretch and then learns, so that the updates only read the buffer."""
        key, *keys = jax.random.split(state.key, 6)
        play_keys, update_keys = (jax.random.split(k, UPDATES_PER_DECISION) for k in keys[:2])
        copies, seen = self.environment.play(
            lambda observations, key: self.explore(state, observations, key),
            state.copies,
            play_keys,
        )
        target, buffer, stored = _store(state.memory, seen)
        filled = jnp.minimum(stored, len(buffer.reward))
        rows = jax.random.randint(keys[2], (UPDATES_PER_DECISION, self.batch), 0, filled)

        def update(carry: tuple[State, Any, Any], draw: tuple[Array, Array]) -> tuple[Any, None]:
            (state, target, _), (rows, key) = carry, draw
            gradient = jax.grad(self.loss)(state.params, target, _take(buffer, rows), key)
            after = self.descend(state, gradient, rate)
            target = optax.incremental_update(after.params, target, self.target_share)
            return (after, target, state.params), None

        start = state._replace(copies=copies, key=key, memory=None), target, state.params
        (state, target, before), _ = jax.lax.scan(update, start, (rows, update_keys))

        sample = _take(buffer, jax.random.randint(keys[3], (Q_STEP_SAMPLES,), 0, filled))
        values = self.values(before, sample)
        change = jnp.linalg.norm(self.values(state.params, sample) - values)
        q_step = change / jnp.linalg.norm(self.targets(before, target, sample, keys[4]) - values)
        state = state._replace(memory=Memory(target, buffer, stored))
        return state, {"q_step": q_step, "episode_return": mean_return(seen)}


def _take(buffer: Transition, rows: Array) -> Transition:
    return Transition(*(column[rows] for column in buffer))


def _store(memory: Memory, seen: Transition) -> Memory:
    seen = jax.tree.map(lambda column: jax.lax.collapse(column, 0, 2), seen)
    count = len(seen.reward)
    rows = (memory.stored + jnp.arange(count)) % len(memory.buffer.reward)
    buffer = jax.tree.map(lambda column, new: column.at[rows].set(new), memory.buffer, seen)
    return Memory(memory.target, buffer, memory.stored + count)
