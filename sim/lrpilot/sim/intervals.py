"""Means over runs, with 95% confidence intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """An estimate and its bounds. One run gives no bounds."""

    mean: float
    low: float | None = None
    high: float | None = None

    def __format__(self, spec: str) -> str:
        if self.low is None:
            return f"{self.mean:{spec}}"
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def mean_interval(values: ArrayLike) -> Interval:
    """The mean of one value a run, with Student's t interval."""
    sample = np.asarray(values, dtype=float)
    mean = float(sample.mean())
    if sample.size == 1:
        return Interval(mean)
    quantile = stdtrit(sample.size - 1, (1 + CONFIDENCE) / 2)
    margin = float(quantile * sample.std(ddof=1) / np.sqrt(sample.size))
    return Interval(mean, mean - margin, mean + margin)


def geometric_interval(values: ArrayLike) -> Interval:
    """The geometric mean, for errors and rates, which spread by factors. A zero makes it zero."""
    sample = np.asarray(values, dtype=float)
    if not sample.all():
        return Interval(0.0)
    logs = mean_interval(np.log(sample))
    if logs.low is None or logs.high is None:
        return Interval(float(sample[0]))
    return Interval(*np.exp([logs.mean, logs.low, logs.high]).tolist())
