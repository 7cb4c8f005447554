"""Whether a learner's updates are shrinking, as TD's do, or growing, as a policy gradient's do.

Once they shrink, what drift is left may hide a restoring force. If they grow, no fixed point is
near: a higher rate may wreck the policy, and a decay would starve it.
"""

import math

import msgspec

from lrpilot.server.controllers.auto.motion.stretch import Stretch

# The first checks set the speed that later ones are compared with. Growth is judged against twice
# as many, as rare large updates make a short sample look slow.
FIRST_CHECKS = 4
SLOWED, FAR, GROWN = 2.0, 3.0, 1.3  # Ratios of speeds.


class Pace(msgspec.Struct):
    first_speed: float = 0.0
    early_record: float = 0.0
    checks: int = 0
    typical: float = 0.0  # The root mean square speed of the latest stretch.
    latest: float = 1.0  # The first speed over that stretch's highest.
    slowdown: float = 1.0  # Follows that up at once, and down slowly.

    def measure(self, stretch: Stretch, record: float) -> None:
        speed, self.typical = stretch.top_speed, math.sqrt(stretch.speeds / stretch.moves)
        self.checks += 1
        if self.checks <= FIRST_CHECKS:
            self.first_speed = max(self.first_speed, speed)
        if self.checks <= 2 * FIRST_CHECKS or not self.early_record:  # Version 1 kept none.
            self.early_record = max(self.early_record, speed, record)
        self.latest = min(1e6, self.first_speed / speed) if speed else 1.0
        self.slowdown = max(self.latest, math.sqrt(self.slowdown * self.latest))

    def is_full(self) -> bool:
        return self.latest < FAR

    def has_slowed(self) -> bool:
        return self.slowdown > SLOWED

    def has_grown(self) -> bool:
        return self.typical > GROWN * self.early_record
