"""The meta-MDP that a recipe makes of stored runs, and the policies that FQI finds for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np

from lrpilot.core.meta.features import Layout
from lrpilot.core.meta.fitting import Array, Settings, States, Transitions, iterate
from lrpilot.core.meta.forest import Forests
from lrpilot.core.meta.policy import FLOAT32_MAX, VERSIONS, Metadata, Policy

MARGIN = 0.5  # From the data's edge to the fence, as a share of a feature's usual range.


@dataclass(kw_only=True)
class Problem:
    layout: Layout
    runs: int
    steps: list[float]  # The candidates.
    cautious_step: float
    transitions: Transitions
    fence: Array
    settings: Settings
    iterations: int  # The one to keep when no simulator can judge.

    def policies(self, update_rule: str, provenance: dict[str, Any]) -> Iterator[Policy]:
        """The policy after one iteration, after two, and so on without end."""
        facts = {
            **provenance,
            "runs": self.runs,
            "transitions": len(self.transitions.rewards),
            "settings": msgspec.to_builtins(self.settings),
            "versions": {name: version(name) for name in ("lrpilot", "scikit-learn")},
        }
        for iteration, q in enumerate(iterate(self.transitions, len(self.steps), self.settings), 1):
            yield self.policy(q.forests, update_rule, {**facts, "iteration": iteration})

    def policy(self, forests: Forests, update_rule: str, provenance: dict[str, Any]) -> Policy:
        metadata = Metadata(
            version=VERSIONS[self.layout.kind],
            update_rule=update_rule,
            observation=self.layout,
            steps=self.steps,
            cautious_step=self.cautious_step,
            pessimism=self.settings.pessimism,
            fence=[(low, high) for low, high in self.fence.tolist()],
            provenance=provenance,
        )
        return Policy(metadata, forests)


def fence_around(states: States, least_margin: float = 0.0) -> Array:
    least, low, high, most = np.quantile(states.astype(float), [0, 0.01, 0.99, 1], axis=0)
    rounding = 1e-6 * np.maximum(abs(least), abs(most)) + 1e-30  # For a feature that is constant.
    margin = np.maximum(MARGIN * (high - low), least_margin) + rounding
    return np.column_stack([least - margin, most + margin]).clip(-FLOAT32_MAX, FLOAT32_MAX)
