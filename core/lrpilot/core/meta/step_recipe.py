"""The recipes that choose each update's step: the poster's, and the default rich one."""

import numpy as np
from numpy.typing import NDArray

from lrpilot.core.meta.dataset import Dataset
from lrpilot.core.meta.features import RETURN
from lrpilot.core.meta.fitting import Settings, States, Transitions
from lrpilot.core.meta.policy import FLOAT32_MAX
from lrpilot.core.meta.scores import Scores
from lrpilot.core.meta.training import Problem, fence_around

CANDIDATES = 101
CAUTIOUS_QUANTILE = 0.1  # Of the rates that were explored.
TRANSITIONS_PER_LEAF_SAMPLE = 4000  # Leaves grow with the data, so a policy's size does not.
ITERATIONS = {"rich": 3, "poster": 1}  # Undiscounted, later ones can collapse.


def pose(data: Dataset) -> Problem:
    rich = data.layout.kind == "rich"
    sources, lowest = data.sources(), -np.inf
    scores = np.where(abs(data.returns) <= FLOAT32_MAX, data.returns, np.nan)  # Sums stay finite.
    if rich:
        _, firsts = np.unique(data.runs[sources], return_index=True)
        scale = Scores(data.returns, starts=data.returns[sources[firsts]])
        scores, lowest = scale(data.returns), scale.diverged_below
    usable = np.isfinite(data.states).all(axis=1) & (data.returns >= lowest)
    sources = sources[usable[sources] & np.isfinite(np.diff(scores)[sources])]
    data.check_enough(sources)

    rates = data.rates[sources + 1]
    # Quantiles put the candidates where the data are, however the rates were drawn.
    steps = np.unique(np.quantile(rates[rates > 0], np.linspace(0, 1, CANDIDATES)))
    # The poster's observation has no clock, so for it a run never ends.
    goes_on = usable[sources + 1] & ~(data.last[sources + 1] & rich)
    fence = fence_around(data.states[usable])
    if rich:
        fence[RETURN, 0] = max(fence[RETURN, 0], lowest)
    return Problem(
        layout=data.layout,
        runs=len(np.unique(data.runs[sources])),
        steps=steps.tolist(),
        cautious_step=float(np.quantile(steps, CAUTIOUS_QUANTILE)),
        transitions=Transitions(
            _tame(data.states[sources]) if rich else data.states[sources],
            np.interp(rates, steps, np.arange(len(steps))),
            scores[sources + 1] - scores[sources],
            goes_on,
            data.states[sources[goes_on] + 1],
        ),
        fence=fence,
        settings=_settings(data),
        iterations=ITERATIONS[data.layout.kind],
    )


def _settings(data: Dataset) -> Settings:
    if data.layout.kind == "poster":
        return Settings(discount=1.0, min_samples_split=0.01)
    leaf = max(5, round(len(data.sources()) / TRANSITIONS_PER_LEAF_SAMPLE))
    return Settings(discount=0.7, min_samples_leaf=leaf, baseline_leaf=6 * leaf)


def _tame(states: States) -> NDArray[np.float32]:
    """Extra-Trees cut uniformly between the extremes, so outliers would waste most cuts."""
    low, high = np.quantile(states, [0.005, 0.995], axis=0, method="nearest")
    return np.asarray(np.clip(states, low, high))
