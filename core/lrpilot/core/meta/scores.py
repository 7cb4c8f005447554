"""A scale for returns on which a few diverged runs cannot drown the rest."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

KNOTS = 65
DEEPEST = 5.0  # The most that a blow-up costs, in e-folds of the usual spread.


class Scores:
    """Half a return's rank and half its value, each from 0 to 1 over the usual returns.

    The rank keeps late, small gains in view. Below the usual starts the value is logarithmic.
    """

    def __init__(self, returns: Array, starts: Array) -> None:
        self._floor = float(np.quantile(starts, 0.02, method="lower"))
        usual = returns[np.isfinite(returns) & (returns >= self._floor)]
        self._knots = np.quantile(usual, np.linspace(0, 1, KNOTS))
        spread = np.quantile(usual, 0.99) - self._floor
        self._spread = float(spread or np.ptp(usual) or abs(self._floor) or 1.0)
        self.diverged_below = self._floor - self._spread

    def __call__(self, returns: Array) -> Array:
        with np.errstate(over="ignore"):
            height = (returns - self._floor) / self._spread
        depth = np.minimum(np.log1p(np.maximum(-height, 0)), DEEPEST)
        value = np.clip(height, 0, DEEPEST) - depth
        return np.asarray(value + np.interp(returns, self._knots, np.linspace(0, 1, KNOTS))) / 2
