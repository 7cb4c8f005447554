"""Follows the means of blocks of levels: whether they still fall, and what counts as a rise."""

import math

import msgspec

from lrpilot.server.controllers.auto.loss.series import Series

# In standard errors. The first low is looked for again and again, so chance must be ruled out.
FIRST_LOW, NEW_LOW, RISE = 3.0, 1.0, 3.0
EARLY = 10  # Levels that can show a rise before their block has ended.
# A network trains best where the rate adds some noise to its loss: this share of its progress.
SLACK = 0.03
# A level this far over the usual one, plus so many deviations, is a spike.
SPIKE, SPIKE_NOISE = 0.3, 2.1

# Churning is scatter that has grown this much, and beyond slight, before a long fall.
WIDER, SLIGHT_NOISE, LONG_FALL = 2.2, 0.1, math.log(3)


class Lows(msgspec.Struct):
    first: float
    best: float
    clear: float  # The last that was clearly a new low.
    noise: float  # Of one level, in the best block.
    latest: float
    limit: float  # A mean above this is a rise.
    calmest: float  # The least `_scatter` of any block.

    @staticmethod
    def starting_from(block: Series) -> "Lows":
        mean = block.mean
        return Lows(mean, mean, mean, block.noise, mean, mean, _scatter(block))

    def add(self, block: Series, raised: bool) -> bool:
        """True for a clear new low."""
        self.latest = mean = block.mean
        error = min(block.noise, self.noise) * math.sqrt(2 / block.count)
        slack = math.log1p(SLACK * math.expm1(min(self.first - self.best, 700)))
        self.limit = self.best + max(RISE * error, slack if raised else 0.0)
        self.calmest = min(self.calmest, _scatter(block))
        if mean < self.best:
            self.best, self.noise = mean, block.noise
        if mean >= self.clear - (NEW_LOW if raised else FIRST_LOW) * error or self.has_risen():
            return False
        self.clear = mean
        return True

    def has_risen(self) -> bool:
        return self.latest > self.limit

    def is_churning(self, block: Series) -> bool:
        """A fixed problem's losses scatter less as they fall; a changing policy's, more."""
        wider = block.noise > SLIGHT_NOISE and _scatter(block) > self.calmest + math.log(WIDER)
        return wider and self.best > self.first - LONG_FALL

    def is_rising(self, unfinished: Series) -> bool:
        count = unfinished.count
        return count >= EARLY and unfinished.mean > self.limit + self.noise / math.sqrt(count)

    def is_spike(self, level: float, boosted: bool) -> bool:
        """At the start rate, only a loss that is worse than it began means divergence."""
        return level > (self.best if boosted else self.first) + SPIKE + SPIKE_NOISE * self.noise

    def is_ruin(self, level: float) -> bool:
        """Twice what would be a spike even for the untrained network: no mere hard batch."""
        return self.is_spike(level - math.log(2), boosted=False)


def _scatter(block: Series) -> float:
    """The logarithm of the noise of the losses themselves."""
    return block.mean + math.log(block.noise + 1e-12)
