"""The supervised rule's signal: the rate d̂ that the gradients point to. It runs in the client.

With g the gradient, x the parameters, x₀ the first ones, η the applied rate and ⟦·⟧ a running mean,

    d̂ = 0.35 · ⟦⟨g, x₀ − x⟩⟧ / (‖⟦g⟧‖ · ⟦‖Δx‖ / η⟧)

The first factors are how far x has come in the direction that the gradient still points, as in
Prodigy (Mishchenko and Defazio, 2023). The last is a step's length for each unit of rate, which
makes d̂ a rate for any optimizer. Once the rate's own noise holds the loss up, d̂ turns negative.

A gradient's own update must not count as agreeing with it, or the rate would run away. So x is
whichever gives less, the reported parameters or the ones before: either order of calls is safe.
"""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
SCALE = 0.35
MEMORY = 0.99


class Estimate(msgspec.Struct):
    """The means are kept as decaying sums. Vectors are little-endian float64."""

    first: bytes
    last: bytes
    gradients: bytes
    progress: tuple[float, float] = (0.0, 0.0)
    strides: float = 0.0
    count: float = 0.0
    rate: float = 0.0

    @staticmethod
    def starting_at(params: Vector) -> "Estimate":
        return Estimate(_packed(params), _packed(params), _packed(np.zeros_like(params)))

    @np.errstate(all="ignore")
    def after(self, params: Vector, gradient: Vector, applied_rate: float) -> "Estimate":
        """The next estimate. Its rate is NaN if the values are not finite."""
        first, last, gradients = (
            np.frombuffer(vector, "<f8") for vector in (self.first, self.last, self.gradients)
        )
        move, gradients = params - last, MEMORY * gradients + gradient
        now = _dot(gradient, first - params)
        before = now + _dot(gradient, move)
        progress = (MEMORY * self.progress[0] + now, MEMORY * self.progress[1] + before)
        stride = math.sqrt(_dot(move, move)) / applied_rate if applied_rate else 0.0
        strides, count = MEMORY * self.strides + stride, MEMORY * self.count + bool(stride)
        size = math.sqrt(_dot(gradients, gradients)) * strides
        rate = SCALE * min(progress) * count / size if size else 0.0
        if not math.isfinite(size + before):
            rate = math.nan
        return Estimate(
            self.first, _packed(params), _packed(gradients), progress, strides, count, rate
        )


def _dot(a: Vector, b: Vector) -> float:
    """Not by BLAS, whose rounding depends on its threads."""
    return float(np.einsum("i,i", a, b))


def _packed(vector: Vector) -> bytes:
    return vector.astype("<f8", copy=False).tobytes()
