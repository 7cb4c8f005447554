"""On-policy RL: keep the KL divergence that each update causes within a band.

η ← η · √(high / KL)    while KL is outside [low, high]
"""

import math

from lrpilot.core.controllers.auto.rule import Plan, Rule
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.signals import Observation

# KL grows as a policy sharpens, and clipping makes it answer weakly to the rate. Steering to
# one value would cut the rate too soon.
LOW, HIGH = 0.018, 0.04
# A run of many updates makes each from little data, so beyond this many, a rate above the
# start must keep to a band that shrinks with the square of their number.
FEW_UPDATES = 500
MAX_FALL = 4.0
MAX_RISE = 1.5
FAR_BELOW, FAR_RISE = 0.11, 3.0  # Under this share of LOW, the rate may rise this much.

# A policy can show little KL until a high rate wrecks it, and one update can do that. So above
# FULL_BAND_RATE, the band's top falls as 1 / rate, to NARROWEST. These rates are Adam's.
FIRST_RATE = 3e-3
FULL_BAND_RATE, NARROWEST = 1e-3, 0.008
TOP_RATE = 1e-2  # A higher start rate is reached only while KL is far below.
MAX_BOOST = 300.0
# KL that no rate brings down, as from dropout, must not stop the learning.
FLOOR_RATE, FLOOR_SHARE = 3e-5, 0.1
ROUNDING = 3e-7  # KL taken before the only update of a rollout is float32 error, at any rate.
MIN_APPLIED_SHARE = 0.1  # KL at a rate far under ours says little about ours.


class OnPolicy(Rule):
    signal = "kl"
    send = "kl"

    blind: bool = True  # No KL above rounding has come yet.
    # The trainer reports before each update, so it also trains at the answer to its last step.
    asks_first: bool = False

    def cooldown(self) -> float:
        return 0.4

    def extra_steps(self) -> int:
        return self.asks_first

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        start, step = plan.start, observation.step
        if step == 1:
            self.level, self.asks_first = min(start, FIRST_RATE), observation.kl == 0
        # Some estimators of KL can fall below zero.
        kl, applied, rate = abs(observation.kl or 0), observation.applied_rate, self.level
        if kl < ROUNDING or applied <= rate * MIN_APPLIED_SHARE:
            if self.blind and step > 1:
                self.level = min(rate * MAX_RISE, start)
            return Proposal(self.level, "waiting for KL")
        self.blind = False
        kl_scale = (plan.kl_target or HIGH) / HIGH
        high = min(HIGH, max(HIGH * FULL_BAND_RATE / applied, NARROWEST))
        wanted = rate * _correction(kl, rate / applied, high, kl_scale)
        if wanted > start:
            kl_scale *= min(1.0, FEW_UPDATES / max(plan.horizon, step)) ** 2
            wanted = max(start, rate * _correction(kl, rate / applied, high, kl_scale))
        top = max(TOP_RATE, start if kl < LOW * FAR_BELOW else min(rate, start))
        floor = min(FLOOR_RATE, start * FLOOR_SHARE)
        self.level = plan.setup.clamp(max(min(wanted, top, start * MAX_BOOST), floor))
        if self.level != rate:
            reason = "KL is low: raising" if self.level > rate else "KL is high: lowering"
        else:
            reason = "KL is in range" if wanted == rate else "at the limit for steering by KL"
        return Proposal(self.level, reason, diagnostic=kl, threshold=high * kl_scale)


def _correction(kl: float, shortfall: float, high: float, scale: float) -> float:
    """The factor on the rate. KL grows at most with its square.

    `shortfall` is our rate over the applied one, so a cooldown or a pin is not steered against.
    """
    least, most = sorted((kl / scale, kl / scale * shortfall * shortfall))
    if least > high:
        return max(math.sqrt(high / least), 1 / MAX_FALL)
    if most < LOW * FAR_BELOW:
        return FAR_RISE
    # Aim at the top: clipping can keep KL just under the band across a tenfold range of rates.
    return min(math.sqrt(high / most), MAX_RISE) if most < min(LOW, high) else 1.0
