"""Steering by the loss: boost the start rate while the loss keeps reaching new lows.

It only ever gives back what it added, so a loss that does not measure progress, as in RL,
cannot starve a run. A level is the logarithm of a loss, whose noise is nearly normal.
"""

import math

import msgspec

from lrpilot.server.controllers.auto.loss.first_fall import FirstFall
from lrpilot.server.controllers.auto.loss.jumps import Jumps
from lrpilot.server.controllers.auto.loss.probe import Probe
from lrpilot.server.controllers.auto.loss.series import Series
from lrpilot.server.controllers.base import Proposal, Setup
from lrpilot.v1.service_pb2 import Observation

BLOCKS = 40  # In a horizon.
MIN_BLOCK = 20  # Losses.
# With fewer losses in a run, each likely spans many updates: too many to catch a divergence.
MIN_LOSSES = 1000
GROWTH = 1.6  # Over a block, a little at each step, so that instability sets in slowly.
MAX_BOOST = 300.0
RAISE_UNTIL = 0.8  # A share of the horizon.
PROBATION = 4.0  # Under this boost, a jump of the loss ends all raising.
# Under Adam, higher rates can wreck a policy, so a run must pass the probe to go beyond the first.
# One that starts over the second is not probed: there, the dips would upset momentum.
PROBE_RATE, UNPROBED_RATE = 2.5e-3, 4e-3

# In standard errors. The first is looked for again and again, so chance must be ruled out.
FIRST_LOW, NEW_LOW, RISE = 3.0, 1.6, 3.0
CREDIT = 3  # Blocks of growth that a new low pays for.
# A network trains best where the rate adds some noise to its loss: this share of its progress.
SLACK = 0.03
RISE_BACK_OFF, SPIKE_BACK_OFF = 2.0, 1.2  # These divide the boost, and the pace of its growth.
STRIKES = 3  # A rise that outlasts this many back-offs is not the rate's doing.

# A level this far over the best block's, plus so many deviations, is a spike.
SPIKE, SPIKE_NOISE = 0.3, 2.1
BRAKE = 30.0  # With momentum, a mild cut does not stop a divergence that has begun.
# One spike may be a hard batch, and is soon forgotten. A second within so many steps is not.
SPIKE_WINDOW, QUICK_RELEASE, SLOW_RELEASE = 12, 3.0, 1.1


class Lows(msgspec.Struct):
    """Means of blocks."""

    first: float
    best: float
    clear: float  # The last that was clearly a new low.
    noise: float  # Of one level, in the best block.
    latest: float
    limit: float  # A mean above this is a rise.


