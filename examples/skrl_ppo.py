"""skrl's PPO on CartPole, with lrpilot in place of `KLAdaptiveLR`, from a rate far too low.

Run it as `python examples/skrl_ppo.py`. Set LRPILOT_ADDRESS to use a service.
"""

import gymnasium as gym
import numpy as np
from skrl.agents.torch.ppo import PPO, PPO_CFG
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.resources.schedulers.torch import KLAdaptiveLR
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.model_instantiators.torch import categorical_model, deterministic_model

import lrpilot

ROLLOUTS, ENVS, STEPS, EPOCHS = 30, 16, 64, 4
run = lrpilot.start("skrl-ppo", rate=1e-5, learner="on-policy", horizon=ROLLOUTS)


class PilotKL(KLAdaptiveLR):
    """skrl gives the KL only to this class, after every epoch. A run wants the last epoch's."""

    epochs = 0

    def step(self, kl=None):
        if kl is not None:
            self.epochs += 1
            if self.epochs % EPOCHS == 0:
                self.optimizer.param_groups[0]["lr"] = run.step(kl=kl)
        self._last_lr = [run.rate]  # skrl logs this.


set_seed(0)
episodes = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", ENVS), 10_000)
env = wrap_env(episodes, "gymnasium", verbose=False)
spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
layers = [{"name": "net", "input": "OBSERVATIONS", "layers": [64, 64], "activations": "tanh"}]
agent = PPO(
    models={
        "policy": categorical_model(**spaces, network=layers, output="ACTIONS"),
        "value": deterministic_model(**spaces, network=layers, output="ONE"),
    },
    memory=RandomMemory(memory_size=STEPS, num_envs=ENVS),
    cfg=PPO_CFG(
        rollouts=STEPS,
        learning_epochs=EPOCHS,
        mini_batches=4,
        learning_rate=run.rate,
        learning_rate_scheduler=PilotKL,
        rewards_shaper=lambda rewards, *_: 0.1 * rewards,
        experiment={"write_interval": 0, "checkpoint_interval": 0},
    ),
    **spaces,
)
settings = {"timesteps": ROLLOUTS * STEPS, "headless": True, "disable_progressbar": True}
with run:
    SequentialTrainer(env=env, agents=agent, cfg=settings).train()

returns = list(episodes.return_queue)
print(f"before: {np.mean(returns[:20]):.0f}")
print(f"after: {np.mean(returns[-20:]):.0f}")
