"""Whether a learner's updates are shrinking, as TD's do, or growing, as a policy gradient's do.

Growing updates mean that no fixed point is near. A higher rate may then wreck the policy, and a
decay would starve it.
"""

import math

import msgspec

from lrpilot.server.controllers.auto.stretch import Stretch

FIRST_CHECKS = 4  # These set the speed that later ones are compared with.
CHANGE = 2.0

OFTEN = 0.2  # Of the checks. Those that catch a rare reward are never slow.


class Pace(msgspec.Struct):
    checks: int = 0
    first_speed: float = 0.0  # Distance moved in a step, for each unit of rate.
    fastest: float = 0.0  # Of the first checks, whose mean can hide a quick fall.
    slow_checks: int = 0
    has_slowed: bool = False
    has_grown: bool = False
    is_sated: bool = False  # Higher rates have stopped making the moves longer.

    def measure(self, stretch: Stretch, applied_rate: float) -> None:
        speed = math.sqrt(stretch.path / stretch.moves) / applied_rate
        self.checks += 1
        if self.checks <= FIRST_CHECKS:
            self.first_speed += (speed - self.first_speed) / self.checks
            self.fastest = max(self.fastest, speed)
        if stretch.has_lone_move():  # A reward that the first checks were too early to see.
            self.first_speed = max(self.first_speed, speed)
        self.has_slowed = speed <= self.first_speed / CHANGE
        self.has_grown = speed >= self.first_speed * CHANGE
        self.is_sated = self.has_slowed or speed <= self.fastest / CHANGE
        self.slow_checks += self.has_slowed

    def is_converging(self) -> bool:
        return self.slow_checks > OFTEN * self.checks
