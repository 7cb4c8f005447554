"""Lowers the rate to zero at the horizon, and keeps it small beyond."""

import msgspec

from lrpilot.server.controllers.base import Proposal

OVERTIME_SHARE = 0.001


class Cooldown(msgspec.Struct):
    """A horizon that is lengthened once the cooldown has begun starts a new leg.

    Each leg cools down over a share of itself. A share of the whole run would soon starve it.
    """

    horizon: int = 0
    leg_from: int = 0  # A step.

    def apply(
        self, proposal: Proposal, step: int, horizon: int, share: float, start: float
    ) -> None:
        if horizon > self.horizon and self.horizon - step <= self._length(share):
            self.leg_from = min(step, self.horizon)
        self.horizon = horizon
        if step >= horizon:
            proposal.rate = min(proposal.rate, start) * OVERTIME_SHARE
            proposal.reason = "horizon reached"
        elif horizon - step < (length := self._length(share)):
            proposal.rate *= max((horizon - step) / length, OVERTIME_SHARE)
            proposal.reason = "cooling down to the horizon"

    def _length(self, share: float) -> float:
        return share * max(self.horizon - self.leg_from, 0)
