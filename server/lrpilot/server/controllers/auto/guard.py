"""Holds the rate down for a few steps after a sign of divergence, whatever steers it."""

import math

import msgspec

from lrpilot.server.controllers.base import Proposal

LEAP = 3.0  # A leap is the longest move yet, at over this many times the top speed.
QUIET_MOVES = 4  # These only set the records.
LEAP_CUT = 4.0
JERK, JERKY_SHARE = 1.5, 0.2  # A change of speed between moves, and how often makes them jerky.
RECOVERY = 1.2  # The ceiling's growth in a step.
DEEPEST_CUT = 1e-3  # Once signals are finite again, the rate is at least this share of normal.


class Guard(msgspec.Struct):
    ceiling: float = math.inf
    moves: int = 0
    jerks: int = 0
    speed: float = 0.0
    longest: float = 0.0
    top_speed: float = 0.0  # Distance moved in a step, for each unit of rate.

    def halve(self, rate: float) -> float:
        self.ceiling = rate / 2
        return self.ceiling

    def sees_leap(self, moved: float, applied_rate: float, rate: float) -> bool:
        if not (moved and applied_rate):
            return False
        self.moves += 1
        speed = moved / applied_rate
        if self.speed and not self.speed / JERK < speed < self.speed * JERK:
            self.jerks += 1
        self.speed = speed
        if speed > LEAP * self.top_speed and moved > self.longest and self.moves > QUIET_MOVES:
            # Raise the record only a little, or one leap would hide those that follow it.
            self.top_speed *= 2
            self.ceiling = rate / LEAP_CUT
            return True
        if speed > self.top_speed:
            self.top_speed = speed
        if moved > self.longest:
            self.longest = moved
        return False

    def is_jerky(self) -> bool:
        return self.jerks > JERKY_SHARE * self.moves

    def limit(self, proposal: Proposal, leapt: bool) -> None:
        if leapt:
            proposal.rate = min(proposal.rate, self.ceiling)
            proposal.reason, proposal.diverging = "parameters leapt: cut", True
        elif self.ceiling < math.inf:
            self.ceiling = max(self.ceiling * RECOVERY, proposal.rate * DEEPEST_CUT)
            if self.ceiling < proposal.rate:
                proposal.rate, proposal.reason = self.ceiling, "recovering from a cut"
            else:
                self.ceiling = math.inf
