"""TD tasks that, with the paper's three, were used to choose `auto`'s constants."""

import numpy as np

from benchmarks.auto.chain import Chain, as_tasks, random_moves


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
    transition = random_moves(4, 12)
    transition[37:] = 0.0
    reward = np.full((48, 48), -1.0)
    reward[:, 37:47] = -100.0
    start = np.r_[np.full(37, 1 / 37), np.zeros(11)]
    return Chain(transition, reward, np.eye(48), start, 100)


def puddle() -> Chain:
    """A 16×16 field with a costly puddle, under random moves, through four offset tilings."""
    transition = random_moves(16, 16)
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


def rooms() -> Chain:
    """Four rooms on a 9×9 grid, with a reward of 1 at one exit, through 25 Gaussian bumps."""
    cells = np.array(list(np.ndindex(9, 9)))
    wall = (cells == 4).any(axis=1) & ~np.isin(cells, (1, 7)).any(axis=1)
    transition = random_moves(9, 9)
    transition += np.diag(transition[:, wall].sum(axis=1))  # A move into a wall goes nowhere.
    transition[:, wall] = transition[wall] = transition[-1] = 0.0
    reward = np.tile(np.eye(81)[-1], (81, 1))
    centres = 2 * np.array(list(np.ndindex(5, 5)))
    features = np.exp(-((cells[:, None] - centres) ** 2).sum(axis=2) / 4)
    start = ~wall & (np.arange(81) < 80)
    return Chain(transition, reward, features, start / start.sum(), 100)


def gambler() -> Chain:
    """Stakes of 1 to 5 at odds of 0.45, until ruin or 60, with capital seen in groups of five."""
    transition = np.zeros((61, 61))
    for capital in range(1, 60):
        stakes = np.arange(1, min(5, capital, 60 - capital) + 1)
        transition[capital, capital + stakes] = 0.45 / len(stakes)
        transition[capital, capital - stakes] = 0.55 / len(stakes)
    reward = np.arange(61.0) - np.c_[:61]
    features = np.eye(12)[np.minimum(np.arange(61) // 5, 11)]
    return Chain(transition, reward, features, np.r_[0, np.full(59, 1 / 59), 0], 100)


TUNING = as_tasks(boyan, cliff, puddle, queue, rooms, gambler)
