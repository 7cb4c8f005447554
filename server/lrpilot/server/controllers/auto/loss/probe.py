"""Tests whether a loss is an on-policy RL one, by all but skipping half of the steps.

Such a loss is taken after many updates on one rollout, so it is higher in a skipped step. A
supervised loss is taken before its update, and cannot depend on that step's rate. This is a
sequential probability ratio test between the two.
"""

import msgspec

from lrpilot.server.controllers.auto.loss.series import Series

# A dot is a skipped step. A steady trend cancels, as does the effect of the six steps before.
PATTERN = "##.#.....#.##.###.###..."
CYCLE = len(PATTERN)
SKIP = 0.03  # A factor on the rate.
EFFECT = 0.5  # The rise looked for, in standard deviations of one loss.
OUTLIER = 2.0  # The most that one cycle may show.
VERDICT = 6.0  # Log odds.


class Probe(msgspec.Struct):
    losses: Series = msgspec.field(default_factory=Series)
    rise: float = 0.0  # In this cycle: Σ of the losses of skipped steps, less the others.
    odds: float = 0.0

    def factor(self) -> float:
        """On the rate, for the next step."""
        return SKIP if PATTERN[self.losses.count % CYCLE] == "." else 1.0

    def add(self, level: float) -> None:
        self.rise += level if self.factor() < 1 else -level
        self.losses.add(level)
        if self.losses.count % CYCLE == 0:
            noise = self.losses.noise
            effect = self.rise / (CYCLE / 2) / noise if noise else 0.0
            self.odds += EFFECT * (min(max(effect, -OUTLIER), OUTLIER) - EFFECT / 2) * CYCLE / 4
            self.rise = 0.0

    def has_passed(self) -> bool:
        return self.odds < -VERDICT

    def has_failed(self) -> bool:
        return self.odds > VERDICT
