"""FrozenLake-v1 (4×4) under random moves, with one-hot features.

When all four moves are equally likely, slipping sideways changes nothing, so it is left out.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lrpilot.sim.td.compiling import compiled
from lrpilot.sim.td.features import one_hot
from lrpilot.sim.td.task import DISCOUNT, Episode, ExpectedUpdate, Floats, Task, make_episode

STEPS = 100
SIDE, CELLS, GOAL = 4, 16, 15
TERMINAL = np.isin(np.arange(CELLS), (5, 7, 11, 12, GOAL))
MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))  # Left, down, right and up, as in Gymnasium.
NEXT_CELL = np.array(
    [
        [np.ravel_multi_index(np.add(cell, move), (SIDE, SIDE), mode="clip") for move in MOVES]
        for cell in np.ndindex(SIDE, SIDE)
    ]
)


@compiled()
def rollout(draws: Floats) -> tuple[NDArray[np.int64], Floats, bool]:
    """Cells, rewards and whether a hole or the goal ended it. Each draw's quarter is its move."""
    cells = np.zeros(len(draws) + 1, np.int64)
    steps = 0
    while steps < len(draws) and not TERMINAL[cells[steps]]:
        cells[steps + 1] = NEXT_CELL[cells[steps], int(4 * draws[steps])]
        steps += 1
    rewards = np.zeros(steps)
    rewards[-1] = cells[steps] == GOAL
    return cells[: steps + 1], rewards, TERMINAL[cells[steps]]


def stream(rng: np.random.Generator) -> Iterator[Episode]:
    while True:
        cells, rewards, terminated = rollout(rng.random(STEPS))
        yield make_episode(one_hot(cells, CELLS), rewards, terminated)


def exact() -> ExpectedUpdate:
    transition = np.eye(CELLS)[NEXT_CELL].mean(axis=1)
    continuing = transition * ~TERMINAL
    visits = np.sum([np.linalg.matrix_power(continuing, t)[0] for t in range(STEPS)], axis=0)
    share = visits / visits.sum()
    return ExpectedUpdate(
        share[:, None] * (np.eye(CELLS) - DISCOUNT * continuing), share * transition[:, GOAL]
    )


TASK = Task("FrozenLake", CELLS, stream, exact)
