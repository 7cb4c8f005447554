"""Two forests of regression trees as flat arrays: the Q₁ and Q₂ of double clipped FQI."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Values of a node's `feature` that are not an index into the state.
LEAF = -1
STEP = -2


@dataclass(frozen=True)
class Forests:
    """Trees over a state and a step, where the step is given as its place among the candidates.

    Nodes are in depth-first order: the left child, for inputs <= `value`, is the next node.
    """

    feature: NDArray[np.int16]  # An index into the state, STEP or LEAF.
    right: NDArray[np.uint32]  # 0 at a leaf.
    value: NDArray[np.float64]  # The threshold, or a leaf's prediction.
    roots: NDArray[np.uint32]  # Q₁'s trees, then as many of Q₂'s.

    @staticmethod
    def from_sklearn(regressors: Sequence[Any]) -> "Forests":
        """Flatten two fitted ExtraTreesRegressors whose last input is the step."""
        trees = [tree.tree_ for regressor in regressors for tree in regressor.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        feature = np.concatenate([tree.feature for tree in trees])
        right = np.concatenate([tree.children_right for tree in trees])
        threshold = np.concatenate([tree.threshold for tree in trees])
        prediction = np.concatenate([tree.value[:, 0, 0] for tree in trees])
        leaf, step = right < 0, feature == regressors[0].n_features_in_ - 1
        # Inputs are float32 and places are whole, so rounding a threshold down changes no
        # comparison, and the file compresses far better.
        threshold = np.where(step, np.floor(threshold), round_down_to_float32(threshold))
        return Forests(
            np.select([leaf, step], [LEAF, STEP], feature).astype(np.int16),
            np.where(leaf, 0, right + np.repeat(roots, sizes)).astype(np.uint32),
            np.where(leaf, prediction, threshold),
            roots.astype(np.uint32),
        )


def round_down_to_float32(values: NDArray[np.float64]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)
