"""The start rate, always."""

from lrpilot.core.controllers.base import Controller, Options, Proposal, State
from lrpilot.core.signals import Observation


class Constant(Controller[Options, State]):
    options_type = Options
    state_type = State

    def update(self, observation: Observation, horizon: int) -> Proposal:
        return Proposal(self.setup.rate, "constant rate")
