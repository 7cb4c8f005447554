"""TD tasks that were first run after `auto`'s constants were fixed. Do not tune on them."""

import numpy as np
from scipy.stats import poisson

from benchmarks.auto.chain import Chain, as_tasks, random_moves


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


def inventory() -> Chain:
    """A stock of up to 30, refilled when under 8, with profits in hundreds, through 8 cosines."""
    stock = np.arange(31)
    filled = np.where(stock < 8, 30, stock)
    sold = filled[:, None] - stock
    transition = poisson.pmf(sold, 5)
    transition[:, 0] = poisson.sf(filled - 1, 5)
    reward = 100.0 * sold - 5 * stock - np.c_[60 * (filled - stock) + 200 * (stock < 8)]
    features = np.cos(np.pi * np.outer(stock / 30, np.arange(8)))
    return Chain(transition, reward, features, np.full(31, 1 / 31), 30)


def machine() -> Chain:
    """40 stages of wear, with rare breakdowns that cost 500, through 30 random bits."""
    wear = np.arange(40)
    breaks = 0.0005 * wear
    transition = (1 - np.c_[breaks]) * (0.6 * np.eye(40) + 0.4 * np.roll(np.eye(40), 1, axis=1))
    transition = np.pad(np.c_[transition, breaks], ((0, 1), (0, 0)))
    reward = np.tile(np.r_[1 - wear / 40, -500], (41, 1))
    features = np.random.default_rng(0).random((41, 30)) < 0.2
    return Chain(transition, reward, features.astype(float), np.r_[np.full(40, 1 / 40), 0], 40)


HELD_OUT = as_tasks(rooms, gambler, inventory, machine)
