"""From a data set to policies: the poster's recipe, or the rich one that is the default."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from lrpilot.core.meta.dataset import Dataset
from lrpilot.core.meta.features import RETURN
from lrpilot.core.meta.fitting import Array, Settings, States, Transitions, iterate
from lrpilot.core.meta.forest import Forests
from lrpilot.core.meta.policy import FLOAT32_MAX, Metadata, Policy
from lrpilot.core.meta.scores import Scores

CANDIDATES = 101
CAUTIOUS_QUANTILE = 0.1  # Of the rates that were explored.
MARGIN = 0.5  # From the data's edge to the fence, as a share of a feature's usual range.
TRANSITIONS_PER_LEAF_SAMPLE = 4000  # Leaves grow with the data, so a policy's size does not.
# The iteration to keep when no simulator can judge. Undiscounted, later ones can collapse.
DEFAULT_ITERATION = {"rich": 3, "poster": 1}


def default_settings(data: Dataset) -> Settings:
    if data.layout.kind == "poster":
        return Settings(discount=1.0, min_samples_split=0.01)
    leaf = max(5, round(len(data.sources()) / TRANSITIONS_PER_LEAF_SAMPLE))
    return Settings(discount=0.7, min_samples_leaf=leaf, baseline_leaf=6 * leaf)


class Problem:
    """The meta-MDP that a data set describes: rewards, candidate steps, and where it ends."""

    def __init__(self, data: Dataset) -> None:
        rich = data.layout.kind == "rich"
        sources, lowest = data.sources(), -np.inf
        scores = np.where(
            abs(data.returns) <= FLOAT32_MAX, data.returns, np.nan
        )  # Sums stay finite.
        if rich:
            _, firsts = np.unique(data.runs[sources], return_index=True)
            scale = Scores(data.returns, starts=data.returns[sources[firsts]])
            scores, lowest = scale(data.returns), scale.diverged_below
        usable = np.isfinite(data.states).all(axis=1) & (data.returns >= lowest)
        sources = sources[usable[sources] & np.isfinite(np.diff(scores)[sources])]
        data.check_enough(sources)

        self.layout = data.layout
        self.runs = len(np.unique(data.runs[sources]))
        rates = data.rates[sources + 1]
        # Quantiles put the candidates where the data are, however the rates were drawn.
        self.steps = np.unique(np.quantile(rates[rates > 0], np.linspace(0, 1, CANDIDATES)))
        # The poster's observation has no clock, so for it a run never ends.
        goes_on = usable[sources + 1] & ~(data.last[sources + 1] & rich)
        self.transitions = Transitions(
            _tame(data.states[sources]) if rich else data.states[sources],
            np.interp(rates, self.steps, np.arange(len(self.steps))),
            scores[sources + 1] - scores[sources],
            goes_on,
            data.states[sources[goes_on] + 1],
        )
        self.fence = _fence(data.states[usable])
        if rich:
            self.fence[RETURN, 0] = max(self.fence[RETURN, 0], lowest)

    def policies(
        self, settings: Settings, update_rule: str, provenance: dict[str, Any]
    ) -> Iterator[Policy]:
        """The policy after one iteration, after two, and so on without end."""
        facts = {
            **provenance,
            "runs": self.runs,
            "transitions": len(self.transitions.rewards),
            "settings": msgspec.to_builtins(settings),
            "versions": {name: version(name) for name in ("lrpilot", "scikit-learn")},
        }
        for iteration, q in enumerate(iterate(self.transitions, len(self.steps), settings), 1):
            yield self.policy(q.forests, settings, update_rule, {**facts, "iteration": iteration})

    def policy(
        self, forests: Forests, settings: Settings, update_rule: str, provenance: dict[str, Any]
    ) -> Policy:
        metadata = Metadata(
            update_rule=update_rule,
            observation=self.layout,
            steps=self.steps.tolist(),
            cautious_step=float(np.quantile(self.steps, CAUTIOUS_QUANTILE)),
            pessimism=settings.pessimism,
            fence=[(low, high) for low, high in self.fence.tolist()],
            provenance=provenance,
        )
        return Policy(metadata, forests)


def _tame(states: States) -> NDArray[np.float32]:
    """Extra-Trees cut uniformly between the extremes, so outliers would waste most cuts."""
    low, high = np.quantile(states, [0.005, 0.995], axis=0, method="nearest")
    return np.asarray(np.clip(states, low, high))


def _fence(states: States) -> Array:
    least, low, high, most = np.quantile(states.astype(float), [0, 0.01, 0.99, 1], axis=0)
    rounding = 1e-6 * np.maximum(abs(least), abs(most)) + 1e-30  # For a feature that is constant.
    margin = MARGIN * (high - low) + rounding
    return np.column_stack([least - margin, most + margin]).clip(-FLOAT32_MAX, FLOAT32_MAX)
