"""Off-policy RL, such as DQN and SAC: hold the start rate η₀, then cool down.

η = η₀ · min(1, (1 − t/T) / 0.1)
"""

from lrpilot.core.controllers.auto.rule import Rule


class OffPolicy(Rule):
    pass
