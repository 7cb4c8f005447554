"""An on-policy run as a few stretches, and what a policy sees of them. No feature has units."""

import math
from typing import Annotated

import msgspec

from lrpilot.core.signals import Observation

# A policy acts in those between the first and the last, which are half as long as the others.
LAST_STRETCH = 10
FACTORS = (0.4, 0.63, 1.0, 1.6, 2.5)  # On the rate of `auto`.
EXPLORING = "exploring"  # The reason for a factor drawn at random, which is then the diagnostic.
FEATURES = 9
TINY = 1e-30
LEAST_NOISE = 0.001  # As a share of the returns' range.


def stretch_after(step: int, horizon: int) -> int:
    """That of the update which follows `step`."""
    return (2 * LAST_STRETCH * step + horizon) // (2 * horizon)


class Mean(msgspec.Struct, array_like=True):
    value: float = math.nan
    count: int = 0

    def add(self, value: float) -> None:
        if math.isfinite(value):
            self.count += 1
            self.value = self.value + (value - self.value) / self.count if self.count > 1 else value


class Course(msgspec.Struct):
    """A run so far, in constant space."""

    stretch: int = 0
    factor: Annotated[float, msgspec.Meta(gt=0)] = 1.0  # That was chosen for this stretch.
    # Over this stretch.
    log_kl: Mean = msgspec.field(default_factory=Mean)
    log_rate: Mean = msgspec.field(default_factory=Mean)
    returns: Mean = msgspec.field(default_factory=Mean)
    jumps: Mean = msgspec.field(default_factory=Mean)  # From one return to the next.
    latest_return: float = math.nan
    # Of the stretches' mean returns. NaN until an episode has ended.
    first: float = math.nan
    last: float = math.nan
    best: float = math.nan
    worst: float = math.nan

    def add(self, observation: Observation, horizon: int) -> list[float] | None:
        """If a new stretch begins, the features, which may not be finite."""
        if observation.kl and observation.applied_rate:
            self.log_kl.add(math.log(abs(observation.kl)))
            self.log_rate.add(math.log(observation.applied_rate))
        if (value := observation.episode_return) is not None and math.isfinite(value):
            self.returns.add(value)
            self.jumps.add(abs(value - self.latest_return))
            self.latest_return = value
        stretch = stretch_after(observation.step, horizon)
        if stretch == self.stretch:
            return None
        log_factor = math.log(self.factor)
        features = [
            stretch / LAST_STRETCH,
            math.log(horizon),
            log_factor,
            self.log_kl.value - log_factor,
            self.log_rate.value - log_factor,
            *self._trends(),
        ]
        self.stretch, self.factor = stretch, 1.0
        self.log_kl, self.log_rate, self.returns, self.jumps = Mean(), Mean(), Mean(), Mean()
        return features

    def mean_return(self) -> float:
        """Of this stretch, or of the last one in which an episode ended."""
        return self.returns.value if self.returns.count else self.last

    def _trends(self) -> list[float]:
        """The last and the whole gain over the noise; the last gain and any fall over the range."""
        now = self.mean_return()
        if math.isnan(self.first):
            self.first = self.last = self.best = self.worst = now
        gain, self.last = now - self.last, now
        self.best, self.worst = max(self.best, now), min(self.worst, now)
        span = self.best - self.worst + TINY
        noise = (self.jumps.value if self.jumps.count else 0.0) + LEAST_NOISE * span
        over_noise = [math.asinh(change / noise) for change in (gain, now - self.first)]
        return [*over_noise, gain / span, (now - self.best) / span]
