"""The algorithms. A new one is a file and a line in the table."""

from lrpilot.sim.deep.learners.a2c import A2C
from lrpilot.sim.deep.learners.base import Learner
from lrpilot.sim.deep.learners.dqn import DQN
from lrpilot.sim.deep.learners.ppo import PPO
from lrpilot.sim.deep.learners.sac import SAC

LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "a2c": A2C, "dqn": DQN, "sac": SAC}
