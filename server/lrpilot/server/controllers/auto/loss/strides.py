"""Bounds a raise by how far each step moves the parameters, if the trainer sends them.

Long strides do lasting harm, such as dead or saturated units, well before the loss shows it.
"""

import math

import msgspec

from lrpilot.v1.service_pb2 import Observation

LONGEST = 0.015  # A share of the parameters' size. Networks train best at about this stride.
SMOOTHING = 32  # Steps.


class Strides(msgspec.Struct):
    step: int = 0  # The last with parameters.
    length: float = 0.0  # Of a recent stride, for each unit of rate.

    def add(self, observation: Observation) -> None:
        # The distance stands in for the size of parameters that began near zero.
        size = max(observation.start_spread, observation.distance)
        steps, self.step = observation.step - self.step, observation.step
        if scale := size * steps * observation.applied_rate:
            length = min(observation.moved / scale, 1e300)
            self.length += (length - self.length) * min(steps / SMOOTHING, 1)

    def top_rate(self) -> float:
        return LONGEST / self.length if self.length else math.inf
