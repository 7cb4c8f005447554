"""The mean and the noise of a run of values."""

import math

import msgspec


class Series(msgspec.Struct):
    count: int = 0
    total: float = 0.0
    last: float = 0.0
    jitter: float = 0.0  # Σ |change from the last value|, which a trend hardly affects.

    def add(self, value: float) -> None:
        if self.count:
            self.jitter += abs(value - self.last)
        self.count += 1
        self.total += value
        self.last = value

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def noise(self) -> float:
        """The standard deviation of one value, if that is normal."""
        return self.jitter / max(self.count - 1, 1) * math.sqrt(math.pi) / 2
