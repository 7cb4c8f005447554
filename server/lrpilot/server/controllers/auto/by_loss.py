"""Steering by the loss: boost the start rate while the loss keeps reaching new lows.

It only ever gives back what it added, so a loss that does not measure progress, as in RL,
cannot starve a run.
"""

import math

import msgspec

from lrpilot.server.controllers.auto.jumps import Jumps
from lrpilot.server.controllers.base import Proposal, Setup
from lrpilot.v1.service_pb2 import Observation

BLOCKS = 40  # In a horizon.
MIN_BLOCK = 20  # Losses.
# With fewer losses in a run, each likely spans many updates: too many to catch a divergence.
MIN_LOSSES = 1000
GROWTH = 1.6  # Over a block, a little at each step, so that instability sets in slowly.
MAX_BOOST = 300.0
RAISE_UNTIL = 0.6  # A share of the horizon.
PROBATION = 4.0  # Under this boost, a jump of the loss ends all raising.

# In standard errors. The first is looked for again and again, so chance must be ruled out.
FIRST_LOW, NEW_LOW = 3.5, 1.6
CREDIT = 3  # Blocks of growth that a new low pays for.
RISE = 3.0  # Standard errors.
# A network trains best where the rate adds some noise to its loss. So much is allowed: the
# lesser of these shares of the best loss, and of the progress so far.
SLACK_OF_LOSS, SLACK_OF_PROGRESS = 0.5, 0.03
RISE_BACK_OFF, SPIKE_BACK_OFF = 2.0, 1.3  # These divide the boost, and the pace of its growth.
STRIKES = 3  # A rise that outlasts this many back-offs is not the rate's doing.

# One loss over SPIKE times the best, plus SPIKE_NOISE deviations, means instability.
SPIKE, SPIKE_NOISE = 1.5, 4.0
BRAKE = 30.0  # With momentum, a mild cut does not stop a divergence that has begun.
RELEASE = 1.15


class Block(msgspec.Struct):
    began: int = 0  # The step before its first.
    count: int = 0
    total: float = 0.0
    jitter: float = 0.0  # Σ |change from the last loss|, which a trend hardly affects.


class ByLoss(msgspec.Struct):
    trusted: bool = True
    raised: bool = False
    boost: float = 1.0
    growth: float = 1.0  # Of the boost, in a step.
    pace: float = 1.0
    brake: float = 1.0
    credit: int = 0
    strikes: int = 0
    calm_from: int = 0  # The step at which the last spike has been paid for.
    last: float = 0.0
    jumps: Jumps = msgspec.field(default_factory=Jumps)
    block: Block = msgspec.field(default_factory=Block)
    # Means of blocks: the first, the latest, the lowest and the last clear low.
    first: float = 0.0
    latest: float | None = None
    best: float = 0.0
    low: float = 0.0
    noise: float = 0.0  # The standard deviation of one loss in the best block.
    limit: float | None = None  # A block mean above this is a rise.

    def distrust(self) -> None:
        self.trusted = self.raised = False

    def update(
        self, observation: Observation, horizon: int, start: float, setup: Setup
    ) -> Proposal:
        if observation.loss < 0:
            self.distrust()  # Ratios of losses mean nothing, and it is likely an actor's.
        if not self.trusted:
            return Proposal(start, "loss does not track progress: holding")
        if observation.HasField("loss"):
            self._take(observation.loss, observation.step, horizon)
            # A rate that was not used has not been tested.
            if observation.applied_rate > start * self.boost / 10:
                self.boost = min(self.boost * self.growth, MAX_BOOST, setup.max_rate / start)
        if self.brake < 1:
            rate, self.brake = start * self.boost * self.brake, min(1.0, self.brake * RELEASE)
            return Proposal(rate, "loss spiked: braking", 0, 0, self.latest, self.limit)
        reason = "loss is falling: raising" if self.growth > 1 else "watching the loss"
        return Proposal(start * self.boost, reason, 0, 0, self.latest, self.limit)

    def _take(self, loss: float, step: int, horizon: int) -> None:
        block, size = self.block, max(MIN_BLOCK, horizon // BLOCKS)
        if self.pace and self.boost < PROBATION and self.jumps.add(loss):
            self.pace, self.growth = 0.0, 1.0
        if self.raised and loss > SPIKE * self.best + SPIKE_NOISE * self.noise:
            if step >= self.calm_from:
                self._back_off(SPIKE_BACK_OFF)
                self.calm_from, self.brake = step + size, 1 / BRAKE
            elif loss > 2 * self.last:
                self.brake = 1 / BRAKE
        if block.count:
            block.jitter += abs(loss - self.last)
        self.last = loss
        block.total += loss
        block.count += 1
        if block.count >= MIN_BLOCK and step >= block.began + size:
            self.block = Block(step)
            self._judge(block, step, horizon)

    def _judge(self, block: Block, step: int, horizon: int) -> None:
        mean = block.total / block.count
        noise = block.jitter / (block.count - 1) * math.sqrt(math.pi) / 2  # For normal noise.
        seen, self.latest = self.latest, mean
        if seen is None:
            self.first = self.best = self.low = mean
            self.noise = noise
            return
        error = min(noise, self.noise) * math.sqrt(2 / block.count)
        slack = min(SLACK_OF_LOSS * self.best, SLACK_OF_PROGRESS * (self.first - self.best))
        self.limit = self.best + max(RISE * error, slack if self.raised else 0.0)
        if mean > self.limit:
            self.strikes += 1
            if not self.raised or self.strikes > STRIKES:
                self.distrust()
            elif step >= self.calm_from:
                self._back_off(RISE_BACK_OFF)
            return
        self.strikes = 0
        if mean < self.low - (NEW_LOW if self.raised else FIRST_LOW) * error:
            self.low, self.credit = mean, CREDIT
        if mean < self.best:
            self.best, self.noise = mean, noise
        self.growth = 1.0
        often = block.count * horizon >= MIN_LOSSES * (step - block.began)
        if self.credit and self.pace and often and step < RAISE_UNTIL * horizon:
            self.credit -= 1
            self.growth, self.raised = GROWTH ** (self.pace / block.count), True

    def _back_off(self, factor: float) -> None:
        self.boost = max(1.0, self.boost / factor)
        self.growth, self.credit = 1.0, 0
        self.pace /= factor
