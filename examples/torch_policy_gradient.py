"""A plain PyTorch policy-gradient loop on CartPole, which writes its rate by hand.

Run it as `python examples/torch_policy_gradient.py`. Set LRPILOT_ADDRESS to use a service.
"""

import gymnasium as gym
import numpy as np
import torch
from torch.distributions import Categorical, kl_divergence

import lrpilot

UPDATES, EPISODES, DISCOUNT = 50, 16, 0.99
torch.manual_seed(0)
envs = gym.make_vec("CartPole-v1", EPISODES, max_episode_steps=200)
policy = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
optimizer = torch.optim.Adam(policy.parameters())


@torch.no_grad()
def play(seed):
    """One episode in each environment: states, actions, advantages and the mean return."""
    state, alive, steps = envs.reset(seed=seed)[0], np.ones(EPISODES, bool), []
    while alive.any():
        action = Categorical(logits=policy(torch.tensor(state))).sample().numpy()
        steps.append((state, action, alive))
        state, _, terminated, truncated, _ = envs.step(action)
        alive = alive & ~terminated & ~truncated
    states, actions, alive = (torch.tensor(np.array(part)) for part in zip(*steps, strict=True))
    steps_left = alive.flip(0).cumsum(0).flip(0)  # Each step pays 1.
    to_go = (1 - DISCOUNT**steps_left) / (1 - DISCOUNT)
    advantages = to_go - to_go.sum(1, keepdim=True) / alive.sum(1, keepdim=True)
    return states[alive], actions[alive], advantages[alive], alive.sum() / EPISODES


print(f"before: {play(UPDATES)[-1]:.0f}")
with lrpilot.start("cartpole-reinforce", rate=3e-4, learner="on-policy", horizon=UPDATES) as run:
    for update in range(UPDATES):
        states, actions, advantages, mean_return = play(update)
        before = Categorical(logits=policy(states))
        optimizer.param_groups[0]["lr"] = run.rate
        optimizer.zero_grad()
        (-before.log_prob(actions) * advantages).mean().backward()
        optimizer.step()
        kl = kl_divergence(before, Categorical(logits=policy(states))).mean()
        run.step(kl=kl, episode_return=mean_return)
print(f"after: {play(UPDATES)[-1]:.0f}")
