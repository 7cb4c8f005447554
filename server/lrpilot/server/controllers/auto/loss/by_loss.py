"""Steering by the loss: boost the start rate while the loss falls, until a dip shows its noise.

It only ever gives back what it added, so a loss that does not measure progress, as in RL,
cannot starve a run. A level is the logarithm of a loss, whose noise is nearly normal.
"""

import math

import msgspec

from lrpilot.server.controllers.auto.loss.brake import Brake
from lrpilot.server.controllers.auto.loss.dip import LENGTH, SETTLING, Dip, Verdicts
from lrpilot.server.controllers.auto.loss.jumps import Jumps
from lrpilot.server.controllers.auto.loss.lows import Lows
from lrpilot.server.controllers.auto.loss.notches import Notches
from lrpilot.server.controllers.auto.loss.probe import Probe
from lrpilot.server.controllers.auto.loss.series import Series
from lrpilot.server.controllers.auto.loss.strides import Strides
from lrpilot.server.controllers.base import Proposal, Setup
from lrpilot.v1.service_pb2 import Observation

BLOCKS = 40  # In a horizon.
MIN_BLOCK = 20  # Steps, and all but the settling share of them with a loss.
# With fewer losses in a run, each likely spans many updates: too many to catch a divergence.
MIN_LOSSES = 1000
GROWTH = 2.5  # Over the block after a dip, step by step, so that instability sets in slowly.
CREDIT = 2  # Dips that a new low pays for.
HIGH_BOOST, MAX_BOOST = 2.0, 300.0
RAISE_UNTIL = 0.7  # A share of the horizon.
PROBATION = 4.0  # Under this boost, jumps or notches in the loss end all raising.
# Under Adam, higher rates can wreck a policy, so a run must pass the probe to go beyond the first.
# One that starts over the second is not probed: on-policy RL does not start there, but SGD does.
PROBE_RATE, UNPROBED_RATE = 2.5e-3, 4e-3

# These divide the boost, and the pace of its growth.
RISE_BACK_OFF, SPIKE_BACK_OFF, RUIN_BACK_OFF = 2.0, 1.2, 2.5
STRIKES = 3  # A rise that outlasts this many back-offs is not the rate's doing.


