"""TD(0), and LSTD as the best that the same episodes allow."""

import numpy as np

# Numba's np.dot loads SciPy's BLAS on first use, which is too late for a limit on its threads.
from scipy.linalg import lu_factor, lu_solve

from lrpilot.sim.td.compiling import compiled
from lrpilot.sim.td.task import DISCOUNT, Episode, ExpectedUpdate, Floats

# Sums may be reordered, to vectorise. Infinity and NaN keep their meaning.
VECTORISED = {"reassoc", "contract"}
# Added to the diagonal of A's sum, which is singular along features that were never seen.
RIDGE = 1e-3


@compiled(fastmath=VECTORISED)
def td_episode(thetas: Floats, rates: Floats, features: Floats, rewards: Floats) -> None:
    """Train each row of `thetas`, in place and at its own rate, on one episode."""
    for t in range(len(rewards)):
        now, following = features[t], features[t + 1]
        for learner in range(len(rates)):
            theta = thetas[learner]
            error = rewards[t]
            for i in range(len(theta)):
                error += (DISCOUNT * following[i] - now[i]) * theta[i]
            step = rates[learner] * error
            for i in range(len(theta)):
                theta[i] += step * now[i]


class Moments:
    """The sums behind A and b, over the episodes added so far."""

    def __init__(self, dimension: int) -> None:
        self.a = np.zeros((dimension, dimension))
        self.b = np.zeros(dimension)
        self.steps = 0

    def add(self, episode: Episode) -> None:
        _add_moments(self.a, self.b, *episode)
        self.steps += len(episode.rewards)

    def lstd(self) -> Floats:
        """The θ at which these episodes' TD updates sum to zero."""
        theta: Floats = lu_solve(lu_factor(self.a + RIDGE * np.eye(len(self.b))), self.b)
        return theta


def pooled(parts: list[Moments]) -> ExpectedUpdate:
    steps = sum(part.steps for part in parts)
    return ExpectedUpdate(
        np.sum([part.a for part in parts], axis=0) / steps,
        np.sum([part.b for part in parts], axis=0) / steps,
    )


@compiled(fastmath=VECTORISED)
def _add_moments(a: Floats, b: Floats, features: Floats, rewards: Floats) -> None:
    steps, dimension = len(rewards), len(b)
    change = np.empty((steps, dimension))
    for t in range(steps):
        for i in range(dimension):
            change[t, i] = features[t, i] - DISCOUNT * features[t + 1, i]
            b[i] += rewards[t] * features[t, i]
    if np.count_nonzero(features[0]) > 1:
        product = np.dot(features[:steps].T, change)
        for i in range(dimension):
            for j in range(dimension):
                a[i, j] += product[i, j]
        return
    # One-hot features touch one row of A a step, which beats a matrix product many times over.
    for t in range(steps):
        for i in range(dimension):
            if features[t, i] != 0.0:
                for j in range(dimension):
                    a[i, j] += features[t, i] * change[t, j]
