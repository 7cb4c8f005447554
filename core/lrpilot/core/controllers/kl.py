"""The adaptive-KL rule of rsl_rl, rl_games and skrl: keep each update's KL near a target."""

import math

from lrpilot.core.controllers.base import Controller, Options, Positive, Proposal, State, require
from lrpilot.core.signals import Observation

FACTOR = 1.5
BAND = 2.0  # The rate holds while KL is within this factor of its target.


class KLOptions(Options, frozen=True):
    target: Positive = 0.01


class KLState(State):
    rate: float = 0.0  # 0 until the first observation.


class AdaptiveKL(Controller[KLOptions, KLState]):
    """Rates stay within 1e-5 to 1e-2, unless the run has bounds of its own.

    A start rate below that range lowers its floor; one above it starts at the ceiling.
    """

    options_type = KLOptions
    state_type = KLState
    default_min_rate = 1e-5
    default_max_rate = 1e-2

    def update(self, observation: Observation, horizon: int) -> Proposal:
        kl = require(observation, "kl", "kl")
        setup, target = self.setup, self.options.target
        rate = self.state.rate or setup.clamp(setup.rate)
        broken = not math.isfinite(kl)
        if broken or kl > target * BAND:
            rate, reason = rate / FACTOR, "KL is not finite" if broken else "KL above target"
        elif 0 < kl < target / BAND:
            rate, reason = rate * FACTOR, "KL below target"
        else:
            reason = "KL on target" if kl > 0 else "no KL yet"
        self.state.rate = rate = setup.clamp(rate)
        return Proposal(
            rate, reason, diagnostic=None if broken else kl, threshold=target, diverging=broken
        )

    def level(self, proposal: Proposal) -> tuple[float, str]:
        return proposal.rate, "kl"
