"""Supervised training: raise the level d toward the client's estimate d̂, and decay linearly."""

from lrpilot.core.controllers.auto.rule import Plan, Rule
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.signals import Observation


class Supervised(Rule):
    signal = "rate_estimate"
    send = "params and gradient"

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        return Proposal(self.level, "waiting for the gradient")
