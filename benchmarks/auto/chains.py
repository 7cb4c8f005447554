"""TD tasks that were held out while `auto`'s constants were tuned.

Each is a finite Markov chain, so its expected update is exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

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


@njit(cache=True)
def _walk(first: Floats, following: Floats, draws: Floats) -> NDArray[np.int64]:
    states = np.empty(len(draws), np.int64)
    odds, count = first, 0
    while count < len(draws) and odds[-1]:
        states[count] = np.searchsorted(odds, draws[count] * odds[-1], side="right")
        odds = following[states[count]]
        count += 1
    return states[:count]


def _random_moves(rows: int, columns: int) -> Floats:
    transition = np.zeros((rows * columns,) * 2)
    for state, cell in enumerate(np.ndindex(rows, columns)):
        for move in MOVES:
            to = np.ravel_multi_index(np.add(cell, move), (rows, columns), mode="clip")
            transition[state, to] += 1 / len(MOVES)
    return transition


def boyan() -> Chain:
    """13 states, left by one or two at a time, seen through 4 overlapping triangles."""
    transition = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    transition[1, 0] = 1.0
    reward = np.full((13, 13), -3.0)
    reward[1, 0] = -2.0
    features = np.maximum(0, 1 - abs(np.c_[:13] / 4 - np.arange(4)))
    return Chain(transition, reward, features, np.eye(13)[12], 13)


def cliff() -> Chain:
    """A 4×12 table under random moves. A step costs 1; a fall costs 100 and ends the episode."""
    transition = _random_moves(4, 12)
    transition[37:] = 0.0
    reward = np.full((48, 48), -1.0)
    reward[:, 37:47] = -100.0
    start = np.r_[np.full(37, 1 / 37), np.zeros(11)]
    return Chain(transition, reward, np.eye(48), start, 100)


def puddle() -> Chain:
    """A 16×16 field with a costly puddle, under random moves, through four offset tilings."""
    transition = _random_moves(16, 16)
    transition[-1] = 0.0
    cells = np.array(list(np.ndindex(16, 16)))
    depth = np.maximum(0, 4 - np.linalg.norm(cells - (6, 9), axis=1))
    tilings = [np.eye(25)[(cells + offset) // 4 @ (5, 1)] for offset in range(4)]
    start = np.r_[np.full(255, 1 / 255), 0]
    return Chain(transition, np.tile(-1 - 10 * depth, (256, 1)), np.hstack(tilings), start, 100)


def queue() -> Chain:
    """The holding cost of a queue of up to 40, through a cubic with features of up to 8."""
    transition = 0.45 * np.eye(41, k=1) + 0.55 * np.eye(41, k=-1)
    transition[0, 0], transition[40, 40] = 0.55, 0.45
    lengths = np.arange(41.0)
    features = np.vander(lengths / 20, 4)
    start = np.where(lengths < 20, 1 / 20, 0)
    return Chain(transition, np.tile(-lengths, (41, 1)), features, start, 50)


UNSEEN = {
    build.__name__.title(): build().task(build.__name__.title())
    for build in (boyan, cliff, puddle, queue)
}
