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
    mean: memoryview = memoryview(b"")  # Little-endian float64.

    def including(self, arrays: list[Any], layout: Layout, settled_since: int) -> "Average":
        values, count = flatten(arrays), 1
        if self.count and settled_since and settled_since == self.settled_since:
            count += self.count
            mean = np.frombuffer(self.mean, "<f8")
            masked = np.isinf(mean)
            np.subtract(values, mean, out=values, where=~masked)
            values /= count
            values += mean
            shapes, layout = self.shapes, self.layout
        else:
            shapes = tuple(tuple(array.shape) for array in arrays)
        return Average(settled_since, count, shapes, layout, values.astype("<f8", copy=False).data)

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
