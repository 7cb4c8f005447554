"""Tests whether a rate is high enough, by lowering it for half a block.

At too low a rate, the loss just falls more slowly in the dip. At a high one it drops below the
blocks on either side, because the rate's own noise had been holding it up.
"""

import math

import msgspec

from lrpilot.server.controllers.auto.loss.series import Series

DEPTH = 0.33  # A factor on the rate.
LENGTH = 0.5  # Of a block.
# The loss takes this share of a block to follow a change of rate. The rate returns as slowly, as
# momentum would overshoot otherwise.
SETTLING = 0.2
PROGRESS = 0.3  # Noise is harmless up to this share of the fall from one side to the other.
MOST_LEVELS = 40  # More would make any slight drop in a long run count.

NOISY = 2.5  # A drop, in standard errors. A lesser one slows the next raise by up to DOUBT.
DOUBT = 0.6
AFTER_NOISY = 1.25  # What a noisy dip hands on. More would let chance confirm it.
FINAL = 2  # Noisy dips that end the raising.
FIRST_DARING = 0.3  # Until a dip has been judged, the start rate may well be right.


class Dip(msgspec.Struct):
    boost: float  # The one under test.
    before: float  # The mean level of the block before.
    levels: Series | None = None  # Of the dip, once it is over.

    def is_down(self) -> bool:
        return self.levels is None

    def factor(self, share: float) -> float:
        """On the rate, at this share of the dip or of the block after it."""
        return DEPTH if self.is_down() else math.pow(DEPTH, max(0.0, 1 - share / SETTLING))

    def drop(self, after: Series) -> float:
        """How far the loss dropped in the dip, in standard errors."""
        assert self.levels
        dip, fall = self.levels.mean, abs(self.before - after.mean)
        drop = (self.before + after.mean) / 2 - dip - PROGRESS * fall
        variance = max(1 / self.levels.count + 0.5 / after.count, 1 / MOST_LEVELS)
        error = max(self.levels.noise * math.sqrt(variance), 1e-12)
        # A fall that levels off bends the curve too, but leaves the dip above the block after it.
        return min(drop / error, NOISY + (after.mean - dip) / error)


class Verdicts(msgspec.Struct):
    """What the dips so far have shown."""

    drop: float | None = None  # Summed, so that slight ones add up.
    noisy: int = 0

    def add(self, drop: float) -> bool:
        """True if the rate under test was high enough."""
        earlier = self.drop or 0.0
        self.drop = max(drop + (AFTER_NOISY if earlier > NOISY else earlier), 0.0)
        self.noisy += self.drop > NOISY
        return self.drop > NOISY

    def daring(self) -> float:
        """The share of a full raise to make next."""
        if self.drop is None:
            return FIRST_DARING
        return 0.0 if self.drop > NOISY else 1 - DOUBT * self.drop / NOISY

    def are_final(self) -> bool:
        return self.noisy >= FINAL
