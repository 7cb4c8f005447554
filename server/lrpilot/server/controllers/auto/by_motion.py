"""Steering by the parameters' motion, for linear learners such as TD: search, hold, decay.

The search raises the rate while the path drifts. Once it is held in place, the steps that this
takes, times the rate, give the learner's `memory`, which hardly depends on the rate. The hold
runs at the rate that forgets in PEAK_LAG steps, to remove bias. The decay ends at one that
remembers the whole run, to remove noise.
"""

import math

import msgspec

from lrpilot.server.controllers.auto.stretch import FIRST_CHECK, Stretch
from lrpilot.server.controllers.base import Proposal, Setup
from lrpilot.v1.service_pb2 import Observation

# Levels of R; see `Stretch`.
SETTLED = 0.5
FREE = 0.85  # Nothing pulls back yet: enough to climb to the start rate, but not past it.
DRIFTING = 1.5
MOMENTUM = 30.0  # Momentum of 0.9 alone gives up to 19, so a smooth path must pass this.
MOVING_AGAIN = 6.0
# R for each move made, over the first SMOOTH_MOVES. A line gives 0.75 to 0.85.
SMOOTH, STRAIGHT, SMOOTH_MOVES = 0.4, 0.62, 16
LINE = 0.71

TOP_RATE = 0.3  # For raising. A table with rare visits shows no restoring force until too late.
PEAK_LAG = 10.0
MEMORY_VERDICTS = 12
PATIENCE = 128  # Moves, before a stretch with no verdict may be dropped.
ASSUMED_HORIZON = 6000  # Without one, the decay lasts this long and then goes on as 1/t.
REWIND = 0.3  # The share of the decay that is undone when the parameters move again.


class Shape(msgspec.Struct, frozen=True):
    """At share x of the decay, the rate is peak · (end / peak)^(x^bend)."""

    hold: float  # A share of the horizon.
    bend: float
    end: float  # In units of memory / the decay's length.
    settles: float  # The x from which the parameters count as settled.


FOR_LAST = Shape(hold=0.04, bend=0.7, end=0.3, settles=0.0)
# An average removes the noise itself, so the rate only has to keep its own bias small.
FOR_AVERAGE = Shape(hold=0.15, bend=0.3, end=10.0, settles=0.05)


class ByMotion(msgspec.Struct):
    peak: float
    stretch: Stretch
    smooth: bool = True
    first_speed: float = 0.0
    ratio: float | None = None  # The latest R.
    memory: float = 0.0
    verdicts: int = 0  # That the parameters are held in place.
    decay_from: int = 0  # A step; 0 during the search.
    settled_since: int = 0

    def update(
        self, observation: Observation, horizon: int, start: float, setup: Setup, leapt: bool
    ) -> Proposal:
        step, moved, stretch = observation.step, observation.moved, self.stretch
        shape = FOR_AVERAGE if setup.average else FOR_LAST
        decaying = 0 < self.decay_from < step
        if leapt and not decaying:
            self.peak = setup.clamp(self.peak / 4)
            self.stretch = stretch.following(step)
        elif moved and stretch.covers(observation):
            ratio = stretch.add(moved, observation.distance)
            if ratio is not None:
                self._check(ratio, observation, start, setup, decaying)
                if self.verdicts and not self.decay_from:
                    self.decay_from = step + int(shape.hold * (horizon or ASSUMED_HORIZON))

        if not decaying:
            reason = "holding the peak rate" if self.decay_from else "searching for the peak rate"
            return Proposal(self.peak, reason, diagnostic=self.ratio, threshold=SETTLED)
        span = max(horizon - self.decay_from, 1) if horizon else ASSUMED_HORIZON
        x = (step - self.decay_from) / span
        if not self.settled_since and x >= shape.settles:
            self.settled_since = step
        end = min(1.0, shape.end * self.memory / span / self.peak)
        rate = self.peak * (end ** (x**shape.bend) if x < 1 else end / x)
        return Proposal(rate, "settled: decaying", diagnostic=self.ratio, threshold=MOVING_AGAIN)

    def _check(
        self, ratio: float, observation: Observation, start: float, setup: Setup, decaying: bool
    ) -> None:
        step, moves = observation.step, self.stretch.moves
        self.ratio = ratio
        if moves <= SMOOTH_MOVES:
            self.smooth = (self.smooth or moves == FIRST_CHECK) and ratio > SMOOTH * moves
        if decaying:
            done = self._watch(ratio, step)
        elif factor := self._climb(ratio, observation.applied_rate, start):
            self.peak, done = min(self.peak * factor, start), True
        elif factor := self._search(ratio, observation):
            self.peak, done = setup.clamp(min(self.peak * factor, max(TOP_RATE, start))), True
        else:
            done = moves >= max(PATIENCE, step / 2)
        if done:
            self.stretch = self.stretch.following(step)

    def _climb(self, ratio: float, applied_rate: float, start: float) -> float | None:
        """The factor on the way up to the start rate, which needs only a lack of resistance."""
        if self.verdicts or self.peak >= start or not applied_rate:
            return None
        moves = self.stretch.moves
        speed = math.sqrt(self.stretch.path / moves) / applied_rate
        self.first_speed = self.first_speed or speed
        if ratio > STRAIGHT * moves:
            return 4.0 if ratio > LINE * moves else 2.0
        # Once the speed has dropped, the first approach hides the restoring force for a while.
        if ratio > FREE and (moves >= SMOOTH_MOVES or speed > self.first_speed / 2):
            return 2.0
        return None

    def _search(self, ratio: float, observation: Observation) -> float | None:
        """The factor that a verdict calls for, if there is one."""
        moves = self.stretch.moves
        if moves == FIRST_CHECK:
            return None
        if ratio > (MOMENTUM if self.smooth else DRIFTING):
            if self.verdicts:
                return 1.2
            return 4.0 if ratio > MOMENTUM else 2.0 if moves >= SMOOTH_MOVES else 1.6
        # R falls as 1 / lag from here on, and a check's mean lag is 3/4 of its stretch.
        lag = 0.75 * (observation.step - self.stretch.began) * max(ratio / SETTLED, 0.01)
        memory = observation.applied_rate * lag
        if ratio >= SETTLED or not 0 < memory < math.inf:
            return None
        self.verdicts += 1
        weight = 1 / min(self.verdicts, MEMORY_VERDICTS)
        self.memory = self.memory ** (1 - weight) * memory**weight
        return min(max(math.sqrt(self.memory / PEAK_LAG / self.peak), 0.5), 1.4)

    def _watch(self, ratio: float, step: int) -> bool:
        """Undo some decay if the target has moved. True once the stretch has had its say."""
        moves = self.stretch.moves
        if moves <= SMOOTH_MOVES:
            return False
        if ratio > (MOMENTUM if self.smooth else MOVING_AGAIN):
            self.decay_from += int((step - self.decay_from) * REWIND)
            self.settled_since = 0
            return True
        return moves >= step / 8
