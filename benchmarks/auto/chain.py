"""A TD task made from a finite Markov chain, whose expected update is exact."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lrpilot.sim.td.compiling import compiled
from lrpilot.sim.td.task import DISCOUNT, Episode, ExpectedUpdate, Floats, Task, make_episode

MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))


@dataclass(frozen=True)
class Chain:
    transition: Floats  # [from, to]. A terminal state's row is zero.
    reward: Floats  # [from, to]
    features: Floats  # [state, feature]
    start: Floats
    steps: int

    def task(self, name: str) -> Task:
        return Task(name, self.features.shape[1], self.stream, self.exact)

    def stream(self, rng: np.random.Generator) -> Iterator[Episode]:
        first, following = self.start.cumsum(), self.transition.cumsum(axis=1)
        while True:
            states = _walk(first, following, rng.random(self.steps + 1))
            rewards = self.reward[states[:-1], states[1:]]
            yield make_episode(self.features[states], rewards, not following[states[-1], -1])

    def exact(self) -> ExpectedUpdate:
        continuing = self.transition * self.transition.any(axis=1)
        present, visits = self.start, np.zeros_like(self.start)
        for _ in range(self.steps):
            present, visits = present @ continuing, visits + present
        weighted = self.features.T * visits / visits.sum()
        return ExpectedUpdate(
            weighted @ (self.features - DISCOUNT * continuing @ self.features),
            weighted @ (self.transition * self.reward).sum(axis=1),
        )


@compiled()
def _walk(first: Floats, following: Floats, draws: Floats) -> NDArray[np.int64]:
    states = np.empty(len(draws), np.int64)
    odds, count = first, 0
    while count < len(draws) and odds[-1]:
        states[count] = np.searchsorted(odds, draws[count] * odds[-1], side="right")
        odds = following[states[count]]
        count += 1
    return states[:count]


def random_moves(rows: int, columns: int) -> Floats:
    transition = np.zeros((rows * columns,) * 2)
    for state, cell in enumerate(np.ndindex(rows, columns)):
        for move in MOVES:
            to = np.ravel_multi_index(np.add(cell, move), (rows, columns), mode="clip")
            transition[state, to] += 1 / len(MOVES)
    return transition


def as_tasks(*builders: Callable[[], Chain]) -> dict[str, Task]:
    return {build.__name__.title(): build().task(build.__name__.title()) for build in builders}
