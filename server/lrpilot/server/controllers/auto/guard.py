"""Holds the rate down for a few steps after a sign of divergence, whatever steers it."""

import math

import msgspec

from lrpilot.server.controllers.base import Proposal

# A leap is the longest move yet, at over this many times the top speed, or the recent speed if
# the moves have been even.
LEAP = 3.0
QUIET_MOVES, EVEN_MOVES = 4, 32  # It takes this many to know the records, and the evenness.
RECORD_GROWTH = 1.15  # Speeds on record rise no faster, so a slow divergence ends in a leap.
LEAP_CUT = 4.0
# Levels of jitter. Even moves give no warning of instability; steady ones have no noise at all.
EVEN, STEADY = 0.1, 0.01
RECOVERY = 1.2  # The ceiling's growth in a step.
DEEPEST_CUT = 1e-3  # Once signals are finite again, the rate is at least this share of normal.


class Guard(msgspec.Struct):
    ceiling: float = math.inf
    leapt: bool = False  # At this step.
    moves: int = 0
    speed: float = 0.0
    recent: float = 0.0  # Follows the speed slowly.
    rises: float = 0.0  # Σ of the share by which a move was faster than the one before it.
    longest: float = 0.0
    top_speed: float = 0.0  # Distance moved in a step, for each unit of rate.

    def halve(self, rate: float) -> float:
        self.ceiling = rate / 2
        return self.ceiling

    def watch(self, moved: float, applied_rate: float, rate: float) -> None:
        self.leapt = False
        if not (moved and applied_rate):
            return
        self.moves += 1
        speed = moved / applied_rate
        last, recent, self.speed = self.speed, self.recent, speed
        if speed > last > 0:
            self.rises += 1 - last / speed
        self.recent = min(max(speed, recent / RECORD_GROWTH), recent * RECORD_GROWTH) or speed
        usual = self.recent if self.moves > EVEN_MOVES and self.is_even() else self.top_speed
        if speed > LEAP * usual and moved > self.longest and self.moves > QUIET_MOVES:
            # Raise the record only a little, or one leap would hide those that follow it.
            self.top_speed *= 2
            self.ceiling, self.leapt = rate / LEAP_CUT, True
            return
        if speed > self.top_speed:
            known = self.moves > QUIET_MOVES
            self.top_speed = min(speed, self.top_speed * RECORD_GROWTH) if known else speed
        if moved > self.longest:
            self.longest = moved

    def is_even(self) -> bool:
        return self.rises <= EVEN * self.moves

    def is_steady(self) -> bool:
        return self.rises <= STEADY * self.moves

    def limit(self, proposal: Proposal) -> None:
        if self.leapt:
            proposal.rate = min(proposal.rate, self.ceiling)
            proposal.reason, proposal.diverging = "parameters leapt: cut", True
        elif self.ceiling < math.inf:
            self.ceiling = max(self.ceiling * RECOVERY, proposal.rate * DEEPEST_CUT)
            if self.ceiling < proposal.rate:
                proposal.rate, proposal.reason = self.ceiling, "recovering from a cut"
            else:
                self.ceiling = math.inf
