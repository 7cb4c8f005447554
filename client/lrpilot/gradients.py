"""Reads a supervised run's parameters and gradients through a fixed sample, for its estimate."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from lrpilot.core.controllers.auto.estimate import Estimate
from lrpilot.core.errors import InvalidInputError
from lrpilot.sampling import Picked, Sampler, check_shapes
from lrpilot.values import Layout, Shapes, arrays_of, is_tensor

EXACT_UP_TO, SAMPLE_SIZE = 8192, 2048
MAX_ARRAYS = 16  # Each costs a call into its framework. The estimate needs only a part of a model.


class Sample(NamedTuple):
    """Taken at once, so that it outlives a gradient that is zeroed in place."""

    params: Picked
    gradient: Picked
    shapes: Shapes
    chosen: list[int]


class GradientState(msgspec.Struct):
    shapes: Shapes
    chosen: list[int]  # The arrays that are read.
    estimate: Estimate


class Gradients:
    """A step is `sample`, `estimate` and `keep`. A refused one, never kept, leaves no trace."""

    def __init__(self, state: GradientState | None = None) -> None:
        self.state = self._next = state
        self._sampler: Sampler | None = None

    def sample(
        self, params: list[Any], gradients: list[Any], plain: Callable[[Any], Any] = lambda x: x
    ) -> Sample | None:
        """`gradients` has one for each array, or None. With none at all, there is no sample.

        `plain` makes an array readable. It is called only for those that are read.
        """
        shapes, state = tuple([array.shape for array in params]), self.state
        if state:
            check_shapes(state.shapes, shapes)
        shapes = state.shapes if state else tuple(map(tuple, shapes))
        chosen = state.chosen if state else _choose(shapes, gradients)
        xs = [plain(params[i]) for i in chosen]
        gs = [None if gradients[i] is None else plain(gradients[i]) for i in chosen]
        if all(g is None for g in gs):
            if state and any(g is not None for g in gradients):  # Others are being trained now.
                self.state = None
                return self.sample(params, gradients, plain)
            return None
        for x, g in zip(xs, gs, strict=True):
            if g is not None and g.shape != x.shape:
                raise InvalidInputError(
                    f"gradient has the shape {tuple(g.shape)} where params has {tuple(x.shape)}"
                )
        read = tuple([tuple(x.shape) for x in xs])
        if self._sampler is None or self._sampler.shapes != read:
            self._sampler = Sampler(read, EXACT_UP_TO, SAMPLE_SIZE)
        gs = [_zeros_like(x) if g is None else g for x, g in zip(xs, gs, strict=True)]
        return Sample(self._sampler.pick(xs), self._sampler.pick(gs), shapes, chosen)

    def estimate(self, sample: Sample, applied_rate: float) -> float:
        params = sample.params.read(sample.gradient.parts)
        before = self.state.estimate if self.state else Estimate.starting_at(params)
        after = before.after(params, sample.gradient.read(), applied_rate)
        finite = math.isfinite(after.rate)
        self._next = GradientState(sample.shapes, sample.chosen, after) if finite else self.state
        return after.rate

    def keep(self) -> None:
        self.state = self._next


def gradients_for(params: Any, arrays: list[Any], layout: Layout, gradient: Any) -> list[Any]:
    """The gradient of each of the parameters' `arrays`, or None for a frozen one or a buffer."""
    gradients, nesting = arrays_of(gradient, "gradient")
    if nesting == layout or (len(gradients) == len(arrays) == 1):
        return gradients
    given = dict(zip(_paths(nesting), gradients, strict=True))
    if isinstance(params, Mapping) and nesting == [None] * len(gradients):
        # A state_dict() has its buffers among the parameters, but keeps their order.
        names = iter(params)
        given = {
            (next((str(n) for n in names if np.shape(params[n]) == g.shape), None),): g
            for g in gradients
        }
    elif isinstance(nesting, list) and isinstance(layout, list) and len(nesting) != len(layout):
        given[("too many or too few",)] = None
    paired = [given.pop(path, None) for path in _paths(layout)]
    if given:
        raise InvalidInputError(
            "gradient must be nested and named as params is, with None for a frozen array"
        )
    return paired


def _zeros_like(array: Any) -> Any:
    """Without the memory for them, and on a tensor's device."""
    if is_tensor(array):
        return array.new_zeros(()).expand(array.shape)
    return np.broadcast_to(0.0, array.shape)


def _paths(layout: Layout, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if layout is None:
        yield path
    elif not isinstance(layout, bool):
        for key, inner in layout.items() if isinstance(layout, dict) else enumerate(layout):
            yield from _paths(inner, (*path, key))


def _choose(shapes: Shapes, gradients: list[Any]) -> list[int]:
    """Arrays that are being trained: if there are many, a draw that favours the large ones."""
    trained = [i for i, g in enumerate(gradients) if g is not None and 0 not in shapes[i]]
    if len(trained) <= MAX_ARRAYS:
        return trained
    odds = np.array([math.sqrt(math.prod(shapes[i])) for i in trained])
    drawn = np.random.RandomState(0).choice(trained, MAX_ARRAYS, False, odds / odds.sum())
    return sorted(drawn.tolist())
