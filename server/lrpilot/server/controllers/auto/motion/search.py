"""Finds a linear learner's peak rate, and keeps it until the bias is gone.

Each stretch of the path ends in one verdict: free, drifting, held or settled. A random walk in
few dimensions gives any of them by chance, so "held" counts only as a streak.
"""

import msgspec

from lrpilot.server.controllers.auto.guard import Guard
from lrpilot.server.controllers.auto.motion.pace import Pace
from lrpilot.server.controllers.auto.motion.stretch import FIRST_CHECK, Stretch

# Levels of R; see `Stretch`.
HELD = 0.5
FREE = 0.85  # Nothing pulls back: enough to climb to the start rate, but not past it.
DRIFTING = 3.0
DRIFTING_DIRECTLY, DIRECT = 1.3, 0.45  # A long stretch this direct needs only this R.
UNSETTLED = 0.3  # In a long stretch of a learner that is held.
# Settled: drift at this R, kept up for the whole run, would still be lost in the run's noise.
SETTLED = 2.0
# Near the start rate, a decay that begins too soon ends behind holding it. There, an R that has
# levelled off must be lower by this factor.
LEVELLED = 0.45

SHORT, LONG = 2 * FIRST_CHECK, 32  # Moves.
STEP, SMALL_STEP, BIG_STEP = 2.0, 1.5, 16.0  # Factors on the rate.
TOP_RATE = 0.2  # For raising. A table with rare visits shows no restoring force until too late.
FORGIVE = 1.2  # Each drifting stretch lifts a top that a leap has set by this much.
MIN_LAG = 3.0  # Steps. A rate at which the learner forgets faster is close to instability.
SLOW_LAG = 12.0  # A learner that forgets more slowly loses little if the decay begins early.

# Streaks of "held", in short stretches, that steer the rate and that end the search. The second
# shrinks to one over this share of the run.
LIKELY, CERTAIN, CERTAIN_UNTIL = 3, 8, 0.6
MEMORY_SAMPLES = 12
SETTLED_WEIGHT = 0.4  # Of the last, longest stretch in the memory.

# Moves that a raise needs: so many for each unit of slowdown, up to this share of the run.
PROOF, PROOF_SHARE = 3.5, 0.015
# A stretch with no verdict is renewed once it is this share of the run so far, so that the drift
# of its first moves is forgotten.
UNSETTLED_SHARE, SETTLING_SHARE = 0.25, 0.6


class Search(msgspec.Struct):
    peak: float
    top: float = TOP_RATE
    # The steps that the learner takes to forget, times the rate. It hardly depends on the rate.
    memory: float = 0.0
    held: float = 0.0  # The streak.
    settled: bool = False
    drift: float = 1.0  # R at the last verdict.
    pace: Pace = msgspec.field(default_factory=Pace)

    @property
    def lag(self) -> float:
        """The steps that the learner takes to forget, at the peak rate."""
        return self.memory / self.peak

    def judge(
        self, stretch: Stretch, step: int, span: int, applied: float, start: float, guard: Guard
    ) -> bool:
        """Act on a check, in a run of `span` steps. False if the stretch should go on."""
        self.pace.measure(stretch, guard.top_speed)
        free = self._is_free(stretch, span)
        if self.peak < start and (free or (stretch.moves >= SHORT and stretch.is_line())):
            wanted = min(self.peak * self._climb(stretch), start)
        elif stretch.moves < SHORT:
            return False
        elif free and stretch.drifts(DRIFTING_DIRECTLY if _is_direct(stretch) else DRIFTING):
            wanted = self.peak * self._raise(stretch)
        elif factor := self._weigh_resistance(stretch, step, span, applied, start):
            wanted = self.peak * factor
        else:
            return False
        top = start if guard.has_calmed(stretch.top_speed) else min(self.top, applied * BIG_STEP)
        self.peak = min(wanted, start if self.pace.has_grown() else max(start, top, self.peak))
        self.drift = stretch.ratio
        return True

    def retreat(self, unstable_rate: float, for_good: bool) -> None:
        self.peak = unstable_rate / STEP**2
        if for_good:
            self.top = min(unstable_rate / STEP, TOP_RATE)

    def _is_free(self, stretch: Stretch, span: int) -> bool:
        needed = max(PROOF * self.pace.slowdown, 2 * SHORT if self.held >= LIKELY else 0)
        ratio = stretch.lowest if self.pace.has_slowed() else stretch.ratio
        return ratio > FREE and stretch.moves >= min(needed, LONG, span * PROOF_SHARE)

    def _climb(self, stretch: Stretch) -> float:
        was_held, self.held = self.held, 0.0
        if was_held and not (stretch.moves > SHORT and stretch.lowest > FREE):
            return 1.0
        return STEP**2 if stretch.is_line() else STEP

    def _raise(self, stretch: Stretch) -> float:
        """The longer a path runs straight at full speed, the further off any resistance is."""
        self.held = 0.0
        self.top = min(self.top * FORGIVE, TOP_RATE)  # The leap that set it may have been chance.
        if _is_direct(stretch) and self.pace.is_full():
            return min(stretch.moves / SLOW_LAG, BIG_STEP)
        return STEP

    def _weigh_resistance(
        self, stretch: Stretch, step: int, span: int, applied: float, start: float
    ) -> float | None:
        """The factor on the rate, or None if there is no verdict yet."""
        ratio, steps = stretch.ratio, step - stretch.began
        # R falls as 1 / lag once it is under HELD, and a check's mean lag is 3/4 of its stretch.
        memory = applied * 0.75 * steps * max(ratio / HELD, 0.01)
        found = self.held >= max(CERTAIN * (1 - step / span / CERTAIN_UNTIL), 1)
        if ratio < HELD and not found:
            samples = stretch.moves / SHORT
            self.held += samples
            self._remember(memory, min(samples / min(self.held, MEMORY_SAMPLES), 1.0))
            return min(max(self.lag / MIN_LAG, 1 / STEP), 1.0) if self.held >= LIKELY else 1.0
        calm = min(SETTLED * steps / span * max(self.lag / SLOW_LAG, 1), HELD)
        if start / STEP < self.peak < start * STEP and stretch.has_levelled():
            calm *= LEVELLED
        if found and ratio < calm and not self.pace.has_grown():
            self._remember(memory, SETTLED_WEIGHT)
            self.settled = True
            return 1.0
        unsettled = ratio > UNSETTLED
        if stretch.moves <= LONG or steps < step * (
            UNSETTLED_SHARE if unsettled else SETTLING_SHARE
        ):
            return None
        return min(max(self.lag / MIN_LAG, 1.0), SMALL_STEP) if found and unsettled else 1.0

    def _remember(self, memory: float, weight: float) -> None:
        self.memory = self.memory ** (1 - weight) * memory**weight


def _is_direct(stretch: Stretch) -> bool:
    return stretch.moves >= LONG and stretch.directness > DIRECT
