"""Linear learners."""

from lrpilot.core.controllers.auto.rule import Plan, Rule
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.signals import Observation


class Linear(Rule):
    signal = "moved"
    send = "params"

    @staticmethod
    def first_rate(start: float) -> float:
        return start / 256

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        self.level = min(self.level * 2, plan.start)
        return Proposal(self.level, "seeking the peak rate")
