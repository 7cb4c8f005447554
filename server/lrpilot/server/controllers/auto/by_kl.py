"""Steering by KL: move the rate until each update changes the policy by the right amount."""

import math

import msgspec

from lrpilot.server.controllers.base import Proposal, Setup
from lrpilot.v1.service_pb2 import Observation

TARGET = 0.015
# A run of many updates makes each from little data, so beyond this many, a rate above the
# start must meet a target that shrinks with the square of their number.
FEW_UPDATES = 500
MAX_FALL = 4.0
MAX_RISE = 1.5
FAR_BELOW, FAR_RISE = 0.15, 3.0  # Under this share of the target, the rate may rise this much.

# A policy that is nearly deterministic shows little KL until a high rate wrecks it, and one
# update can do that. So each higher rate must be earned by a lower KL. These rates are Adam's.
FIRST_RATE = 3e-3
USUAL_TOP = 5e-3
HIGH_TOP = 1e-2  # For KL under half the target. A higher start rate needs a tenth.
HEADROOM = 3.0  # `rate` may pass `top` by this much, so a run that wants more cools down later.
MAX_BOOST = 300.0
# KL that no rate brings down, as from dropout, must not stop the learning.
FLOOR_RATE, FLOOR_SHARE = 3e-5, 0.1
ROUNDING = 1e-9  # KL taken before the only update of a rollout is zero, whatever the rate.
MIN_APPLIED_SHARE = 0.1  # KL at a rate far under ours says little about ours.


class ByKL(msgspec.Struct):
    rate: float  # Before the cooldown.
    top: float  # A limit, for after it.

    @staticmethod
    def starting_from(start: float) -> "ByKL":
        first = min(start, FIRST_RATE)
        return ByKL(first, first)

    def update(
        self, observation: Observation, horizon: int, start: float, setup: Setup
    ) -> Proposal:
        # Some estimators of KL can fall below zero.
        seen, applied, rate = abs(observation.kl), observation.applied_rate, self.rate
        if seen < ROUNDING or applied <= rate * MIN_APPLIED_SHARE:
            never_steered = rate == self.top < start
            if never_steered and observation.step > 1 and observation.HasField("kl"):
                self.rate = self.top = min(rate * MAX_RISE, start)
            return Proposal(self.rate, "waiting for KL")
        kl = seen * (rate / applied)  # So that a cooldown or a pin is not steered against.
        target = TARGET
        wanted = rate * _correction(kl, target)
        if wanted > start:
            target *= min(1.0, FEW_UPDATES / max(horizon, observation.step)) ** 2
            wanted = max(start, rate * _correction(kl, target))
        self.top = min(_top(seen, applied, start), start * MAX_BOOST)
        floor = min(FLOOR_RATE, start * FLOOR_SHARE)
        self.rate = setup.clamp(max(min(wanted, self.top * HEADROOM), floor))
        reason = "KL above target" if kl > target else "KL below target"
        return Proposal(self.rate, reason, diagnostic=seen, threshold=target)


def _top(kl: float, applied_rate: float, start: float) -> float:
    highest = max(HIGH_TOP, start)
    if kl < TARGET / 10:
        return min(highest, max(HIGH_TOP, applied_rate * FAR_RISE))
    return max(HIGH_TOP if kl < TARGET / 2 else USUAL_TOP, min(applied_rate, highest))


def _correction(kl: float, target: float) -> float:
    """KL grows with about the square of the rate."""
    if kl < target * FAR_BELOW:
        return FAR_RISE
    return min(max(math.sqrt(target / kl), 1 / MAX_FALL), MAX_RISE)
