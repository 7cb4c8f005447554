"""A stand-in for a model's parameters whose distances are those of the whole, or close."""

import math
from typing import Any

import numpy as np

from lrpilot.values import Shapes, Vector, flatten, pick

EXACT_UP_TO = 2**17
SAMPLE_SIZE = 8192


class Sampler:
    """All values of a small model; of a large one, a fixed stratified sample, scaled up.

    Checkpoints hold samples, so the positions must never change for given shapes.
    """

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        sizes = [math.prod(shape) for shape in shapes]
        self.size = sum(sizes)
        self._positions = []
        if self.size > EXACT_UP_TO:
            random = np.random.RandomState(0)  # Unlike Generator's, its stream is frozen.
            # Each array gets a share, however small: a head can move more than a table.
            counts = [
                min(size, SAMPLE_SIZE // (4 * len(sizes)) + 1 + SAMPLE_SIZE * size // self.size)
                for size in sizes
            ]
            for size, count in zip(sizes, counts, strict=True):
                edges = np.arange(count + 1, dtype=np.int64) * size // max(count, 1)
                self._positions.append(random.randint(edges[:-1], edges[1:], dtype=np.int64))
            self._weights = np.repeat(np.sqrt(np.divide(sizes, np.maximum(counts, 1))), counts)

    def take(self, arrays: list[Any]) -> Vector:
        if not self._positions:
            return flatten(arrays)
        sample = flatten([pick(a, at) for a, at in zip(arrays, self._positions, strict=True)])
        with np.errstate(over="ignore"):
            return sample * self._weights