class ByLoss(msgspec.Struct):
    trusted: bool = True
    raised: bool = False  # The loss has fallen clearly enough to earn a raise.
    boost: float = 1.0
    growth: float = 1.0  # Of the boost, in a step.
    pace: float = 1.0  # The share of a raise that is still allowed; 0 if the loss looks like RL's.
    credit: int = 0
    strikes: int = 0  # Blocks in a row that have risen.
    dip: Dip | None = None
    verdicts: Verdicts = msgspec.field(default_factory=Verdicts)
    brake: Brake = msgspec.field(default_factory=Brake)
    calm_from: int = 0  # The step at which the last spike has been paid for.
    last: float = 0.0  # A level.
    levels: Series = msgspec.field(default_factory=Series)  # Of this block, or dip.
    began: int = 0  # The step before its first.
    lows: Lows | None = None
    jumps: Jumps = msgspec.field(default_factory=Jumps)
    notches: Notches = msgspec.field(default_factory=Notches)
    probe: Probe = msgspec.field(default_factory=Probe)
    strides: Strides = msgspec.field(default_factory=Strides)
    long_strides: bool = False  # They have stopped a raise.

    def distrust(self) -> None:
        self.trusted = self.raised = False
        self.boost, self.dip = 1.0, None

    def update(
        self, observation: Observation, horizon: int, start: float, setup: Setup
    ) -> Proposal:
        step, block = observation.step, _block(horizon)
        if observation.loss < 0 or self.probe.has_failed():
            self.distrust()  # A negative loss is likely an actor's.
        if self.trusted and observation.moved:
            self.strides.add(observation)
        if self.trusted and observation.loss:
            self._take(observation, horizon, start, top=min(MAX_BOOST, setup.max_rate / start))
        rate = start * self.boost * self.brake.factor
        reason = "loss is falling: raising" if self.growth > 1 else "watching the loss"
        if self.brake.is_on():
            self.brake.ease()
            reason = "loss spiked: braking"
        elif not self.trusted:
            return Proposal(start, "loss does not track progress: holding")
        if step > self.began + 2 * block:  # A test must not go on for ever if the losses stop.
            reason = "waiting for the loss"
        elif self._is_probing(start):
            rate, reason = rate * self.probe.factor(), "testing whether the loss tracks progress"
        elif self.dip:
            rate *= self.dip.factor((step - self.began) / block)
            reason = "testing whether the rate is high enough" if self.dip.is_down() else reason
        if not (lows := self.lows):
            return Proposal(rate, reason)
        return Proposal(rate, reason, 0, 0, math.exp(lows.latest), math.exp(min(lows.limit, 700)))

    def is_high(self) -> bool:
        """Whether a long cooldown suits the rate. It would starve one that is still too low."""
        resisted = 0 < self.pace < 1 or self.verdicts.noisy > 0 or self.long_strides
        return self.raised and (resisted or self.boost > HIGH_BOOST)

    def _is_probing(self, start: float) -> bool:
        due = self.raised and start <= UNPROBED_RATE and start * self.boost > PROBE_RATE
        # Where strides are known, they stop a policy's raise soon enough.
        return due and not (self.probe.has_passed() or self.strides.length)

    def _take(self, observation: Observation, horizon: int, start: float, top: float) -> None:
        """Take a loss in. The boost stays within `top`."""
        level, step, block = math.log(observation.loss), observation.step, _block(horizon)
        self._watch(level, step, block)
        if probing := self._is_probing(start):
            self.probe.add(level)
            if self.dip:  # Its raise was cut short, and has earned nothing yet.
                self.dip, self.credit = None, CREDIT
        elif observation.applied_rate > start * self.boost / 10:  # Else it is untested.
            self._grow(start, top)
        if not (density := self._gather(level, step, block)):
            return
        levels, self.levels, self.began = self.levels, Series(), step
        if not probing:  # The probe only pauses a raise.
            self.growth = 1.0
        if self.dip and self.dip.is_down():
            self.dip.levels = levels
            self.growth = GROWTH ** (self.pace * self.verdicts.daring() / (density * block))
        elif self.lows is None:
            self.lows = Lows.starting_from(levels)
        else:
            self._judge(levels, self.lows, step)
            allowed = density * horizon >= MIN_LOSSES and step < RAISE_UNTIL * horizon
            if allowed and self.boost < top and not probing:
                self._consider_dip(levels, start)

    def _grow(self, start: float, top: float) -> None:
        if self.growth > 1 and self._has_long_strides(start):
            self.growth, self.long_strides = 1.0, True
        self.boost = max(1.0, min(self.boost * self.growth, top))

    def _has_long_strides(self, start: float) -> bool:
        return start * self.boost > self.strides.top_rate()

    def _watch(self, level: float, step: int, block: int) -> None:
        """Act at once on a sign of RL, or on a spike."""
        lows, doubled, self.last = self.lows, level > self.last + math.log(2), level
        on_probation = self.pace and self.boost < PROBATION
        if on_probation and (self.jumps.add(level) or self.notches.add(level)):
            self.pace, self.growth, self.dip = 0.0, 1.0, None
        if not (self.raised and lows and lows.is_spike(level, self.boost > 1)):
            return
        ruin = lows.is_ruin(level)
        serious = self.brake.note_spike(step) or ruin
        if serious and step >= self.calm_from:
            self._back_off(RUIN_BACK_OFF if ruin else SPIKE_BACK_OFF)
            self.calm_from = step + block
        elif self.brake.is_on() and not doubled:
            return
        self.brake.press(serious)

    def _gather(self, level: float, step: int, block: int) -> float | None:
        """Add a level to the block or dip. If that completes it, return its losses per step."""
        levels, dip, steps = self.levels, self.dip, step - self.began
        size = max(MIN_BLOCK, int(block * LENGTH)) if dip and dip.is_down() else block
        settling = int(size * SETTLING) if dip else 0
        if steps > settling:
            levels.add(level)
            if self.growth > 1 and self.lows and self.lows.is_rising(levels):
                self.growth = 1.0
        if steps < size or levels.count < MIN_BLOCK * (1 - SETTLING):
            return None
        return levels.count / (steps - settling)

    def _consider_dip(self, levels: Series, start: float) -> None:
        ended = not (self.trusted and self.pace) or self.verdicts.are_final()
        if ended or self.strikes or not self.credit:
            return
        self.raised = True
        if self._has_long_strides(start):
            self.long_strides = True
        else:
            self.dip, self.credit = Dip(self.boost, levels.mean), self.credit - 1

    def _judge(self, levels: Series, lows: Lows, step: int) -> None:
        dip, self.dip = self.dip, None
        if lows.add(levels, self.raised):
            self.credit = CREDIT
        if lows.is_churning(levels):
            self.pace = 0.0
        if dip and (self.verdicts.add(dip.drop(levels)) or not self.credit):
            self.boost = min(self.boost, dip.boost)  # The raise was too much, or earned nothing.
        self.strikes = self.strikes + 1 if lows.has_risen() else 0
        if not self.strikes:
            return
        if self.strikes > STRIKES and self.boost > PROBATION:
            lows.best, self.strikes = lows.latest, 0  # An overshoot has set the run back.
        elif self.strikes > STRIKES or not self.raised:
            self.distrust()
        elif step >= self.calm_from:
            self._back_off(RISE_BACK_OFF)

    def _back_off(self, factor: float) -> None:
        self.boost = max(1.0, self.boost / factor)
        self.growth, self.credit = 1.0, 0
        self.pace /= factor


def _block(horizon: int) -> int:
    return max(MIN_BLOCK, horizon // BLOCKS)
