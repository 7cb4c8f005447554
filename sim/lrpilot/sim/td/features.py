"""The Fourier basis (Konidaris et al., 2011) and one-hot codes."""

import numpy as np
from numpy.typing import NDArray

from lrpilot.sim.td.compiling import compiled
from lrpilot.sim.td.task import Floats


@compiled(fastmath={"contract"})
def fourier(states: Floats, low: Floats, high: Floats, order: int) -> Floats:
    """cos(π c·x) for every c in {0..order}^n, with each row x scaled from [low, high] to [0, 1].

    The first coordinate of c changes fastest. Each feature is the real part of a product of
    e^(iπx), so a state costs n sines and cosines, not one for each feature.
    """
    count, n = states.shape
    # Time runs along the rows here, so that the products vectorise.
    real = np.empty(((order + 1) ** n, count))
    imaginary = np.empty_like(real)
    cos, sin = np.empty(count), np.empty(count)
    for t in range(count):
        real[0, t], imaginary[0, t] = 1.0, 0.0
    filled = 1
    for axis in range(n):
        for t in range(count):
            angle = np.pi * (states[t, axis] - low[axis]) / (high[axis] - low[axis])
            cos[t], sin[t] = np.cos(angle), np.sin(angle)
        for row in range(filled * order):
            x, y = real[row], imaginary[row]
            turned_x, turned_y = real[row + filled], imaginary[row + filled]
            for t in range(count):
                turned_x[t] = x[t] * cos[t] - y[t] * sin[t]
                turned_y[t] = x[t] * sin[t] + y[t] * cos[t]
        filled *= order + 1
    features = np.empty((count, filled))
    for t in range(count):
        for row in range(filled):
            features[t, row] = real[row, t]
    return features


@compiled()
def one_hot(states: NDArray[np.int64], size: int) -> Floats:
    features = np.zeros((len(states), size))
    for t in range(len(states)):
        features[t, states[t]] = 1.0
    return features
