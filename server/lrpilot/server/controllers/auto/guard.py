"""Holds the rate down for a few steps after a sign of divergence, whatever steers it.

A speed is the distance moved in a step, for each unit of rate.
"""

import math

import msgspec

from lrpilot.server.controllers.base import Proposal

# A leap is the longest move yet, at over this many times the top speed. If the rate has been
# raised, it is also any move at this many times the recent speed, or FAR times if they are uneven.
LEAP = 3.0
LEAP_CUT = 4.0
QUIET_MOVES, EVEN_MOVES = 4, 32  # It takes this many to know the records, and the evenness.
# Speeds on record follow no faster than this, so a slow divergence ends in a leap.
RECORD_GROWTH, RAISED_GROWTH, RECORD_FALL = 1.15, 1.015, 1.06
EVEN = 0.1  # A level of jitter.
FAR = 10.0  # A ratio of speeds.
RECOVERY = 1.2  # The ceiling's growth in a step.
DEEPEST_CUT = 1e-3  # Once signals are finite again, the rate is at least this share of normal.


class Guard(msgspec.Struct):
    ceiling: float = math.inf
    leapt: bool = False  # At this step.
    moves: int = 0
    longest: float = 0.0
    speed: float = 0.0
    recent: float = 0.0
    top_speed: float = 0.0
    jitter: float = 0.0  # The mean share by which a move is faster than the one before it.
    sparse: bool = False  # Some move was FAR faster than the one before it, as at a rare reward.

    def halve(self, rate: float) -> float:
        self.ceiling = rate / 2
        return self.ceiling

    def watch(self, moved: float, applied_rate: float, rate: float, raised: bool) -> None:
        self.leapt = False
        if not (moved and applied_rate):
            return
        self.moves = moves = self.moves + 1
        speed = moved / applied_rate
        last, recent, top, self.speed = self.speed, self.recent, self.top_speed, speed
        wary = raised and moves > EVEN_MOVES and not self.sparse
        sudden = wary and speed > recent * (LEAP if self.is_even() else FAR)
        rise = 1 - last / speed if speed > last > 0 else 0.0
        self.jitter += (rise - self.jitter) / min(moves, EVEN_MOVES)
        self.sparse |= rise > 1 - 1 / FAR and self.ceiling == math.inf
        self.recent = min(max(speed, recent / RECORD_FALL), recent * RAISED_GROWTH) or speed
        if sudden or (speed > LEAP * top and moved > self.longest and moves > QUIET_MOVES):
            # The record stays under this speed, so that a divergence goes on being cut.
            self.top_speed = max(2 * top, speed / 2)
            self.ceiling, self.leapt = rate / LEAP_CUT, True
            return
        if speed > top:
            growth = RAISED_GROWTH if raised else RECORD_GROWTH
            self.top_speed = min(speed, top * growth) if moves > QUIET_MOVES else speed
        if moved > self.longest:
            self.longest = moved

    def is_even(self) -> bool:
        return self.jitter <= EVEN

    def has_calmed(self, speed: float) -> bool:
        """The stiffest direction has come to rest, so it cannot warn that a rate is unstable."""
        return not self.sparse and speed < self.top_speed / FAR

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
