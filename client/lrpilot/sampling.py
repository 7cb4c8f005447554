"""A stand-in for a model's parameters whose distances are those of the whole, or close."""

import functools
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrpilot.core.errors import InvalidInputError, ShapeChangeError
from lrpilot.values import (
    UNREADABLE,
    Shapes,
    Vector,
    fetch,
    flatten,
    is_jax_array,
    is_tensor,
    joined,
    unreadable,
)

EXACT_UP_TO = 2**17
SAMPLE_SIZE = 8192


class Picked(NamedTuple):
    """A copy of sampled values. Parts that are tensors stay on their device until they are read."""

    parts: list[Any]
    slots: Sequence[NDArray[np.int64]] = ()  # Where each part goes in a sample; none for a whole.
    weights: Vector | None = None

    def read(self, *along: list[Any]) -> Vector:
        """The tensors in the lists `along` are fetched in the same transfer."""
        fetch(self.parts, *along)
        if self.weights is None:
            return np.asarray(self.parts[0], float)
        sample = np.empty(len(self.weights))
        for slots, part in zip(self.slots, self.parts, strict=True):
            sample[slots] = part
        with np.errstate(over="ignore"):
            return sample * self.weights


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

    def take(self, arrays: list[Any], *along: list[Any]) -> Vector:
        if self._positions or along:
            return self.pick(arrays).read(*along)
        return flatten(arrays)

    def pick(self, arrays: list[Any]) -> Picked:
        try:
            if not self._positions:
                together = all(map(is_tensor, arrays)) and len({t.device for t in arrays}) == 1
                return Picked([joined(arrays) if together else flatten(arrays)])
            readers = {key: self._reader(*key) for key in _groups(arrays)}
            parts = [reader.read([arrays[i] for i in key[2]]) for key, reader in readers.items()]
        except InvalidInputError:
            raise
        except UNREADABLE as error:
            raise unreadable("params", error) from None
        self._readers = readers
        return Picked(parts, [reader.slots for reader in readers.values()], self._weights)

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
    """Arrays that share a device and a type are picked from together."""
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
        self._coordinates: dict[int, Any] = {}  # Of the positions, in tensors with gaps.
        return [sys.modules["torch"].from_numpy(at).to(place[0]) for at in positions]

    def read(self, arrays: list[Any]) -> Any:
        torch = sys.modules["torch"]
        with torch.no_grad():
            return torch.cat([self._pick(tensor, index) for index, tensor in enumerate(arrays)])

    def _pick(self, tensor: Any, index: int) -> Any:
        """Not by `take`, which has no kernel on MPS."""
        at = self._positions[index]
        if tensor.is_sparse:  # An embedding's gradient.
            tensor = tensor.to_dense()
        if tensor.is_contiguous():
            return tensor.view(-1).index_select(0, at)
        if index not in self._coordinates:
            self._coordinates[index] = sys.modules["torch"].unravel_index(at, tensor.shape)
        return tensor[self._coordinates[index]]


class _JaxReader(_Reader):
    def _prepare(self, positions: list[Any], place: Any) -> list[Any]:
        self._gather = sys.modules["jax"].jit(functools.partial(_gather, positions))
        return positions

    def read(self, arrays: list[Any]) -> NDArray[Any]:
        return np.asarray(self._gather(arrays))


def _gather(positions: list[Any], arrays: list[Any]) -> Any:
    picked = [_gather_from(array, at) for array, at in zip(arrays, positions, strict=True)]
    return sys.modules["jax"].numpy.concatenate(picked)


def _gather_from(array: Any, at: Any) -> Any:
    if not (array.ndim and array.size):
        return array.ravel()
    index, sharding = np.unravel_index(at, array.shape), getattr(array.aval, "sharding", None)
    if sharding is None or not any(sharding.spec):
        return array[index]
    # A mesh with explicit axes, as from `jax.make_mesh`, must be told where the result goes.
    whole = sharding.update(spec=sys.modules["jax"].sharding.PartitionSpec())
    return array.at[index].get(out_sharding=whole)
