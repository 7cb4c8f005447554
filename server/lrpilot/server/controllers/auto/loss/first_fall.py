"""The first halving of a loss sets the highest rate worth trying: one that halves it at once."""

import math

import msgspec

HALVING = math.log(2)
FEWEST_STEPS = 2.0


class FirstFall(msgspec.Struct):
    count: int = 0
    level: float = 0.0  # A mean of about the last quarter of the levels.
    peak: float = -math.inf
    spent: float = 0.0  # Σ of the rates.
    top_rate: float = math.inf

    def add(self, level: float, applied_rate: float) -> None:
        if self.top_rate < math.inf:
            return
        self.count += 1
        self.level += (level - self.level) / min(self.count, 1 + self.count / 4)
        self.peak = max(self.peak, self.level)
        if self.level < self.peak - HALVING:
            self.top_rate = self.spent / FEWEST_STEPS
        self.spent += applied_rate

    def confirm(self, mean: float, noise: float) -> None:
        """Once the noise is known, forget a fall that an unlucky first batch could explain."""
        if mean > self.peak - HALVING / 2 - 2 * noise:
            self.top_rate, self.peak, self.level = math.inf, mean, mean
