"""The clipped Q of two forests, laid out for `walk`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.forest import LEAF, STEP, Forests, round_down_to_float32
from lrpilot.core.meta.walk import NODE, WALK

MAX_DEPTH = 1000


class ClippedQ:
    def __init__(self, forests: Forests, candidates: int, pessimism: float) -> None:
        self._candidates = candidates
        self._arguments = (_nodes(forests, candidates), forests.value, forests.roots, pessimism)

    def __call__(self, states: NDArray[np.float32]) -> NDArray[np.float64]:
        """One row for each state, one column for each candidate step."""
        q = np.empty((len(states), self._candidates))
        WALK.run(*self._arguments, states, q)
        return q


def _nodes(forests: Forests, candidates: int) -> NDArray[Any]:
    """Which candidates reach a node does not depend on the state, so it is worked out once."""
    nodes = np.zeros(len(forests.feature), NODE)
    tests_state = forests.feature >= 0
    nodes["feature"] = np.where(tests_state, forests.feature, 0)
    nodes["threshold"] = np.where(tests_state, round_down_to_float32(forests.value), np.inf)

    at = forests.roots.astype(np.int64)
    low = np.arange(len(at)) * candidates  # The slots of the nodes in `at`: from low, up to high.
    high = low + candidates
    for _ in range(MAX_DEPTH):
        leaf = forests.feature[at] == LEAF
        nodes["next"][at[leaf]] = np.column_stack([low[leaf], high[leaf]])
        if leaf.all():
            return nodes
        at, low, high = at[~leaf], low[~leaf], high[~leaf]
        left, right, step = at + 1, forests.right[at], forests.feature[at] == STEP
        cut = low - low % candidates + np.where(step, forests.value[at], 0).astype(np.int64) + 1
        left_high = np.where(step, np.minimum(cut, high), high)
        right_low = np.where(step, np.maximum(cut, low), low)
        has_left, has_right = low < left_high, right_low < high
        nodes["next"][at] = np.column_stack([np.where(has_left, left, right), right])
        nodes["fan"][at] = 1 + (step & has_left & has_right)
        at = np.concatenate([left[has_left], right[has_right]])
        low = np.concatenate([low[has_left], right_low[has_right]])
        high = np.concatenate([left_high[has_left], high[has_right]])
    raise InvalidInputError(f"a tree is over {MAX_DEPTH} levels deep")
