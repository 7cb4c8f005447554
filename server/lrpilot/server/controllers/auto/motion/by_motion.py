"""Steering by the parameters' motion, for linear learners such as TD.

A spell at the peak rate removes the bias. A decay then removes the noise: it ends at a rate
that remembers about the whole run.
"""

import msgspec

from lrpilot.server.controllers.auto.guard import Guard
from lrpilot.server.controllers.auto.motion.pace import Pace
from lrpilot.server.controllers.auto.motion.search import HELD, LIKELY, Search
from lrpilot.server.controllers.auto.motion.stretch import SMOOTH_MOVES, Stretch
from lrpilot.server.controllers.base import Proposal, Setup
from lrpilot.v1.service_pb2 import Observation

ASSUMED_HORIZON = 3500  # Without one, the further fall takes this long.
LONG_STILL = 250  # Steps without a move, which may mean that low precision is losing them.
CREEP = 1.05  # The most that a risky rate grows in a step, so that instability sets in slowly.

# The decay is as SPREAD · memory / t, which would suit a direction that forgets SPREAD times more
# slowly than the one measured. Over the horizon it falls by a further factor, for the fast ones.
SPREAD = 5.0
FALL = 25.0
OPEN_ENDED_FALL = 11.0
AVERAGED_FALL = 2.0  # An average removes the noise itself.
SETTLES = 0.04  # The share of the decay after which the parameters count as settled.
# R over MOVING_AGAIN keeps only the share STILL_SETTLED / R of the decay so far.
MOVING_AGAIN, STILL_SETTLED, MIN_KEPT = 6.0, 4.0, 0.2


class ByMotion(msgspec.Struct):
    rate: float  # Before the decay.
    search: Search
    stretch: Stretch
    decay_from: int = 0  # A step; 0 before the decay.
    settled_since: int = 0
    last_move: int = 0  # A step.

    @staticmethod
    def starting_from(rate: float, step: int, speed: float) -> "ByMotion":
        search = Search(rate, pace=Pace(speed))
        return ByMotion(rate, search, Stretch(anchor=1, began=step), last_move=step)

    def update(
        self, observation: Observation, horizon: int, start: float, setup: Setup, guard: Guard
    ) -> Proposal:
        if self.decay_from:
            return self._decay(observation, horizon, setup.average)
        step, search, stretch = observation.step, self.search, self.stretch
        if guard.leapt:
            search.retreat(self.rate, for_good=self.rate > start and not guard.sparse)
            self.stretch = stretch.following(step)
        elif stretch.add(observation):
            applied = observation.applied_rate or search.peak
            span = horizon or ASSUMED_HORIZON + 2 * step
            if search.judge(stretch, step, span, applied, start, guard):
                self.stretch = stretch.following(step)
                self.decay_from = step if search.settled else 0
        search.peak = setup.clamp(search.peak)
        unopposed = start if search.held < LIKELY else 0.0
        self.rate = min(search.peak, max(unopposed, self.rate * CREEP))
        if observation.moved:
            self.last_move = step
        elif step - self.last_move > LONG_STILL and search.peak < start:
            return Proposal(start, "nothing moves: trying the start rate")
        reason = "seeking the peak rate" if unopposed else "at the peak rate until settled"
        return Proposal(self.rate, reason, 0, 0, stretch.ratio, HELD)

    def _decay(self, observation: Observation, horizon: int, average: bool) -> Proposal:
        step, search = observation.step, self.search
        if self.stretch.add(observation):
            self._watch(step)
        steps = step - self.decay_from
        share = steps / (max(horizon - self.decay_from, 1) if horizon else ASSUMED_HORIZON)
        if not self.settled_since and share >= SETTLES:
            self.settled_since = step
        fall = AVERAGED_FALL if average else FALL if horizon else OPEN_ENDED_FALL
        rate = search.peak / (1 + steps / (SPREAD * max(1.0, search.lag))) / fall ** min(share, 1)
        return Proposal(rate, "settled: decaying", 0, 0, self.stretch.ratio, MOVING_AGAIN)

    def _watch(self, step: int) -> None:
        """Undo some of the decay if the parameters are on their way to somewhere new."""
        stretch = self.stretch
        if stretch.moves <= SMOOTH_MOVES:
            return
        if stretch.drifts(MOVING_AGAIN):
            kept = max(STILL_SETTLED / stretch.ratio, MIN_KEPT)
            self.decay_from += int((step - self.decay_from) * (1 - kept))
            self.settled_since = 0
        elif stretch.moves < step / 8:
            return
        self.stretch = stretch.following(step)
