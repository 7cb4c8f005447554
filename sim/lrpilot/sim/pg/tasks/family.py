"""A family of tasks that differ by a context ω, and the experiment's settings for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[np.float64]
Lengths = NDArray[np.int64]
Range = tuple[float, float]


class Episodes(NamedTuple):
    """A batch under the policy a = W·[s; 1] + σ·ε. Entries past an episode's length are unset."""

    states: Array  # [time, episode, state]
    noise: Array  # ε: [time, episode, action]
    rewards: Array  # [time, episode]
    lengths: Lengths  # [episode]


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    env_id: str
    entry_point: str | Callable[..., Any]
    extra: str = "sim"  # What must be installed.
    context_ranges: tuple[Range, ...]
    state_size: int
    action_size: int
    # Fills the episodes in, given the context, W, σ and a generator.
    roll_out: Callable[[Episodes, Array, Array, float, Generator], None]

    length: int  # Steps an episode, at most.
    batch: int  # Episodes an update.
    sigma: float
    updates: int
    largest_step: dict[str, float]  # By update rule.
    weight_ranges: tuple[Range, ...] | None = None  # For θ₀. None: N(0, 0.1²).

    # Default budgets, in learners.
    explore_runs: int = 2000
    tuning_contexts: int = 200
    test_contexts: int = 500

    def draw_context(self, rng: Generator) -> Array:
        return _uniform(self.context_ranges, rng)

    def draw_weights(self, rng: Generator) -> Array:
        shape = (self.action_size, self.state_size + 1)
        if self.weight_ranges is None:
            return rng.normal(0, 0.1, shape)
        return _uniform(self.weight_ranges, rng).reshape(shape)

    def empty_episodes(self) -> Episodes:
        shape = (self.length, self.batch)
        return Episodes(
            np.empty((*shape, self.state_size)),
            np.empty((*shape, self.action_size)),
            np.empty(shape),
            np.empty(self.batch, np.int64),
        )


def _uniform(ranges: tuple[Range, ...], rng: Generator) -> Array:
    low, high = np.transpose(ranges)
    return np.asarray(rng.uniform(low, high))
