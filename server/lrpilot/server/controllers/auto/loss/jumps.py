"""Spots a loss that jumps up, as on-policy RL's does with each fresh batch of experience."""

import math

import msgspec

GROUP = 8  # Losses.
QUIET_GROUPS = 3  # These only measure the noise.
JUMP = 6.0  # Standard errors between the means of two groups.


class Jumps(msgspec.Struct):
    count: int = 0
    last: float = 0.0
    rises: float = 0.0  # Σ of the rises from one loss to the next, which a fall does not inflate.
    group: float = 0.0
    last_group: float = 0.0

    def add(self, level: float) -> bool:
        if self.count and level > self.last:
            self.rises += level - self.last
        self.last = level
        self.group += level
        self.count += 1
        if self.count % GROUP:
            return False
        rise = self.group - self.last_group
        self.last_group, self.group = self.group, 0.0
        deviation = self.rises / self.count * math.sqrt(math.pi)  # For normal noise.
        return self.count > QUIET_GROUPS * GROUP and rise > JUMP * deviation * math.sqrt(2 * GROUP)
