"""Reading a trainer's numbers, arrays and tensors as they come, without importing a framework."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrpilot.errors import InvalidInputError

Vector = NDArray[np.float64]
Shapes = tuple[tuple[int, ...], ...]
# How arrays were nested: None for one array, or a list or dict of layouts.
Layout = list[Any] | dict[str, Any] | None


def scalar(value: Any, name: str) -> float:
    if isinstance(value, float):
        return value
    try:
        if not isinstance(value, str | bytes):
            return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    raise InvalidInputError(f"{name} must be one real number, not {_describe(value)}")


def arrays_of(value: Any, name: str) -> tuple[list[Any], Layout]:
    """The arrays and tensors in `value`, in a fixed order, and how they were nested."""
    arrays: list[Any] = []
    return arrays, _collect(value, name, arrays)


def flatten(arrays: list[Any]) -> Vector:
    """A float64 copy of all the values."""
    return np.concatenate([_on_host(array) for array in arrays] or [()], axis=None, dtype=float)


def pick(array: Any, positions: NDArray[np.int64]) -> NDArray[Any]:
    """The values at these flat positions, without a copy of the rest."""
    if hasattr(array, "detach"):
        import torch

        return _on_host(array.detach().take(torch.from_numpy(positions).to(array.device)))
    picked: NDArray[Any] = np.asarray(array).flat[positions]
    return picked


def _collect(value: Any, name: str, arrays: list[Any]) -> Layout:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        if isinstance(value, np.ndarray) and value.dtype.kind in "cOSUMm":
            raise InvalidInputError(f"{name} must hold real numbers, not {value.dtype} values")
        arrays.append(value)
        return None
    if isinstance(value, Mapping):  # Sorted, because JAX reorders a dict's keys.
        return {str(key): _collect(value[key], name, arrays) for key in sorted(value, key=str)}
    if isinstance(value, numbers.Real):
        arrays.append(np.array(value, dtype=float))
        return None
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InvalidInputError(
            f"{name} must be arrays, tensors or numbers, not {_describe(value)}"
        )
    items = list(value)
    if items and all(isinstance(item, numbers.Real) for item in items):
        arrays.append(np.array(items, dtype=float))
        return None
    return [_collect(item, name, arrays) for item in items]


def _on_host(array: Any) -> NDArray[Any]:
    if hasattr(array, "detach"):
        array = array.detach().cpu().double()
    return np.asarray(array, dtype=float)


def _describe(value: Any) -> str:
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    return f"{type(value).__name__}{shape}"
