"""Lowers the rate linearly to zero at the horizon, and keeps it small beyond."""

import msgspec

OVERTIME_SHARE = 0.001
COOLING = "cooling down to the horizon"


class Cooldown(msgspec.Struct):
    """A horizon that is lengthened once the cooldown has begun starts a new leg.

    Each leg cools down over a share of itself. A share of the whole run would soon starve it.
    """

    horizon: int = 0
    leg_from: int = 0  # A step.

    def factor(self, step: int, horizon: int, share: float) -> float:
        if horizon > self.horizon and self.horizon - step <= share * (self.horizon - self.leg_from):
            self.leg_from = min(step, self.horizon)
        self.horizon = horizon
        length = share * (horizon - self.leg_from)
        if step >= horizon > 0:
            return OVERTIME_SHARE
        return max((horizon - step) / length, OVERTIME_SHARE) if 0 < horizon - step < length else 1
