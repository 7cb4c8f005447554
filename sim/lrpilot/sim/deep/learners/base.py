"""What every learner is: pure functions of a state, which the trainer jits."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from lrpilot.sim.deep.environment import Copies, Environment, Transition

DISCOUNT = 0.99


class Settings(NamedTuple):
    rate: float  # Stable-Baselines3's default.
    length: int  # Rollouts, or updates if off-policy.
    batch: int  # Transitions in each.


class State(NamedTuple):
    params: Any
    optimizer_state: Any
    copies: Copies
    key: Array
    memory: Any = None  # What else an off-policy learner keeps.


class Learner(ABC):
    kind: ClassVar[Literal["on-policy", "off-policy"]]
    usual: ClassVar[Settings]
    copies: ClassVar[int]  # Of the environment.
    length_multiple: ClassVar[int] = 1  # The length that lies between two decisions.
    batch_multiple: ClassVar[int] = 1
    continuous: ClassVar[bool | None] = None  # The actions that it takes; None for either kind.
    optimizer: ClassVar[optax.GradientTransformation]  # Without a rate.

    def __init__(self, environment: Environment, length: int, batch: int, width: int) -> None:
        self.environment, self.length, self.batch, self.width = environment, length, batch, width

    def start(self, key: Array) -> State:
        key, params_key, reset_key = jax.random.split(key, 3)
        params, copies = (
            self.first_params(params_key),
            self.environment.reset(reset_key, self.copies),
        )
        return State(params, self.optimizer.init(params), copies, key)

    @abstractmethod
    def first_params(self, key: Array) -> Any: ...

    @abstractmethod
    def act(self, params: Any, observations: Array, key: Array) -> Array:
        """The policy that is evaluated."""

    @abstractmethod
    def advance(self, state: State, rate: Array) -> tuple[State, dict[str, Array]]:
        """Train until the next decision, and return the keywords for `Run.step`."""

    def descend(self, state: State, gradient: Any, rate: Array) -> State:
        direction, optimizer_state = self.optimizer.update(gradient, state.optimizer_state)
        params = optax.tree.add_scale(state.params, -rate, direction)
        return state._replace(params=params, optimizer_state=optimizer_state)


def backed_up(transitions: Transition, next_values: Array) -> Array:
    """The one-step target. An episode that only ran out of time still has a future."""
    return transitions.reward + DISCOUNT * next_values * ~transitions.terminated


def mean_return(transitions: Transition) -> Array:
    """Of the episodes that ended; NaN if none did."""
    return transitions.episode_return.sum() / transitions.ended.sum()


def chosen(values: Array, actions: Array) -> Array:
    """Each row's value for its discrete action."""
    return jnp.sum(values * jax.nn.one_hot(actions, values.shape[-1]), axis=-1)
