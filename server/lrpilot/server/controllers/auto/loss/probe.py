"""Tests whether a loss is an on-policy RL one, by dipping the rate for a few steps at a time.

Such a loss is that of a critic chasing fresh experience, so it goes up whenever the rate dips. The
loss of a fixed problem does not. This is a sequential probability ratio test between the two.
"""

import msgspec

from lrpilot.server.controllers.auto.loss.series import Series

CYCLE = 20  # Losses. The dip is the middle half, so a steady trend cancels.
DIP = 0.1
EFFECT = 0.5  # The rise looked for, in standard deviations of one loss.
OUTLIER = 2.0  # The most that one cycle may show.
VERDICT = 6.0  # Log odds.


class Probe(msgspec.Struct):
    losses: Series = msgspec.field(default_factory=Series)
    rise: float = 0.0  # In this cycle: Σ of the losses in the dip, less the others.
    odds: float = 0.0

    def factor(self) -> float:
        """On the rate, for the next step."""
        return DIP if CYCLE / 4 <= self.losses.count % CYCLE < CYCLE * 3 / 4 else 1.0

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
