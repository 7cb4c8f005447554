"""Steering by KL: keep the change that each update makes to the policy within a band."""

import math

import msgspec

from lrpilot.server.controllers.base import Proposal, Setup
from lrpilot.v1.service_pb2 import Observation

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


class ByKL(msgspec.Struct):
    rate: float  # Before the cooldown.
    blind: bool = False  # No KL above rounding has come yet.
    # The trainer reports before each update, so it also trains at the answer to its last step.
    asks_first: bool = False

    @staticmethod
    def starting_from(start: float, observation: Observation) -> "ByKL":
        asks_first = observation.step == 1 and not observation.kl
        return ByKL(min(start, FIRST_RATE), blind=True, asks_first=asks_first)

    def update(
        self, observation: Observation, horizon: int, start: float, setup: Setup
    ) -> Proposal:
        # Some estimators of KL can fall below zero.
        kl, applied, rate = abs(observation.kl), observation.applied_rate, self.rate
        if kl < ROUNDING or applied <= rate * MIN_APPLIED_SHARE:
            if self.blind and observation.step > 1 and observation.HasField("kl"):
                self.rate = min(rate * MAX_RISE, start)
            return Proposal(self.rate, "waiting for KL")
        self.blind = False
        high = min(HIGH, max(HIGH * FULL_BAND_RATE / applied, NARROWEST))
        wanted = rate * _correction(kl, rate / applied, high, 1.0)
        if wanted > start:
            scale = min(1.0, FEW_UPDATES / max(horizon, observation.step)) ** 2
            wanted = max(start, rate * _correction(kl, rate / applied, high, scale))
            high *= scale
        top = max(TOP_RATE, start if kl < LOW * FAR_BELOW else min(rate, start))
        floor = min(FLOOR_RATE, start * FLOOR_SHARE)
        self.rate = setup.clamp(max(min(wanted, top, start * MAX_BOOST), floor))
        if self.rate != rate:
            reason = "KL is low: raising" if self.rate > rate else "KL is high: lowering"
        else:
            reason = "KL is in range" if wanted == rate else "at the limit for steering by KL"
        return Proposal(self.rate, reason, diagnostic=kl, threshold=high)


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
