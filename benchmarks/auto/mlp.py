"""A small network and its optimizers in NumPy, several times faster than PyTorch at this size."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Optimizer = Callable[[float], None]  # Takes one step at the rate given.


class Network:
    """ReLU or tanh layers, initialised as PyTorch does, with all parameters in one vector."""

    def __init__(
        self, sizes: tuple[int, ...], rng: np.random.Generator, tanh: bool = False
    ) -> None:
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(sizes)]
        parts = [rng.uniform(-1, 1, rows * columns) / (rows - 1) ** 0.5 for rows, columns in shapes]
        self.params = np.concatenate(parts, dtype=np.float32)
        self.gradient = np.zeros_like(self.params)
        ends = np.cumsum([len(part) for part in parts])[:-1]
        # The last row of a layer is its bias.
        self._layers = list(map(np.reshape, np.split(self.params, ends), shapes))
        self._slopes = list(map(np.reshape, np.split(self.gradient, ends), shapes))
        self._inputs: list[Array] = []
        self._tanh = tanh

    def __call__(self, x: Array) -> Array:
        self._inputs = []
        for layer in self._layers:
            if self._inputs:
                x = np.tanh(x) if self._tanh else np.maximum(x, 0)
            self._inputs.append(x)
            x = x @ layer[:-1] + layer[-1]
        return x

    def backward(self, error: Array) -> None:
        """Fill in `gradient`, given the loss's slope at the last call's outputs."""
        for depth in reversed(range(len(self._layers))):
            x, slope = self._inputs[depth], self._slopes[depth]
            slope[:-1], slope[-1] = x.T @ error, error.sum(axis=0)
            if depth:
                error = error @ self._layers[depth][:-1].T * (1 - x * x if self._tanh else x > 0)


def sgd(network: Network, momentum: float = 0.0) -> Optimizer:
    velocity = np.zeros_like(network.params)

    def step(rate: float) -> None:
        velocity[:] = momentum * velocity + network.gradient
        network.params -= rate * velocity

    return step


def adam(network: Network, weight_decay: float = 0.0) -> Optimizer:
    mean, square = np.zeros((2, len(network.params)), np.float32)
    count = 0

    def step(rate: float) -> None:
        nonlocal count
        count += 1
        # The offset keeps a dead unit's mean from becoming subnormal, which is slow.
        mean[:] = 0.9 * mean + 0.1 * network.gradient + 1e-25
        square[:] = 0.999 * square + 0.001 * network.gradient**2
        scale = np.sqrt(square / (1 - 0.999**count)) + 1e-8
        network.params *= 1 - rate * weight_decay
        network.params -= rate / (1 - 0.9**count) * mean / scale

    return step


def prodigy(network: Network) -> Optimizer:
    """The authors' own implementation, working on the network's memory."""
    import torch
    from prodigyopt import Prodigy

    params = torch.from_numpy(network.params)
    params.grad = torch.from_numpy(network.gradient)
    optimizer = Prodigy([params], use_bias_correction=True)

    def step(rate: float) -> None:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()

    return step


OPTIMIZERS: dict[str, Callable[[Network], Optimizer]] = {
    "Adam": adam,
    "AdamW": lambda network: adam(network, 0.01),
    "SGD": sgd,
    "momentum": lambda network: sgd(network, 0.9),
    "Prodigy": prodigy,
}
