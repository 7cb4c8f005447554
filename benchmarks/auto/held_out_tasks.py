"""TD tasks that played no part in shaping `auto`. Do not tune on them."""

import numpy as np
from scipy.stats import poisson

from benchmarks.auto.chain import Chain, as_tasks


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


def ring() -> Chain:
    """A drift round 50 places, with a prize of 0.01 at every tenth, through 6 waves and a bias."""
    shifts = {-1: 0.2, 0: 0.1, 1: 0.5, 3: 0.2}
    transition = sum(odds * np.roll(np.eye(50), shift, axis=1) for shift, odds in shifts.items())
    reward = np.tile(0.01 * (np.arange(50) % 10 == 0), (50, 1))
    angles = 2 * np.pi * np.outer(np.arange(50) / 50, (1, 2, 3, 5, 10, 15))
    features = np.c_[np.ones(50), np.cos(angles), np.sin(angles)]
    return Chain(transition, reward, features, np.eye(50)[0], 25)


HELD_OUT = as_tasks(inventory, machine, ring)
