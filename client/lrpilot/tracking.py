"""Turns parameters into the two distances that controllers read, keeping the anchor here."""

import math
from typing import Any

import msgspec
import numpy as np

from lrpilot.errors import InvalidInputError
from lrpilot.sampling import Sampler
from lrpilot.v1.service_pb2 import Observation
from lrpilot.values import Shapes, Vector

# Up to this size, math.dist on Python floats beats the cost of calling NumPy.
SHORT = 256
Point = tuple[float, ...] | Vector


class TrackerState(msgspec.Struct):
    shapes: Shapes
    anchor_number: int
    anchor: bytes  # Little-endian float64, as is `previous`; empty before finite parameters.
    previous: bytes


class Tracker:
    """`measure` changes nothing that matters, so a refused step leaves no trace; `keep` does."""

    def __init__(self, state: TrackerState | None = None) -> None:
        self._sampler = Sampler(state.shapes) if state else None
        self._anchor_number = state.anchor_number if state else 0
        self._anchor = _from_bytes(state.anchor) if state else None
        self._previous = _from_bytes(state.previous) if state else None
        self._start_spread: float | None = None  # Of anchor 0, once it has been needed.
        self._measured: tuple[Sampler, Point | None] | None = None

    def measure(self, arrays: list[Any], observation: Observation) -> None:
        shapes = tuple([array.shape for array in arrays])
        sampler = self._sampler or Sampler(tuple(map(tuple, shapes)))
        if not sampler.size:
            raise InvalidInputError("params holds no values; was a generator used up?")
        if shapes != sampler.shapes:
            raise InvalidInputError(_shape_change(sampler.shapes, shapes))
        point = _point(sampler.take(arrays))
        anchor, previous = self._anchor, self._previous
        observation.distance = distance = _distance(point, point if anchor is None else anchor)
        if anchor is not None and previous is not None:
            observation.moved = _distance(point, previous)
            observation.anchor = self._anchor_number
            if not self._anchor_number:
                if self._start_spread is None:
                    self._start_spread = _spread(anchor)
                observation.start_spread = self._start_spread
        self._measured = (sampler, point if math.isfinite(distance) else None)

    def keep(self, anchor_number: int) -> bool:
        """Move on to the parameters last measured. False if they were not finite, and forgotten."""
        assert self._measured
        self._sampler, point = self._measured
        if point is None:
            return False
        self._previous = point
        if anchor_number != self._anchor_number or self._anchor is None:
            self._anchor, self._anchor_number = point, anchor_number
        return True

    def state(self) -> TrackerState | None:
        if self._sampler is None:
            return None
        anchor, previous = _to_bytes(self._anchor), _to_bytes(self._previous)
        return TrackerState(self._sampler.shapes, self._anchor_number, anchor, previous)


def _point(values: Vector) -> Point:
    return tuple(values.tolist()) if len(values) <= SHORT else values


def _distance(a: Point, b: Point) -> float:
    if isinstance(a, tuple):
        return math.dist(a, b)
    with np.errstate(over="ignore", invalid="ignore"):
        gap = a - b
        # Not a BLAS dot product, whose rounding depends on the machine and its threads.
        return math.sqrt(np.add.reduce(np.square(gap, out=gap)))


def _spread(point: Point) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        return _distance(point, _point(np.full(len(point), np.mean(point))))


def _to_bytes(point: Point | None) -> bytes:
    return b"" if point is None else np.asarray(point, "<f8").tobytes()


def _from_bytes(data: bytes) -> Point | None:
    return _point(np.frombuffer(data, "<f8").astype(float)) if data else None


def _shape_change(before: Shapes, after: Shapes) -> str:
    if len(before) != len(after):
        return f"params changed shape, from {len(before)} arrays to {len(after)}"
    old, new = next(pair for pair in zip(before, after, strict=True) if pair[0] != pair[1])
    return f"params changed shape, from {tuple(old)} to {tuple(new)}"
