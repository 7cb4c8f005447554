"""Spots a loss that hugs a ceiling and drops from it for one step at a time.

A critic's does while its policy has found no reward: rollouts are all alike, but for those in
which an episode ends. A raise would then wreck the policy. A minibatch's noise goes both ways.
"""

import msgspec

FIRST, LAST = 24, 100  # The losses at which to judge.
MIN_NOTCHES = 5
# The notches' depth over the peaks' height must pass LOPSIDED + CHANCE / losses. A batch of one
# example gives 1.6.
LOPSIDED, CHANCE = 2.3, 65.0


class Notches(msgspec.Struct):
    losses: int = 0
    before: float = 0.0  # The last two levels.
    last: float = 0.0
    count: int = 0
    depth: float = 0.0  # Σ, under the lower neighbour.
    height: float = 0.0  # Σ of the peaks', over the higher one.

    def add(self, level: float) -> bool:
        if self.losses >= LAST:
            return False
        self.losses += 1
        before, middle, self.before, self.last = self.before, self.last, self.last, level
        if self.losses > 2:
            depth = max(min(before, level) - middle, 0.0)
            self.count += depth > 0
            self.depth += depth
            self.height += max(middle - max(before, level), 0.0)
        enough = self.losses >= FIRST and self.count >= MIN_NOTCHES
        return enough and self.depth > self.height * (LOPSIDED + CHANCE / self.losses)
