"""Reading a trainer's numbers, arrays and tensors as they come, without importing a framework."""

import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrpilot.core.errors import InvalidInputError

Vector = NDArray[np.float64]
Shapes = tuple[tuple[int, ...], ...]
# How arrays were nested: None for one array, False for a gap, or a list or dict of layouts.
Layout = list[Any] | dict[str, Any] | bool | None
# What the frameworks raise for values that are traced, donated, sparse or on no real device.
UNREADABLE = (TypeError, ValueError, RuntimeError, OverflowError)
NUMBER = (float, int, numbers.Real)  # The first two spare the slow test of the third.
MAX_JOINED = 2**20  # Joining more values for one transfer would cost too much device memory.

_kinds: dict[Any, str] = {}  # By dtype, of any framework.
_array_types: set[type] = set()  # Those seen so far, so that a list of them needs no more tests.


def scalar(value: Any, name: str) -> float:
    if isinstance(value, float):
        return value
    try:
        number = value.item() if hasattr(value, "item") else value
        if not isinstance(number, str | bytes | bytearray):
            return float(number)
    except UNREADABLE:
        pass
    raise InvalidInputError(f"{name} must be one real number, not {_describe(value)}")


def arrays_of(value: Any, name: str) -> tuple[list[Any], Layout]:
    """The arrays and tensors in `value`, in a fixed order and uncopied, and their nesting.

    None is a gap. So is an integer array among the float arrays of `params`: it is a counter or
    a mask, and BatchNorm's count of batches would outweigh any real move.
    """
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return [value], None
    arrays: list[Any] = []
    try:
        layout = _collect(value, name, arrays)
    except InvalidInputError:
        raise
    except UNREADABLE as error:
        raise unreadable(name, error) from None
    kinds = [_kinds.get(array.dtype) or _kind(array.dtype, name) for array in arrays]
    if name == "params" and "integer" in kinds and "float" in kinds:
        layout = _without(layout, (kind == "integer" for kind in kinds))
        arrays = [array for array, kind in zip(arrays, kinds, strict=True) if kind == "float"]
    return arrays, layout


def flatten(arrays: list[Any]) -> Vector:
    """A float64 copy of all the values."""
    if len(arrays) == 1 and type(arrays[0]) is np.ndarray:
        return arrays[0].astype(float, "C").ravel()
    if any(map(is_tensor, arrays)):
        fetch(arrays := list(arrays))
    try:
        parts = [on_host(array) for array in arrays] or [np.empty(0)]
    except UNREADABLE as error:
        raise unreadable("an array", error) from None
    return np.concatenate(parts, axis=None, dtype=float, casting="unsafe")


def fetch(*lists: list[Any]) -> None:
    """Replace the tensors in these lists by flat NumPy copies, with one read from each device."""
    by_device: dict[Any, list[tuple[list[Any], int]]] = {}
    for items in lists:
        for index, item in enumerate(items):
            if is_tensor(item):
                by_device.setdefault(item.device, []).append((items, index))
    for places in by_device.values():
        tensors = [items[index] for items, index in places]
        sizes = [tensor.numel() for tensor in tensors]
        if sum(sizes) <= MAX_JOINED:
            try:
                values, end = on_host(joined(tensors)), 0
            except UNREADABLE as error:
                raise unreadable("a tensor", error) from None
            for (items, index), size in zip(places, sizes, strict=True):
                items[index], end = values[end : end + size], end + size


def joined(tensors: list[Any]) -> Any:
    """A flat copy on their device, in a float type that loses nothing."""
    torch = sys.modules["torch"]
    types = {tensor.dtype for tensor in tensors}
    narrow = all(kind.is_floating_point and kind.itemsize <= 4 for kind in types)
    wide = torch.float32 if narrow or tensors[0].is_mps else torch.float64
    with torch.no_grad():
        flat = [(t if t.layout is torch.strided else t.to_dense()).reshape(-1) for t in tensors]
        return torch.cat(flat if types == {wide} else [tensor.to(wide) for tensor in flat])


