"""rsl_rl's PPO, with lrpilot in place of its adaptive schedule, from a rate that is far too low.

Run it as `python examples/rsl_rl_ppo.py`. Set LRPILOT_ADDRESS to use a service.
"""

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

import lrpilot

ITERATIONS = 40


class Homing(VecEnv):
    """Points on a plane, which are paid for being near its origin. It stands for your simulator."""

    num_envs, num_actions, max_episode_length, device, cfg = 64, 2, 16, "cpu", None

    def __init__(self):
        self.position = torch.randn(self.num_envs, 2)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)

    def get_observations(self):
        return TensorDict({"policy": self.position}, [self.num_envs])

    def step(self, actions):
        moved = self.position + 0.2 * actions.clamp(-1, 1)
        self.episode_length_buf = (self.episode_length_buf + 1) % self.max_episode_length
        done = self.episode_length_buf == 0
        self.position = torch.where(done[:, None], torch.randn_like(moved), moved)
        return self.get_observations(), -0.1 * moved.norm(dim=1), done, {}


@torch.no_grad()
def steer(runner, iteration, losses, stats):
    """A fixed schedule works out no KL, so this does, from the rollout that is still stored."""
    ppo, rollout = runner.alg, runner.alg.storage
    ppo.actor(rollout.observations.flatten(0, 1), stochastic_output=True)
    before = tuple(part.flatten(0, 1) for part in rollout.distribution_params)
    kl = ppo.actor.get_kl_divergence(before, ppo.actor.output_distribution_params).mean()
    returns.append(rollout.rewards.sum(0).mean().item())
    ppo.learning_rate = run.step(kl=kl, episode_return=returns[-1])
    for group in ppo.optimizer.param_groups:
        group["lr"] = run.rate


torch.manual_seed(0)
run, returns = lrpilot.start("rsl-rl-ppo", rate=1e-5, learner="on-policy", horizon=ITERATIONS), []
network = {"class_name": "MLPModel", "hidden_dims": [32, 32]}
settings = {
    "num_steps_per_env": Homing.max_episode_length,
    "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
    "algorithm": {"class_name": "PPO", "schedule": "fixed", "learning_rate": run.rate},
    "actor": {**network, "distribution_cfg": {"class_name": "GaussianDistribution"}},
    "critic": network,
}
runner = OnPolicyRunner(Homing(), settings)
runner.iteration_callbacks.append(steer)
with run:
    runner.learn(ITERATIONS)

print(f"before: {returns[0]:.2f}")
print(f"after: {returns[-1]:.2f}")
