"""The mean of the reported parameters over the stretch that the controller judges settled."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from lrpilot.values import Layout, Shapes, flatten


class Average(msgspec.Struct):
    """Until the run settles, the mean is just the latest parameters."""

    settled_since: int = 0
    count: int = 0
    shapes: Shapes = ()
    layout: Layout = None
    mean: bytearray = msgspec.field(default_factory=bytearray)  # Little-endian float64.

    def add(self, arrays: list[Any], layout: Layout, settled_since: int) -> None:
        values = flatten(arrays)
        if self.count and settled_since and settled_since == self.settled_since:
            self.count += 1
            mean = np.frombuffer(self.mean, "<f8")
            masked = np.isinf(mean)
            np.subtract(values, mean, out=values, where=~masked)
            values /= self.count
            mean += values
        else:
            self.settled_since, self.count = settled_since, 1
            self.shapes, self.layout = tuple(tuple(array.shape) for array in arrays), layout
            self.mean = bytearray(values.astype("<f8", copy=False))

    def value(self) -> Any:
        """NumPy arrays, nested as the parameters were; None before any were reported."""
        if not self.count:
            return None
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        parts = np.split(np.frombuffer(self.mean, "<f8").astype(float), ends[:-1])
        return _nest(self.layout, map(np.reshape, parts, self.shapes))


def _nest(layout: Layout, arrays: Iterator[Any]) -> Any:
    if layout is None:
        return next(arrays)
    if isinstance(layout, bool):
        return None
    if isinstance(layout, dict):
        return {key: _nest(inner, arrays) for key, inner in layout.items()}
    return [_nest(inner, arrays) for inner in layout]
