"""Linear learners such as TD: find the highest rate that still pays, keep it, then decay.

Over a stretch of n steps, with s the moves and D the distances from the stretch's start,

    R = Σ Dₖ² / Σ (s₁² + … + sₖ²)

has no units. It is over 1 while the parameters drift, near 1 in a random walk, and about lag / n
once a restoring force holds them, where the lag is the number of steps that they take to forget.

    R > 2             η ← 2η     (R near 1 is enough on the way up to the start rate)
    R·n < 2           η ← η / 2  (it forgets so fast that it is nearly unstable)
    R < min(½, 2n/T)  settled: drift at this R would be lost in the noise of a run of T steps

From then on, with the memory m = R·n·η and p the share of the rest of the run that has passed,

    1/η ← 1/η + 1/(5m),  and the rate is η / 11ᵖ

The first part removes the noise of slow directions, and the second that of fast ones.
If R passes 6, the target has moved, and η doubles.
A speed is the length of a move for each unit of rate. Twice the top speed so far quarters η.
"""

import math

import msgspec

from lrpilot.core.controllers.auto.rule import Plan, Rule
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.signals import Observation
from lrpilot.v1.service_pb2 import Decision

OPENING_SHARE = 1 / 256  # One TD episode at too high a rate can overflow.
MIN_MOVES, LONG_STILL = 8, 250  # So long with no move, low precision may be losing them.
FREE, DRIFTING, HELD, MOVING_AGAIN = 0.97, 2.0, 0.5, 6.0  # Levels of R.
TOP_RATE = 0.2  # For a raise. A table with rare visits shows no restoring force until too late.
CALM = 10.0  # At this much under its top speed, a learner gives no warning of instability.
RENEWAL = 0.3  # A stretch ends at this share of the run so far, so that old drift is forgotten.
SPREAD = 5.0  # The decay suits a direction that forgets this much more slowly.
FALL, AVERAGED_FALL = 11.0, 2.0  # An average removes the noise itself.
ASSUMED_HORIZON = 3500


class Stretch(msgspec.Struct):
    began: int = 0  # The step before its first move.
    moves: int = 0
    speed: float = 0.0  # The highest.
    path: float = 0.0  # Σs²
    paths: float = 0.0
    distances: float = 0.0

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
    needs = "reports params"

    anchor: int = 0
    since: Stretch = msgspec.field(default_factory=Stretch)
    ratio: float | None = None
    top_speed: float = 0.0  # Of earlier stretches.
    decay_from: int = 0  # A step; 0 before the decay.
    memory: float = 0.0

    @staticmethod
    def first_rate(start: float) -> float:
        return start * OPENING_SHARE

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        step, moved, applied = observation.step, observation.moved, observation.applied_rate
        if moved and applied and observation.anchor in (None, self.anchor):
            self.ratio = self.since.add(moved, observation.distance or 0.0, applied)
            if self._judge(self.ratio, step, applied, plan):
                self.top_speed = max(self.top_speed, self.since.speed)
                self.anchor, self.since = self.anchor + 1, Stretch(step)
        elif self.ratio is None and step > (1 if moved is None else LONG_STILL):
            self.level = plan.start
        if not self.decay_from:
            return Proposal(self.level, "seeking the peak rate", self.anchor, 0, self.ratio, HELD)
        self.level /= 1 + self.level / (SPREAD * self.memory)
        rate, since = self.level / self._fall(step, plan), self.decay_from
        return Proposal(rate, "settled: decaying", self.anchor, since, self.ratio, MOVING_AGAIN)

    def follow(self, level: float, decision: Decision, plan: Plan) -> None:
        self.anchor, self.since = decision.anchor, Stretch(decision.step)
        if self.decay_from:  # Keeping `settled_since` keeps the trainer's average.
            self.decay_from = decision.settled_since or self.decay_from
            level *= self._fall(decision.step, plan)
        self.level = level

    def _fall(self, step: int, plan: Plan) -> float:
        rest = max(plan.horizon - self.decay_from, 1) if plan.horizon else ASSUMED_HORIZON
        share = min((step - self.decay_from) / rest, 1)
        return math.pow(AVERAGED_FALL if plan.setup.average else FALL, share)

    def _judge(self, ratio: float, step: int, applied: float, plan: Plan) -> bool:
        """Act on R. True if that ends the stretch."""
        stretch, level = self.since, self.level
        steps, lively = step - stretch.began, stretch.speed * CALM > self.top_speed
        raised = min(2 * level, max(plan.start, TOP_RATE if lively else 0, level))
        stale = steps > RENEWAL * step and stretch.moves > 2 * MIN_MOVES
        if stretch.speed > 2 * self.top_speed > 0 and not self.decay_from:
            self.level = min(level, applied) / 4
        elif stretch.moves < MIN_MOVES:
            return False
        elif self.decay_from:
            self.level = raised if ratio > MOVING_AGAIN else level
            return ratio > MOVING_AGAIN or stale
        elif ratio > (FREE if lively and level < plan.start else DRIFTING):
            self.level = min(raised, max(2 * applied, level))
        elif ratio * steps < 2:
            self.level = min(level, applied) / 2
        elif ratio < min(HELD, 2 * steps / (plan.horizon or ASSUMED_HORIZON)):
            self.decay_from, self.memory = step, ratio * steps * applied
        else:
            return stale
        return True
