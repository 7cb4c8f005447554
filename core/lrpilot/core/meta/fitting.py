"""Double clipped fitted Q-iteration, as in the poster.

Each iteration regresses o = l + γ·maxₕ[λ·min(Q₁, Q₂) + (1 − λ)·max(Q₁, Q₂)](x′, h) on (x, h),
with one Extra-Trees forest on each half of the transitions.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor

from lrpilot.core.meta.clipped_q import ClippedQ
from lrpilot.core.meta.forest import Forests
from lrpilot.core.meta.walk import WALK

Array = NDArray[np.float64]
States = NDArray[np.float32]

ROWS_PER_JOB = 2048
BASELINE_TREES = 10


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    discount: float  # γ, of the meta-MDP.
    pessimism: float = 0.75  # λ.
    trees: int = 30  # In each forest.
    min_samples_leaf: int = 1
    min_samples_split: float = 2
    # If set, Q = b(x) + A(x, h), where b is a forest with leaves of this size. The best step is
    # the same, and the two forests spend their splits on what the step changes.
    baseline_leaf: int | None = None
    seed: int = 0


class Transitions(NamedTuple):
    states: States
    places: Array  # Each step's place among the candidates, from 0 to their number less 1.
    rewards: Array
    goes_on: NDArray[np.bool_]  # False where nothing follows.
    next_states: States  # Only of those that go on.


class QFunction(NamedTuple):
    forests: Forests
    regressors: list[Any]  # The same two, as scikit-learn holds them.
    baseline: Any | None

    def best_values(self, states: States, candidates: int, pessimism: float) -> Array:
        """maxₕ of the clipped Q, by the code that serves the policy."""
        clipped = ClippedQ(self.forests, candidates, pessimism)

        def best(rows: States) -> Array:
            values: Array = clipped(rows).max(axis=1)
            return values if self.baseline is None else values + self.baseline.predict(rows)

        jobs = [states[i : i + ROWS_PER_JOB] for i in range(0, len(states), ROWS_PER_JOB)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.concatenate([np.empty(0), *pool.map(best, jobs)])


def iterate(data: Transitions, candidates: int, settings: Settings) -> Iterator[QFunction]:
    """Q after one iteration, after two, and so on without end."""
    WALK.compile_in_background()
    rng = np.random.default_rng(settings.seed)
    inputs = np.column_stack([data.states, data.places]).astype(np.float32)
    targets = data.rewards
    while True:
        baseline = None
        if settings.baseline_leaf:
            leaf = settings.baseline_leaf
            baseline = _fit(
                data.states, targets, rng, BASELINE_TREES, min_samples_leaf=leaf, max_features=0.5
            )
            targets = targets - baseline.predict(data.states)
        regressors = [
            _fit(
                inputs[half],
                targets[half],
                rng,
                settings.trees,
                min_samples_leaf=settings.min_samples_leaf,
                min_samples_split=settings.min_samples_split,
            )
            for half in np.array_split(rng.permutation(len(targets)), 2)
        ]
        q = QFunction(Forests.from_sklearn(regressors), regressors, baseline)
        WALK.compile()
        yield q
        future = q.best_values(data.next_states, candidates, settings.pessimism)
        targets = data.rewards.copy()
        targets[data.goes_on] += settings.discount * future


def _fit(inputs: States, targets: Array, rng: np.random.Generator, trees: int, **shape: Any) -> Any:
    seed = int(rng.integers(2**32))
    forest = ExtraTreesRegressor(trees, random_state=seed, n_jobs=-1, **shape).fit(inputs, targets)
    return forest.set_params(n_jobs=1)  # Threads would add the trees up in no fixed order.
