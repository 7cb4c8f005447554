"""A learned meta-policy: the step that is greedy in Q, wherever its training data reach."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from lrpilot.core.meta.clipped_q import ClippedQ
from lrpilot.core.meta.features import Layout
from lrpilot.core.meta.forest import Forests

FORMAT = "lrpilot-policy"
# A file has the oldest version that knows its observation, so that most releases can read it.
VERSIONS = {"rich": 1, "poster": 1, "on-policy": 2}
MAX_CANDIDATES = 1024
FLOAT32_MAX = float(np.finfo(np.float32).max)

Step = Annotated[float, msgspec.Meta(gt=0, le=1e300)]
Bound = Annotated[float, msgspec.Meta(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    """All of a policy but its trees. docs/meta-policies.md describes the file."""

    format: str = FORMAT
    version: int = 1
    update_rule: str  # What the trainer did with a step size, in its own words.
    observation: Layout
    steps: Annotated[list[Step], msgspec.Meta(min_length=1, max_length=MAX_CANDIDATES)]
    cautious_step: Step
    pessimism: Annotated[float, msgspec.Meta(ge=0, le=1)]  # The poster's λ.
    fence: list[tuple[Bound, Bound]]  # For each feature. Beyond it, the trees know nothing.
    provenance: dict[str, Any]


class Policy:
    def __init__(self, metadata: Metadata, forests: Forests) -> None:
        self.metadata = metadata
        self.forests = forests
        self._q = ClippedQ(forests, len(metadata.steps), metadata.pessimism)
        self._spans = [((low + high) / 2, (high - low) / 2) for low, high in metadata.fence]

    def novelty(self, features: list[float]) -> float:
        """How far out the most unusual feature is: 0 in the middle, 1 on the fence."""
        if not math.isfinite(sum(features)):
            return math.inf
        pairs = zip(features, self._spans, strict=True)
        return max([abs(value - middle) / reach for value, (middle, reach) in pairs])

    def best_step(self, features: list[float]) -> float:
        """The candidate with the highest clipped Q; the smallest, if several tie."""
        return self.metadata.steps[self._q(np.array([features], np.float32)).argmax()]
