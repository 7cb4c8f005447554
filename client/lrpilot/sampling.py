"""A stand-in for a model's parameters whose distances are those of the whole, or close."""

import functools
import math
import sys
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrpilot.core.errors import ShapeChangeError
from lrpilot.values import (
    UNREADABLE,
    Shapes,
    Vector,
    flatten,
    is_jax_array,
    is_tensor,
    on_host,
    unreadable,
)

EXACT_UP_TO = 2**17
SAMPLE_SIZE = 8192


class Sampler:
    """All values of a small model; of a large one, a fixed stratified sample, scaled up.

    Checkpoints hold samples, so the positions must never change for given shapes.
    """

    def __init__(
        self, shapes: Shapes, exact_up_to: int = EXACT_UP_TO, wanted: int = SAMPLE_SIZE
    ) -> None:
        self.shapes = shapes
        sizes = [math.prod(shape) for shape in shapes]
        self.size = sum(sizes)
        self._positions: list[NDArray[np.int64]] = []
        self._readers: dict[Any, _Reader] = {}
        if self.size > exact_up_to:
            random = np.random.RandomState(0)  # Unlike Generator's, its stream is frozen.
            # Each array gets a share, however small: a head can move more than a table.
            counts = [
                min(size, wanted // (4 * len(sizes)) + 1 + wanted * size // self.size)
                for size in sizes
            ]
            for size, count in zip(sizes, counts, strict=True):
                edges = np.arange(count + 1, dtype=np.int64) * size // max(count, 1)
                self._positions.append(random.randint(edges[:-1], edges[1:], dtype=np.int64))
            self._weights = np.repeat(np.sqrt(np.divide(sizes, np.maximum(counts, 1))), counts)
            self._owners = np.repeat(np.arange(len(sizes)), counts)  # Each sampled value's array.

    def take(self, arrays: list[Any]) -> Vector:
        if not self._positions:
            return flatten(arrays)
        sample = np.empty(len(self._weights))
        try:
            readers = {key: self._reader(*key) for key in _groups(arrays)}
            with np.errstate(over="ignore"):
                for (_, _, members), reader in readers.items():
                    sample[reader.slots] = reader.read([arrays[index] for index in members])
                sample *= self._weights
        except UNREADABLE as error:
            raise unreadable("params", error) from None
        self._readers = readers
        return sample

    def _reader(self, kind: type["_Reader"], place: Any, members: tuple[int, ...]) -> "_Reader":
        return self._readers.get((kind, place, members)) or kind(
            [self._positions[index] for index in members],
            np.flatnonzero(np.isin(self._owners, members)),
            place,
        )


def check_shapes(before: Shapes, after: Shapes) -> None:
    if before == after:
        return
    if len(before) != len(after):
        change = f"{len(before)} arrays to {len(after)}"
    else:
        old, new = next(pair for pair in zip(before, after, strict=True) if pair[0] != pair[1])
        change = f"{tuple(old)} to {tuple(new)}"
    raise ShapeChangeError(
        f"params changed shape, from {change}; if that is meant, call forget_params() first"
    )


def _groups(arrays: list[Any]) -> list[tuple[type["_Reader"], Any, tuple[int, ...]]]:
    """Arrays that share a device and a type are read together, with one transfer."""
    groups: dict[tuple[type[_Reader], Any], list[int]] = defaultdict(list)
    for index, array in enumerate(arrays):
        if is_tensor(array):
            groups[_TorchReader, (array.device, array.dtype)].append(index)
        elif is_jax_array(array) and not _is_viewable(array):
            groups[_JaxReader, (frozenset(array.sharding.device_set), array.dtype)].append(index)
        else:
            groups[_Reader, None].append(index)
    return [(*key, tuple(members)) for key, members in groups.items()]


def _is_viewable(array: Any) -> bool:
    """Whether NumPy can read a JAX array in place: it is whole, and in main memory."""
    return getattr(array.device, "platform", None) == "cpu"


class _Reader:
    """Picks the values at flat positions from arrays in main memory, copying none of the rest."""

    def __init__(self, positions: list[Any], slots: NDArray[np.int64], place: Any) -> None:
        self.slots = slots  # Where in the sample its values go.
        self._positions = self._prepare(positions, place)

    def _prepare(self, positions: list[Any], place: Any) -> list[Any]:
        return positions

    def read(self, arrays: list[Any]) -> NDArray[Any]:
        picked = [
            array.take(at) if array.flags.c_contiguous else array.flat[at]  # `take` would copy it.
            for array, at in zip(map(np.asarray, arrays), self._positions, strict=True)
        ]
        return np.concatenate(picked, dtype=float, casting="unsafe")


class _TorchReader(_Reader):
    def _prepare(self, positions: list[Any], place: Any) -> list[Any]:
        return [sys.modules["torch"].from_numpy(at).to(place[0]) for at in positions]

    def read(self, arrays: list[Any]) -> NDArray[Any]:
        torch = sys.modules["torch"]
        with torch.no_grad():
            picked = [_pick(t, at) for t, at in zip(arrays, self._positions, strict=True)]
            return on_host(torch.cat(picked))


def _pick(tensor: Any, at: Any) -> Any:
    if tensor.is_sparse:  # An embedding's gradient.
        tensor = tensor.to_dense()
    # Every device and type has `index_select`; `take` follows strides.
    return tensor.view(-1).index_select(0, at) if tensor.is_contiguous() else tensor.take(at)


class _JaxReader(_Reader):
    def _prepare(self, positions: list[Any], place: Any) -> list[Any]:
        self._gather = sys.modules["jax"].jit(functools.partial(_gather, positions))
        return positions

    def read(self, arrays: list[Any]) -> NDArray[Any]:
        return np.asarray(self._gather(arrays))


def _gather(positions: list[Any], arrays: list[Any]) -> Any:
    picked = [
        array[np.unravel_index(at, array.shape)] if array.ndim and array.size else array.ravel()
        for array, at in zip(arrays, positions, strict=True)
    ]
    return sys.modules["jax"].numpy.concatenate(picked)
