"""Whether a learner's updates are shrinking, as TD's do, or growing, as a policy gradient's do.

Once they shrink, what drift is left may hide a restoring force. If they grow, no fixed point is
near: a higher rate may wreck the policy, and a decay would starve it.
"""

import math

import msgspec

FIRST_CHECKS = 4  # These set the speed that later ones are compared with.
SLOWED, FAR = 2.0, 3.0  # Ratios of speeds.


class Pace(msgspec.Struct):
    first_speed: float = 0.0  # The longest move, for each unit of rate.
    checks: int = 0
    latest: float = 1.0  # The first speed over the latest.
    slowdown: float = 1.0  # Follows that up at once, and down slowly.

    def measure(self, speed: float) -> None:
        self.checks += 1
        if self.checks <= FIRST_CHECKS:
            self.first_speed = max(self.first_speed, speed)
        self.latest = min(1e6, self.first_speed / speed) if speed else 1.0
        self.slowdown = max(self.latest, math.sqrt(self.slowdown * self.latest))

    def is_full(self) -> bool:
        return self.latest < FAR

    def has_slowed(self) -> bool:
        return self.slowdown > SLOWED

    def has_grown(self) -> bool:
        return self.slowdown < 1 / FAR
