"""Supervised training: raise the level d toward the estimate d̂, and decay linearly.

    d ← max(d, min(d̂, 1.02·d))        η = b·d·(1 − t/T)

The client works out d̂ from gradients: see `estimate.py`. A negative d̂ shows instability, and
halves d. With no horizon T, d sinks whenever d̂ does not hold it up. Neither takes it under the
start rate. The brake b is 1 unless the held-out loss rises after a raise. A rise that a new low
has followed was noise, so later ones must be larger.
"""

import math

from lrpilot.core.controllers.auto.rule import Plan, Rule
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.signals import Observation

GROWTH = 0.02  # In a step. Any faster, and a raise passes the edge of stability before it shows.
SHORT_RUN_GROWTH = 50.0  # Over the horizon, so that the climb takes little of a short run.
SINKING = 0.003
BRAKE = 10.0


class Supervised(Rule):
    signal = "rate_estimate"
    needs = "reports params and gradient"
    recovery = 1 + GROWTH

    steered: bool = False
    brake: float = 1.0
    lowest: float = math.inf  # Of the held-out losses.
    latest: float = math.inf
    largest_rise: float = 0.0  # As a share of the lowest.
    noise: float = 0.0

    def cooldown(self) -> float:
        return 1.0 if self.steered else super().cooldown()

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        estimate, level = observation.rate_estimate, self.level
        if observation.eval_loss is not None and math.isfinite(observation.eval_loss):
            self._watch(observation.eval_loss, plan.start)
        if estimate is None:
            return Proposal(level * self.brake, "waiting for the gradient")
        self.steered = True
        if estimate < 0 and level > plan.start:
            self.level = max(level / 2, plan.start)
            return Proposal(self.level * self.brake, "unstable: lowering", diverging=True)
        if not plan.horizon:
            self.level = max(level * (1 - SINKING), plan.start)
        if self.brake < 1:
            return Proposal(self.level * self.brake, "eval loss has risen: backing off")
        if observation.step >= plan.warmup and not observation.pinned:
            growth = max(GROWTH, SHORT_RUN_GROWTH / plan.horizon if plan.horizon else 0)
            tested = BRAKE * observation.applied_rate
            self.level = max(self.level, min(estimate, level * (1 + growth), tested))
        reason = "gradients agree: raising" if self.level > level else "following the gradient"
        return Proposal(self.level, reason, diagnostic=estimate, threshold=level)

    def _watch(self, loss: float, start: float) -> None:
        rise = (loss - self.lowest) / (abs(self.lowest) or 1)
        if loss < self.lowest:
            self.lowest, self.noise, self.brake = loss, self.largest_rise, 1.0
        elif loss < self.latest:
            self.brake = min(self.brake * math.sqrt(BRAKE), 1)
        elif rise > self.noise and self.level > start:
            self.brake = max(self.brake, start / self.level) / BRAKE
        self.latest, self.largest_rise = loss, max(self.largest_rise, rise)
