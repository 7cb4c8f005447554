"""Linear learners such as TD: find the highest rate that still pays, keep it, then decay.

Over a stretch of n steps, with s the moves and D the distances from the stretch's start,

    R = Σ D² / Σ (s₁² + … + sₖ²)

has no units. It is over 1 while the parameters drift, near 1 in a random walk, and about
lag / n once a restoring force holds them, where the lag is the steps that they take to forget.

    R > 2             η ← 2η       (R > 0.85 is enough on the way up to the start rate)
    R·n < 2           η ← η / 2    (it forgets so fast that it is nearly unstable)
    R < min(½, 5n/T)  settled: drift at this R would be lost in the noise of a run of T steps

From then on, with the memory m = R·n·η and p the share of the remaining run that has passed,

    1/η ← 1/η + 1/(5m),    and the rate is η / 11ᵖ

The first part removes the noise of slow directions, and the second that of fast ones.
"""

import math

import msgspec

from lrpilot.core.controllers.auto.rule import Plan, Rule
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.signals import Observation
from lrpilot.v1.service_pb2 import Decision

OPENING_SHARE = 1 / 256  # One TD episode at too high a rate can overflow.
MIN_MOVES = 8
FREE, DRIFTING, HELD, MOVING_AGAIN = 0.85, 2.0, 0.5, 6.0  # Levels of R.
MIN_LAG = 2.0
TOP_RATE = 0.2  # For a raise. A table with rare visits shows no restoring force until too late.
RENEWAL = 0.3  # A stretch ends at this share of the run so far, so that old drift is forgotten.
SETTLED, SPREAD = 2.0, 5.0
LEAP, CALM = 2.0, 10.0
FALL, AVERAGED_FALL = 11.0, 2.0  # An average removes the noise itself.
ASSUMED_HORIZON = 3500


class Stretch(msgspec.Struct):
    began: int = 0  # The step before its first move.
    moves: int = 0
    path: float = 0.0  # Σs²
    paths: float = 0.0
    distances: float = 0.0
    speed: float = 0.0  # The longest move, for each unit of rate.

    def add(self, moved: float, distance: float, rate: float) -> float:
        """R. Squares can overflow or vanish, and then it is 1, which is evidence of nothing."""
        self.moves += 1
        self.speed = max(self.speed, moved / rate)
        self.path += moved * moved
        self.paths += self.path
        self.distances += distance * distance
        return self.distances / self.paths if 0 < self.paths < math.inf else 1.0


class Linear(Rule):
    signal = "moved"
    send = "params"

    anchor: int = 0
    since: Stretch = msgspec.field(default_factory=Stretch)
    ratio: float | None = None
    resisted: bool = False
    record: float = 0.0  # The highest speed of earlier stretches.
    decay_from: int = 0  # A step; 0 before the decay.
    memory: float = 0.0

    @staticmethod
    def first_rate(start: float) -> float:
        return start * OPENING_SHARE

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        step, moved, applied = observation.step, observation.moved, observation.applied_rate
        if (observation.anchor or 0) > self.anchor:  # Another release may have used more.
            self._renew(step, observation.anchor or 0)
        elif moved and applied and observation.anchor in (None, self.anchor):
            self.ratio = self.since.add(moved, observation.distance or 0.0, applied)
            if self._judge(self.ratio, step, applied, plan):
                self._renew(step, self.anchor)
        elif moved is None and self.ratio is None and step > 1:
            self.level = plan.start
        if not self.decay_from:
            return Proposal(self.level, "seeking the peak rate", self.anchor, 0, self.ratio, HELD)
        remaining = max(plan.horizon - self.decay_from, 1) if plan.horizon else ASSUMED_HORIZON
        share = min((step - self.decay_from) / remaining, 1)
        self.level /= 1 + self.level / (SPREAD * self.memory)
        rate = self.level / (AVERAGED_FALL if plan.setup.average else FALL) ** share
        return Proposal(
            rate, "settled: decaying", self.anchor, self.decay_from, self.ratio, MOVING_AGAIN
        )

    def follow(self, level: float, decision: Decision) -> None:
        self.level, self.decay_from = level, self.decay_from and decision.step
        self.anchor, self.since = decision.anchor, Stretch(decision.step)

    def _judge(self, ratio: float, step: int, applied: float, plan: Plan) -> bool:
        """Act on R. True if that ends the stretch."""
        stretch, searching = self.since, not self.decay_from
        steps = step - stretch.began
        if searching and stretch.speed > LEAP * self.record > 0:
            self.level = min(self.level, applied) / 4
            return True
        if stretch.moves < MIN_MOVES:
            return False
        climbing = self.level < plan.start and not self.resisted
        if ratio > ((FREE if climbing else DRIFTING) if searching else MOVING_AGAIN):
            top = max(plan.start, TOP_RATE if stretch.speed * CALM > self.record else 0)
            self.level = max(self.level, min(2 * applied, 2 * self.level, top))
        elif searching and ratio * steps < MIN_LAG:
            self.level, self.resisted = min(self.level, applied) / 2, True
        elif searching and ratio < min(HELD, SETTLED * steps / (plan.horizon or ASSUMED_HORIZON)):
            self.decay_from, self.memory = step, ratio * steps * applied
        else:
            return steps > RENEWAL * step and stretch.moves > 2 * MIN_MOVES
        return True

    def _renew(self, step: int, anchor: int) -> None:
        self.record = max(self.record, self.since.speed)
        self.anchor, self.since = anchor + 1, Stretch(step)
