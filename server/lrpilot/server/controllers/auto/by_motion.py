"""Steering by the parameters' motion, for linear learners such as TD.

A spell at the peak rate removes the bias. A decay then removes the noise: it ends at a rate
that remembers about the whole run.
"""

import msgspec

from lrpilot.server.controllers.auto.guard import Guard
from lrpilot.server.controllers.auto.search import HELD, MOMENTUM, Search
from lrpilot.server.controllers.auto.stretch import SMOOTH_MOVES, Stretch
from lrpilot.server.controllers.base import Proposal, Setup
from lrpilot.v1.service_pb2 import Observation

ASSUMED_HORIZON = 3500  # Without one, the decay lasts this long and then goes on as 1/t.
LONGEST_SEARCH = 2500  # Without one, a single verdict ends the search from this step on.
LONG_STILL = 250  # Steps without a move, which may mean that low precision is losing them.
CREEP = 1.03  # Even moves let the rate grow this much a step, so that instability sets in slowly.
# Moves, before a stretch with no verdict is dropped for a longer one: it may hold the jolt of
# the last change of rate, which would pass for a long memory.
PATIENCE = 64
# R over MOVING_AGAIN keeps only the share STILL_SETTLED / R of the decay so far.
MOVING_AGAIN, STILL_SETTLED, MIN_KEPT = 6.0, 4.0, 0.2


class Shape(msgspec.Struct, frozen=True):
    """At share x of the decay, the rate is peak · (end / peak)^(x^bend)."""

    begins: float  # At the earliest, as a share of the horizon.
    bend: float
    end: float  # In units of the learner's memory over the decay's length.
    settles: float  # The x from which the parameters count as settled.


FOR_LAST = Shape(begins=0.04, bend=0.6, end=0.3, settles=0.0)
# A run with no horizon may stop at any time: fall sooner, and keep more in hand for the tail.
FOR_ANY_TIME = Shape(begins=0.1, bend=0.6, end=0.8, settles=0.0)
# An average removes the noise itself, so the rate only has to keep its own bias small.
FOR_AVERAGE = Shape(begins=0.17, bend=0.3, end=5.0, settles=0.03)


class ByMotion(msgspec.Struct):
    rate: float  # During the search.
    search: Search
    stretch: Stretch
    decay_from: int = 0  # A step; 0 during the search.
    settled_since: int = 0
    last_move: int = 0  # A step.
    patience: int = PATIENCE

    @staticmethod
    def starting_from(rate: float, step: int) -> "ByMotion":
        return ByMotion(rate, Search(rate), Stretch(anchor=1, began=step), last_move=step)

    def update(
        self, observation: Observation, horizon: int, start: float, setup: Setup, guard: Guard
    ) -> Proposal:
        step, search, stretch = observation.step, self.search, self.stretch
        shape = FOR_AVERAGE if setup.average else FOR_LAST if horizon else FOR_ANY_TIME
        if not self.decay_from:
            if guard.leapt:
                search.retreat(self.rate)
                self.stretch = stretch.following(step)
            elif stretch.add(observation):
                self._search(observation, horizon, start, shape)
                if stretch.unbent and stretch is not self.stretch and guard.is_steady():
                    # Without noise, nothing shows the edge of stability before it is passed.
                    search.peak = min(search.peak, max(start, self.rate))
            search.peak = setup.clamp(search.peak)
            reach = max(start, self.rate * CREEP) if guard.is_even() else search.peak
            self.rate = min(search.peak, reach)
            if observation.moved:
                self.last_move = step
            elif step - self.last_move > LONG_STILL and search.peak < start:
                return Proposal(start, "nothing moves: trying the start rate")
            return Proposal(self.rate, "seeking the peak rate", 0, 0, stretch.ratio, HELD)

        if stretch.add(observation):
            self._watch(step)
        span = max(horizon - self.decay_from, 1) if horizon else ASSUMED_HORIZON
        x = (step - self.decay_from) / span
        if not self.settled_since and x >= shape.settles:
            self.settled_since = step
        end = min(1.0, shape.end * search.memory / span / search.peak)
        rate = search.peak * (end ** (x**shape.bend) if x < 1 else end / x)
        return Proposal(rate, "settled: decaying", 0, 0, stretch.ratio, MOVING_AGAIN)

    def _search(self, observation: Observation, horizon: int, start: float, shape: Shape) -> None:
        step, search, stretch = observation.step, self.search, self.stretch
        if search.judge(stretch, step, observation.applied_rate or search.peak, start):
            share_left = 1 - step / (horizon or LONGEST_SEARCH)
            due = step >= shape.begins * (horizon or ASSUMED_HORIZON)
            if due and search.is_over(stretch, share_left):
                self.decay_from = step
            self.patience = PATIENCE if search.drifted else max(PATIENCE, self.patience // 2)
        elif stretch.moves < self.patience:
            return
        else:
            self.patience *= 4
        self.stretch = stretch.following(step)

    def _watch(self, step: int) -> None:
        """Undo some of the decay if the parameters are on their way to somewhere new."""
        stretch = self.stretch
        if stretch.moves <= SMOOTH_MOVES:
            return
        if stretch.ratio > (MOMENTUM if stretch.smooth else MOVING_AGAIN):
            kept = max(STILL_SETTLED / stretch.ratio, MIN_KEPT)
            self.decay_from += int((step - self.decay_from) * (1 - kept))
            self.settled_since = 0
        elif stretch.moves < step / 8:
            return
        self.stretch = stretch.following(step)
