"""On-policy RL: steer the KL divergence that each update causes to a target k.

At step t of T, with η the applied rate and L the level:

    L ← L · (k · (η / L) / KL) ^ (1 / √t),    by at most a factor of 3
    L ≤ 3e-3 · ∛(1000 / T)
    η = L · min(1, 2 · (1 − t/T))

L stays within a factor of 3 of its base, the start rate, until KL has passed a test: it must
fall for one update at a ninth of the base. A KL to a reference model does not.
"""

import math

from lrpilot.core.controllers.auto.rule import Plan, Rule
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.signals import Observation
from lrpilot.v1.service_pb2 import Decision

TARGET = 0.02
MAX_CHANGE = 3.0
RISE_AFTER_STOP = 1.1  # A trainer that stops early has a lower limit than our target.
# A policy can show an ordinary KL at a rate that slowly wrecks it. These rates are Adam's.
SAFE_RATE, SAFE_STEPS = 3e-3, 1000
USUAL_RATE = 3e-4
FLOOR_SHARE = 0.01  # Of the usual rate, or of a lower start.
ROUNDING = 3e-7  # A smaller KL is float32's error.
WINDOW = 3.0
LEAST_FALL = 1.4  # In a test, a KL that falls by more counts for it, and by less against it.
UNANSWERED = (
    "auto has stopped steering by this run's kl, which does not fall when the rate does. Send the"
    " KL from the policy before each update to the policy after it, not to a reference model"
)


class OnPolicy(Rule):
    signal = "kl"
    needs = "reports kl"

    base: float = 0.0  # 0 until a KL has come.
    evidence: float = 1.0  # That KL answers to the rate. Past WINDOW either way, it is settled.
    before_test: tuple[float, float] | None = None  # The rate and its KL.
    has_stopped: bool = False
    # The trainer reports before each update, so it also trains at the answer to its last step.
    asks_first: bool = False

    @staticmethod
    def first_rate(start: float) -> float:
        return min(start, SAFE_RATE)

    def cooldown(self) -> float:
        return 0.5

    def extra_steps(self) -> int:
        return self.asks_first

    def follow(self, level: float, decision: Decision, plan: Plan) -> None:
        self.level, self.base, self.evidence = level, min(level, SAFE_RATE), math.inf

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        step, applied = observation.step, observation.applied_rate
        self.asks_first |= step == 1 and observation.kl == 0
        before_test, self.before_test = self.before_test, None
        if self.evidence < 1 / WINDOW:
            return Proposal(self.level, "KL does not answer to the rate")
        if observation.stopped_early and not observation.pinned:
            self.has_stopped, self.evidence = True, math.inf
            self.level = max(self.level / math.sqrt(MAX_CHANGE), _floor(plan))
            return Proposal(self.level, "update stopped early: lowering")
        kl = max(abs(observation.kl or 0), ROUNDING)  # Some estimators fall below zero.
        if observation.kl and before_test:
            return self._judge(kl, applied, *before_test)
        # KL at a rate far under ours says little about ours.
        if not observation.kl or observation.pinned or applied * WINDOW * WINDOW < self.level:
            never_came = not (self.base or observation.kl) and step >= self.patience
            warning = UNANSWERED if never_came and step == self.patience else ""
            rate = plan.start if never_came else self.level
            return Proposal(rate, "waiting for KL", warning=warning if observation.kl == 0 else "")
        return self._approach(kl, applied, step, plan)

    def _approach(self, kl: float, applied: float, step: int, plan: Plan) -> Proposal:
        target, start = plan.kl_target or TARGET, plan.start
        threshold = target * applied / self.level
        # KL grows at most with the rate's square. So much room is not Adam's on a network.
        if not self.base and (reach := math.sqrt(target / kl)) > WINDOW * WINDOW:
            self.level = self.base = max(self.level, min(start, applied * reach))
        self.base = self.base or self.first_rate(start)
        if kl == ROUNDING:  # Too small to test, so the rate is too low.
            self.base = max(self.base, min(start * WINDOW * WINDOW, USUAL_RATE))

        top = SAFE_RATE * math.cbrt(SAFE_STEPS / (plan.horizon or max(step, SAFE_STEPS)))
        top = self.base if self.base > SAFE_RATE else top
        gain, room = 1 / math.sqrt(step), top / self.level
        wanted = (threshold / kl) ** gain
        most = RISE_AFTER_STOP if self.has_stopped else MAX_CHANGE
        change = max(min(wanted, most, max(room, room**gain)), 1 / MAX_CHANGE)
        self.level = max(self.level * change, _floor(plan))
        strays = self.level > self.base * WINDOW if change > 1 else self.level < self.base / WINDOW
        if strays and self.evidence <= WINDOW:
            self.before_test = applied, kl
            return Proposal(self.base / WINDOW / WINDOW, "testing that KL answers to the rate")
        if kl > threshold:
            reason = "KL is high: lowering"
        else:
            reason = "KL is low: raising" if room > wanted else "KL is low, at the highest rate"
        return Proposal(self.level, reason, diagnostic=kl, threshold=threshold)

    def _judge(self, kl: float, applied: float, rate_before: float, kl_before: float) -> Proposal:
        followed = applied * LEAST_FALL < rate_before  # Advice that is not taken tests nothing.
        self.evidence *= kl_before / kl / LEAST_FALL if followed else math.inf
        if self.evidence < 1 / WINDOW:
            self.level = self.base
            return Proposal(self.level, "KL does not answer to the rate", warning=UNANSWERED)
        if self.evidence <= WINDOW:
            self.level = min(max(self.level, self.base / WINDOW), self.base * WINDOW)
        return Proposal(self.level, "back from testing KL")


def _floor(plan: Plan) -> float:
    return FLOOR_SHARE * min(plan.start, USUAL_RATE)
