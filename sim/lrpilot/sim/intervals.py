"""Means over runs, with 95% confidence intervals."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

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
    margin = float(_student_quantile(sample.size - 1) * sample.std(ddof=1) / np.sqrt(sample.size))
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


@functools.cache
def _student_quantile(freedom: int) -> float:
    """A plain install has no SciPy. With t = √ν·tan θ, the density of θ is cos^(ν−1) θ."""
    widest = min(np.pi / 2, 10 / np.sqrt(freedom))  # The rest weighs nothing.
    angles = np.linspace(0, widest, 20_001)
    mass = np.cumsum(np.cos((angles[:-1] + angles[1:]) / 2) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(CONFIDENCE * mass[-1], mass, angles[1:])))
