"""What a TD task is: a stream of episodes under a fixed policy, seen through features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
DISCOUNT = 0.95


class Episode(NamedTuple):
    features: Floats  # A row for each state, the last included: one more than there are rewards.
    rewards: Floats


def make_episode(features: Floats, rewards: Floats, terminated: bool) -> Episode:
    """A terminal state is worth nothing. A state where time ran out keeps its estimate."""
    if terminated:
        features[-1] = 0.0
    return Episode(features, rewards)


class ExpectedUpdate(NamedTuple):
    """The mean TD update of one step is b − Aθ, with A = E[φ(φ − γφ′)ᵀ] and b = E[rφ]."""

    a: Floats
    b: Floats

    def neu(self, theta: Floats) -> float:
        """The norm of the expected update: zero at TD's fixed point."""
        return float(np.linalg.norm(self.a @ theta - self.b))


@dataclass(frozen=True)
class Task:
    name: str
    dimension: int  # The number of features.
    stream: Callable[[np.random.Generator], Iterator[Episode]]  # Endless.
    exact: Callable[[], ExpectedUpdate] | None = None  # Without it, test episodes estimate A and b.
    # Test episodes for each training episode. At 20, their noise is about a fifth of LSTD's error.
    test_ratio: int = 20
    reward_scale: float = 1.0

    def episodes(self, rng: np.random.Generator) -> Iterator[Episode]:
        for features, rewards in self.stream(rng):
            yield Episode(features, rewards * self.reward_scale)
