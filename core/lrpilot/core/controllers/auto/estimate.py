"""The supervised rule's signal: the rate d̂ that the gradients point to. It runs in the client.

With g the gradient, x the parameters, x₀ the first ones, η the applied rate and ⟦·⟧ a running mean,

    d̂ = 0.25 · ⟦⟨g, x₀ − x⟩⟧ / ⟨|⟦g⟧|, ⟦|Δx| / η⟧⟩

That is the way that x has come where the gradient still points, as in Prodigy (Mishchenko and
Defazio, 2023), over a step's length for each unit of rate, which makes it a rate for any optimizer.
Each value is weighed apart, as layers' gradients differ vastly.
d̂ is at least 0, but −1 once the numerator is five times as far under 0 as it has ever been over.

A gradient's own update must not count as agreeing with it, or the rate would run away. So x is
whichever gives less, the reported parameters or the ones before: either order of calls is safe.
"""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
SCALE, MEMORY, UNSTABLE = 0.25, 0.99, 5.0


class Estimate(msgspec.Struct):
    """The means are kept as decaying sums."""

    rows: bytes  # x₀, the last x, ⟦g⟧ and ⟦|Δx| / η⟧, as little-endian float64.
    progress: tuple[float, float] = (0.0, 0.0)
    peak: float = 0.0
    moves: float = 0.0
    rate: float = 0.0

    @staticmethod
    @np.errstate(all="ignore")
    def starting_at(params: Vector) -> "Estimate":
        return Estimate(np.array([params, params, 0 * params, 0 * params], "<f8").tobytes())

    @np.errstate(all="ignore")
    def after(self, params: Vector, gradient: Vector, applied_rate: float) -> "Estimate":
        """The next estimate. Its rate is NaN if the values are not finite."""
        first, last, gradients, strides = np.frombuffer(self.rows, "<f8").reshape(-1, len(params))
        move = params - last
        now = _dot(gradient, first - params)
        before = now + _dot(gradient, move)
        progress = (MEMORY * self.progress[0] + now, MEMORY * self.progress[1] + before)
        gradients = MEMORY * gradients + gradient
        strides = MEMORY * strides + abs(move) * (1 / applied_rate if applied_rate else 0)
        moves, size = MEMORY * self.moves + bool(move.any()), _dot(abs(gradients), strides)
        rate = SCALE * max(min(progress), 0) * moves / size if size else 0.0
        if min(progress) < -UNSTABLE * self.peak < 0:
            rate, progress = -1.0, (0.0, 0.0)
        rows = np.array([first, params, gradients, strides], "<f8").tobytes()
        rate = rate if math.isfinite(size + before) else math.nan
        return Estimate(rows, progress, max(self.peak, min(progress)), moves, rate)


def _dot(a: Vector, b: Vector) -> float:
    """Not by BLAS, whose rounding depends on its threads."""
    return float(np.einsum("i,i", a, b))
