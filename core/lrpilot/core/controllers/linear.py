"""Linear decay: after step t of T, the rate is α·(1 − t/T)."""

from lrpilot.core.controllers.base import Controller, Options, Proposal, State
from lrpilot.core.signals import Observation

# From the horizon on, the rate is this share of the last one before it.
OVERTIME_SHARE = 0.001


class Linear(Controller[Options, State]):
    options_type = Options
    state_type = State
    needs_horizon = True

    def update(self, observation: Observation, horizon: int) -> Proposal:
        step = observation.step
        if step >= horizon:
            return Proposal(self.setup.rate * OVERTIME_SHARE / horizon, "horizon reached")
        return Proposal(self.setup.rate * (1 - step / horizon), "linear decay")