def is_number_tensor(value: Any) -> bool:
    """Whether `fetch` can stand in for `scalar`."""
    if not is_tensor(value) or hasattr(value, "to_local"):  # A DTensor cannot join plain ones.
        return False
    return value.numel() == 1 and not (value.is_complex() or value.is_meta)


def on_host(array: Any) -> NDArray[Any]:
    """A NumPy view if the values are in main memory in a type that it has, and else a copy."""
    if not is_tensor(array):
        return np.asarray(array)
    torch = sys.modules["torch"]
    if array.layout is not torch.strided:
        array = array.to_dense()
    if array.dtype is not torch.float32 and array.dtype is not torch.float64:
        array = array.detach().cpu().double()
    values: NDArray[Any] = array.numpy(force=True)
    return values


def is_tensor(value: Any) -> bool:
    return hasattr(value, "is_cuda")


def is_jax_array(value: Any) -> bool:
    return hasattr(type(value), "aval")


def unreadable(name: str, error: Exception) -> InvalidInputError:
    cause = str(error).partition("\n")[0][:200]
    return InvalidInputError(f"the values of {name} cannot be read: {cause}")


def _collect(value: Any, name: str, arrays: list[Any]) -> Layout:
    if type(value) is np.ndarray or is_tensor(value) or is_jax_array(value):
        if hasattr(value, "materialize"):
            raise InvalidInputError(f"{name} holds a lazy module's tensor; run a batch first")
        _array_types.add(type(value))
        arrays.append(value)
    elif value is None:
        return False
    elif isinstance(value, NUMBER) and not isinstance(value, np.generic):
        arrays.append(np.array(value, dtype=float))
    elif isinstance(value, Mapping):  # Sorted, because JAX reorders a dict's keys.
        return {str(key): _collect(value[key], name, arrays) for key in sorted(value, key=str)}
    elif hasattr(value, "__array__"):
        arrays.append(np.asarray(value))
    else:
        items = _children(value, name)
        if _array_types.issuperset(map(type, items)):
            arrays += items
            return [None] * len(items)
        if items and all(type(item) is tuple and _is_named(item) for item in items):
            return _collect(dict(items), name, arrays)
        if not (items and all(isinstance(item, NUMBER) for item in items)):
            return [_collect(item, name, arrays) for item in items]
        arrays.append(np.array(items, dtype=float))
    return None


def _children(value: Any, name: str) -> list[Any]:
    if hasattr(value, "named_parameters"):  # A torch module.
        return list(value.parameters())
    unordered = isinstance(value, Set) and not hasattr(value, "mapping")  # `.items()` has an order.
    if isinstance(value, Iterable) and not (unordered or isinstance(value, str | bytes)):
        return list(value)
    if jax := sys.modules.get("jax"):  # A class registered as a pytree.
        leaves: list[Any] = jax.tree_util.tree_leaves(value)
        if not (leaves and leaves[0] is value):
            return leaves
    raise InvalidInputError(f"{name} must be arrays, tensors or numbers, not {_describe(value)}")


def _is_named(item: tuple[Any, ...]) -> bool:
    return len(item) == 2 and isinstance(item[0], str)


def _kind(dtype: Any, name: str) -> str:
    """By name, which is all that NumPy's, ml_dtypes', PyTorch's and JAX's types share."""
    spelled = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    if spelled.startswith(("float", "bfloat")):
        return _kinds.setdefault(dtype, "float")
    if spelled.startswith(("int", "uint", "bool", "key")):
        return _kinds.setdefault(dtype, "integer")
    raise InvalidInputError(f"{name} must hold real numbers, not {dtype} values")


def _without(layout: Layout, dropped: Iterator[bool]) -> Layout:
    if isinstance(layout, dict):
        return {key: _without(inner, dropped) for key, inner in layout.items()}
    if isinstance(layout, list):
        return [_without(inner, dropped) for inner in layout]
    return False if layout is False or next(dropped) else None


def _describe(value: Any) -> str:
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    return f"{type(value).__name__}{shape}"
