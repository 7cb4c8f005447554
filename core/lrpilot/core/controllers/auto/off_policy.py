"""Off-policy RL, such as DQN and SAC: raise the rate while updates hardly change Q.

The Q-step is RMS(Q after − Q before) / RMS(TD error) across one update. At its n-th report, at
step t of T, with η the applied rate and L the level:

    L ← L · (0.15 · (η / L) / Q-step) ^ (1 / √n),    by at most a factor of 3
    min(L₀, 5e-4) ≤ L ≤ 1e-3
    η = L · min(1, 10 · (1 − t/T))

L₀ is the start rate if that is within 5e-5 to 1e-3, and otherwise 5e-4.
"""

from lrpilot.core.controllers.auto.on_policy import MAX_CHANGE
from lrpilot.core.controllers.auto.rule import Plan, Rule
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.signals import Observation

TARGET = 0.15
# Adam's usual rates. The Q-step answers to the rate too weakly to be followed beyond them.
LOWEST, MIDDLE, HIGHEST = 5e-5, 5e-4, 1e-3


class OffPolicy(Rule):
    signal, needs = "q_step", "reports q_step"

    reports: int = 0

    @staticmethod
    def first_rate(start: float) -> float:
        return start if LOWEST <= start <= HIGHEST else MIDDLE

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        q_step, threshold = observation.q_step, TARGET * observation.applied_rate / self.level
        if not (q_step and threshold) or observation.pinned:
            return Proposal(self.level, "waiting for a Q-step")
        self.reports += 1
        change = min(
            max((threshold / abs(q_step)) ** self.reports**-0.5, 1 / MAX_CHANGE), MAX_CHANGE
        )
        floor = min(self.first_rate(plan.start), MIDDLE)
        self.level = min(max(self.level * change, floor), HIGHEST)
        reason = "Q-step is high" if q_step > threshold else "Q-step is low"
        return Proposal(self.level, reason, diagnostic=q_step, threshold=threshold)
