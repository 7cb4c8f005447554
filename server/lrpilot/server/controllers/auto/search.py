"""Finds a linear learner's peak rate from verdicts on stretches of its path.

A path that drifts calls for a higher rate. When one is held in place, the steps that this took,
times the rate, give the learner's `memory`, which hardly depends on the rate. The peak rate is
the one that forgets in PEAK_LAG steps. A random walk in few dimensions gives either verdict by
chance, so only streaks count.
"""

import math

import msgspec

from lrpilot.server.controllers.auto.pace import Pace
from lrpilot.server.controllers.auto.stretch import FIRST_CHECK, LINE, SMOOTH_MOVES, Stretch

# Levels of R; see `Stretch`.
HELD = 0.5
FREE = 0.85  # Nothing pulls back yet: enough to climb to the start rate, but not past it.
DRIFTING = 1.3
CLEARLY_DRIFTING = 2.5  # This needs no second verdict.
PLAIN_DRIFT = 4.0  # The level for a learner that shows no sign yet of converging.
MOMENTUM = 30.0  # Momentum of 0.9 alone gives up to 19, so a smooth path must pass this.
STRAIGHT = 0.62  # R for each move made.

TOP_RATE = 0.3  # For raising. A table with rare visits shows no restoring force until too late.
UNTESTED = 10.0  # How far the rate may be raised over the one that the trainer applies.
PEAK_LAG = 6.0
LIKELY, CERTAIN = 3, 10  # Streaks of "held" that steer the rate, and that end the search.
MEMORY_SAMPLES = 12
DOUBT = 5  # What one drifting stretch takes off that streak.
MIN_PROOF = 0.7  # The share of that streak that a learner with no sign of converging needs.
LONG = 1.5  # What each doubling of a stretch's length takes off the streak needed.
# Factors on the rate.
STEP, SMALL_STEP, NUDGE = 2.0, 1.6, 1.2
MAX_APPROACH = 1.4  # Towards the peak, once that has been measured.


class Search(msgspec.Struct):
    peak: float
    top: float = TOP_RATE
    memory: float = 0.0
    samples: int = 0  # Of the memory.
    held: int = 0  # The streak.
    held_moves: int = 0  # In its latest stretch.
    drifted: bool = False  # The last verdict.
    pace: Pace = msgspec.field(default_factory=Pace)

    def judge(self, stretch: Stretch, step: int, applied_rate: float, start: float) -> bool:
        """Act on a stretch's latest check. False if the stretch should go on."""
        ratio, pace = stretch.ratio, self.pace
        pace.measure(stretch, applied_rate)
        if factor := self._climb(stretch, start):
            if not self.held:
                self.peak = min(self.peak * factor, start)
            self.held = 0
            return True
        if stretch.moves == FIRST_CHECK:
            return False
        if ratio > (MOMENTUM if stretch.smooth else DRIFTING):
            was_held = self.held >= LIKELY
            self._doubt(stretch)
            if ratio < PLAIN_DRIFT and not (pace.has_slowed or pace.has_grown):
                return False
            self.top = min(self.top * NUDGE, TOP_RATE)  # The leap that set it may have been luck.
            factor = NUDGE if was_held else self._drifting(stretch)
            self.drifted = True
        elif ratio < HELD:
            # R falls as 1 / lag from here on, and a check's mean lag is 3/4 of its stretch.
            lag = 0.75 * (step - stretch.began) * max(ratio / HELD, 0.01)
            self.held_moves = stretch.moves
            factor = self._held(applied_rate * lag, start)
        else:
            return stretch.has_lone_move()  # That pins R at 1.
        top = start if pace.has_grown else max(start, min(self.top, applied_rate * UNTESTED))
        self.peak = min(self.peak * factor, max(top, self.peak))
        return True

    def retreat(self, unstable_rate: float) -> None:
        self.peak = unstable_rate / STEP**2
        self.top = min(unstable_rate / STEP, TOP_RATE)

    def is_over(self, stretch: Stretch, share_left: float) -> bool:
        """Long stretches give chance fewer tries, and time presses a converging learner."""
        needed = CERTAIN * max(share_left, 0.0 if self.pace.is_converging() else MIN_PROOF)
        needed -= LONG * math.log2(stretch.moves / (2 * FIRST_CHECK))
        return self.held >= max(needed, 1) and not self.pace.has_grown

    def _climb(self, stretch: Stretch, start: float) -> float | None:
        """The factor on the way up to the start rate, which needs only a lack of resistance."""
        if self.held >= LIKELY or self.peak >= start:
            return None
        ratio, moves = stretch.ratio, stretch.moves
        if ratio > STRAIGHT * moves:
            return STEP**2 if ratio > LINE * moves else STEP
        if not self.pace.is_sated:
            return STEP if ratio > FREE else None
        # The speed has dropped, so what drift is left may be hiding a restoring force.
        if moves >= SMOOTH_MOVES and stretch.lowest > FREE:
            return SMALL_STEP
        return None

    def _doubt(self, stretch: Stretch) -> None:
        if self.held:
            self.memory *= NUDGE
        if 2 * stretch.moves >= self.held_moves:  # A brief drift does not refute a long hold.
            self.held = max(0, min(self.held, CERTAIN) - DOUBT)

    def _drifting(self, stretch: Stretch) -> float:
        if not self.drifted and stretch.ratio < CLEARLY_DRIFTING:
            return 1.0
        if stretch.ratio > MOMENTUM:
            return STEP**2
        return STEP if stretch.moves >= SMOOTH_MOVES else SMALL_STEP

    def _held(self, memory: float, start: float) -> float:
        self.held, self.drifted = self.held + 1, False
        self.samples += 1
        weight = 1 / min(self.samples, MEMORY_SAMPLES)  # Of a geometric mean.
        self.memory = self.memory ** (1 - weight) * memory**weight
        wanted = math.sqrt(self.memory / PEAK_LAG / self.peak)
        if self.held >= LIKELY:
            return min(max(wanted, 1 / STEP), MAX_APPROACH)
        # Take back a raise that may have been chance, unless the rate is plainly still low.
        return 1.0 if wanted > MAX_APPROACH else min(max(start / self.peak, 1 / SMALL_STEP), 1.0)
