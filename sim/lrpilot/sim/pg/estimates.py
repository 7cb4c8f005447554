"""The return and its gradient, estimated from a batch of episodes of a linear Gaussian policy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lrpilot.sim.pg.tasks.family import Array, Family, Lengths

DISCOUNT = 0.99
RIDGE = 1e-3  # Added to the Fisher matrix's diagonal.


class Estimates(NamedTuple):
    """One row for each learner. Vectors are W, flattened."""

    context: Array
    params: Array
    episode_return: Array
    gradient: Array
    natural_gradient: Array
    fisher: Array  # The block that every action's row of W shares.


def estimate(
    family: Family, contexts: Array, weights: Array, generators: Sequence[Generator]
) -> Estimates:
    count, actions, inputs = weights.shape
    returns = np.empty(count)
    scores = np.zeros((count, actions, inputs))
    moments = np.zeros((count, inputs, inputs))
    episodes = family.empty_episodes()
    for i, rng in enumerate(generators):
        family.roll_out(episodes, contexts[i], weights[i], family.sigma, rng)
        returns[i] = _accumulate(*episodes, scores[i], moments[i])

    gradient = scores / (family.batch * family.sigma)
    fisher = moments / family.sigma**2 + RIDGE * np.eye(inputs)
    natural = np.linalg.solve(fisher, gradient.transpose(0, 2, 1)).transpose(0, 2, 1)

    def rows(matrices: NDArray[Any]) -> Array:
        return matrices.reshape(count, -1)

    return Estimates(contexts, rows(weights), returns, rows(gradient), rows(natural), fisher)


@numba.njit(error_model="numpy")
def _accumulate(
    states: Array, noise: Array, rewards: Array, lengths: Lengths, scores: Array, moments: Array
) -> float:
    """Return the mean discounted return, and fill in two statistics of φ = [s; 1].

    `scores` is the sum of γᵗ·A·ε·φᵀ over all steps, where A is the reward-to-go less its mean
    at that time. `moments` is the mean of φ·φᵀ.
    """
    length, batch, size = states.shape
    to_go = np.zeros(batch)
    phi = np.empty(size + 1)
    phi[size] = 1.0
    baseline, steps = 0.0, 0
    for t in range(length - 1, -1, -1):
        total, running = 0.0, 0
        for episode in range(batch):
            if t < lengths[episode]:
                to_go[episode] = rewards[t, episode] + DISCOUNT * to_go[episode]
                total += to_go[episode]
                running += 1
        if running == 0:
            continue
        baseline, steps, weight = total / running, steps + running, DISCOUNT ** float(t)
        for episode in range(batch):
            if t >= lengths[episode]:
                continue
            for i in range(size):
                phi[i] = states[t, episode, i]
            advantage = weight * (to_go[episode] - baseline)
            for i in range(size + 1):
                for a in range(noise.shape[2]):
                    scores[a, i] += advantage * noise[t, episode, a] * phi[i]
                for j in range(i + 1):
                    moments[i, j] += phi[i] * phi[j]
    for i in range(size + 1):
        for j in range(i + 1):
            moments[i, j] = moments[j, i] = moments[i, j] / steps
    return baseline
