"""Turns parameters into the two distances that controllers read, keeping the anchor here."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from lrpilot.core.errors import InvalidInputError
from lrpilot.sampling import Sampler, check_shapes
from lrpilot.v1.service_pb2 import Observation
from lrpilot.values import Shapes, Vector

STACK_VALUES = 2**15  # Runs are measured together in stacks of this size, which fit the cache.


class TrackerState(msgspec.Struct):
    shapes: Shapes
    anchor_number: int
    marks: bytes  # Little-endian float64; empty before any finite parameters.


class Tracker:
    """A step is `take`, `measure` and `keep`. A refused one, never kept, leaves no trace."""

    def __init__(self, state: TrackerState | None = None) -> None:
        self._sampler = Sampler(state.shapes) if state else None
        self._anchor_number = state.anchor_number if state else 0
        self._marks: Vector | None = None  # Two rows: the anchor, and the previous parameters.
        if state and state.marks:
            self._marks = np.frombuffer(state.marks, "<f8").astype(float).reshape(2, -1)
        self._start_spread: float | None = None  # Of anchor 0, once it has been needed.
        self._taken: tuple[Sampler, Vector]
        self._finite = self._may_be_linear = False

    def take(self, arrays: list[Any], *along: list[Any], has_gradient: bool = False) -> None:
        shapes = tuple([array.shape for array in arrays])
        sampler = self._sampler or Sampler(tuple(map(tuple, shapes)))
        if not sampler.size:
            raise InvalidInputError("params holds no values; was a generator used up?")
        check_shapes(sampler.shapes, shapes)
        self._taken = (sampler, sampler.take(arrays, *along))
        self._may_be_linear = isinstance(arrays[0], np.ndarray) and not has_gradient

    def measure(self, observation: Observation) -> None:
        point = self._taken[1]
        if self._marks is None:
            self._finite = bool(np.isfinite(point).any() and not np.isnan(point).any())
            observation.distance = 0.0 if self._finite else math.nan
            if self._finite and self._may_be_linear:
                observation.start_spread = _spread(point)
        else:
            self._report(observation, _squared_distances(self._marks, point))

    @staticmethod
    def measure_together(steps: Iterable[tuple["Tracker", Observation]]) -> None:
        """`measure` for each, with the same results bit for bit, in fewer calls to NumPy."""
        by_size = defaultdict(list)
        for tracker, observation in steps:
            if tracker._marks is None:
                tracker.measure(observation)
            else:
                by_size[len(tracker._taken[1])].append((tracker, observation))
        for size, alike in by_size.items():
            height = max(1, STACK_VALUES // size)
            for first in range(0, len(alike), height):
                stack = alike[first : first + height]
                marks = np.array([tracker._marks for tracker, _ in stack])
                points = np.array([tracker._taken[1] for tracker, _ in stack])
                rows = _squared_distances(marks, points[:, None])
                for (tracker, observation), squares in zip(stack, rows, strict=True):
                    tracker._report(observation, squares)

    def keep(self, anchor_number: int) -> bool:
        """Move on to the parameters last taken. False if they were not finite, and forgotten."""
        self._sampler, point = self._taken
        if self._finite:
            if self._marks is None or anchor_number != self._anchor_number:
                self._marks, self._anchor_number = np.array([point, point]), anchor_number
            else:
                self._marks[1] = point
        return self._finite

    def forget(self) -> None:
        """The next parameters may have any shape, and become the anchor."""
        self._sampler = self._marks = self._start_spread = None

    def state(self) -> TrackerState | None:
        if self._sampler is None:
            return None
        marks = b"" if self._marks is None else self._marks.astype("<f8").tobytes()
        return TrackerState(self._sampler.shapes, self._anchor_number, marks)

    def _report(self, observation: Observation, squares: list[float]) -> None:
        """`squares` are of the distances from the two marks."""
        assert self._marks is not None
        if not math.isfinite(squares[0]):  # Values that were infinite from the start are a mask.
            live = ~np.isinf(self._marks[0])
            squares = _squared_distances(self._marks[:, live], self._taken[1][live])
        observation.distance, observation.moved = math.sqrt(squares[0]), math.sqrt(squares[1])
        observation.anchor = self._anchor_number
        self._finite = math.isfinite(squares[0])
        if self._may_be_linear and not self._anchor_number:
            if self._start_spread is None:
                self._start_spread = _spread(self._marks[0])
            observation.start_spread = self._start_spread


def _spread(point: Vector) -> float:
    """By medians, so that a table whose first episode touched a few values has none."""
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.median(abs(point - np.median(point))) * math.sqrt(len(point)))


@np.errstate(over="ignore", invalid="ignore")
def _squared_distances(a: Vector, b: Any) -> Any:
    """Along the last axis, as Python floats."""
    gaps = a - b
    gaps *= gaps
    # Not a BLAS dot product, whose rounding depends on the machine and its threads.
    return np.add.reduce(gaps, -1).tolist()