class ByLoss(msgspec.Struct):
    trusted: bool = True
    raised: bool = False
    boost: float = 1.0
    growth: float = 1.0  # Of the boost, in a step.
    pace: float = 1.0
    credit: int = 0
    strikes: int = 0
    brake: float = 1.0
    release: float = SLOW_RELEASE  # The brake's growth in a step.
    spiked_at: int = 0
    calm_from: int = 0  # The step at which the last spike has been paid for.
    levels: Series = msgspec.field(default_factory=Series)  # Of this block.
    began: int = 0  # The step before its first.
    lows: Lows | None = None
    jumps: Jumps = msgspec.field(default_factory=Jumps)
    fall: FirstFall = msgspec.field(default_factory=FirstFall)
    probe: Probe = msgspec.field(default_factory=Probe)

    def distrust(self) -> None:
        self.trusted = self.raised = False
        self.boost = 1.0

    def update(
        self, observation: Observation, horizon: int, start: float, setup: Setup
    ) -> Proposal:
        if observation.loss < 0 or self.probe.has_failed():
            self.distrust()  # A negative loss is likely an actor's.
        if self.trusted and observation.loss:
            level = math.log(observation.loss)
            self.fall.add(level, observation.applied_rate)
            if self._is_probing(start):
                self.probe.add(level)
            elif observation.applied_rate > start * self.boost / 10:  # Else it is untested.
                top = min(MAX_BOOST, min(self.fall.top_rate, setup.max_rate) / start)
                self.boost = max(1.0, min(self.boost * self.growth, top))
            self._take(level, observation.step, horizon, start)
        rate = start * self.boost * self.brake
        reason = "loss is falling: raising" if self.growth > 1 else "watching the loss"
        if self.brake < 1:
            self.brake, reason = min(1.0, self.brake * self.release), "loss spiked: braking"
        elif not self.trusted:
            return Proposal(start, "loss does not track progress: holding")
        if self._is_probing(start):
            rate, reason = rate * self.probe.factor(), "testing whether the loss tracks progress"
        if not (lows := self.lows):
            return Proposal(rate, reason)
        return Proposal(rate, reason, 0, 0, math.exp(lows.latest), math.exp(min(lows.limit, 700)))

    def _is_probing(self, start: float) -> bool:
        due = self.raised and start <= UNPROBED_RATE and start * self.boost > PROBE_RATE
        return due and not self.probe.has_passed()

    def _take(self, level: float, step: int, horizon: int, start: float) -> None:
        levels, lows, size = self.levels, self.lows, max(MIN_BLOCK, horizon // BLOCKS)
        if self.pace and self.boost < PROBATION and self.jumps.add(level):
            self.pace, self.growth = 0.0, 1.0
        if lows and self.raised:
            # Back at the start rate, only a loss that is worse than it began means divergence.
            usual = lows.best if self.boost > 1 else lows.first
            if level > usual + SPIKE + SPIKE_NOISE * lows.noise:
                self._spike(step, size, doubled=level > levels.last + math.log(2))
        levels.add(level)
        if levels.count < MIN_BLOCK or step < self.began + size:
            return
        often = levels.count * horizon >= MIN_LOSSES * (step - self.began)
        self.levels, self.began, self.growth = Series(last=level), step, 1.0
        if lows is None:
            mean = levels.mean
            self.lows = Lows(mean, mean, mean, levels.noise, mean, mean)
            self.fall.confirm(mean, levels.noise)
        elif self._judge(levels, lows, step) and often and step < RAISE_UNTIL * horizon:
            self.credit -= not self._is_probing(start)
            self.growth, self.raised = GROWTH ** (self.pace / levels.count), True

    def _spike(self, step: int, block_size: int, doubled: bool) -> None:
        again, self.spiked_at = step - self.spiked_at <= SPIKE_WINDOW, step
        if again and step >= self.calm_from:
            self._back_off(SPIKE_BACK_OFF)
            self.calm_from = step + block_size
        elif self.brake < 1 and not doubled:
            return
        self.brake, self.release = 1 / BRAKE, SLOW_RELEASE if again else QUICK_RELEASE

    def _judge(self, levels: Series, lows: Lows, step: int) -> bool:
        """Act on a finished block. True if the boost may grow in the next."""
        lows.latest = mean = levels.mean
        error = min(levels.noise, lows.noise) * math.sqrt(2 / levels.count)
        slack = math.log1p(SLACK * math.expm1(min(lows.first - lows.best, 700)))
        lows.limit = lows.best + max(RISE * error, slack if self.raised else 0.0)
        if mean > lows.limit:
            self.strikes += 1
            if self.strikes > STRIKES and self.boost > PROBATION:
                lows.best, self.strikes = mean, 0  # An overshoot has set the run back.
            elif self.strikes > STRIKES or not self.raised:
                self.distrust()
            elif step >= self.calm_from:
                self._back_off(RISE_BACK_OFF)
            return False
        self.strikes = 0
        if mean < lows.clear - (NEW_LOW if self.raised else FIRST_LOW) * error:
            lows.clear, self.credit = mean, CREDIT
        if mean < lows.best:
            lows.best, lows.noise = mean, levels.noise
        return self.credit > 0 and self.pace > 0

    def _back_off(self, factor: float) -> None:
        self.boost = max(1.0, self.boost / factor)
        self.growth, self.credit = 1.0, 0
        self.pace /= factor
