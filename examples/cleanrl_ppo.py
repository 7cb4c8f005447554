"""PPO in one file, in the style of CleanRL, from a rate that is far too low.

The lines marked "lrpilot" replace the usual annealing of the rate.
Run it as `python examples/cleanrl_ppo.py`. Set LRPILOT_ADDRESS to use a service.
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import lrpilot

ITERATIONS, ENVS, STEPS, EPOCHS, MINIBATCHES = 30, 8, 128, 4, 4
RATE, GAMMA, LAMBDA, CLIP = 1e-5, 0.99, 0.95, 0.2


def network(outputs):
    hidden = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


torch.manual_seed(0)
actor, critic = network(2), network(1)
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], RATE, eps=1e-5)
same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
envs = gym.make_vec("CartPole-v1", ENVS, "sync", vector_kwargs=same_step)
state = torch.tensor(envs.reset(seed=0)[0])
totals, returns = np.zeros(ENVS), []

run = lrpilot.start("cleanrl-ppo", rate=RATE, learner="on-policy", horizon=ITERATIONS)  # lrpilot
for _ in range(ITERATIONS):
    optimizer.param_groups[0]["lr"] = run.rate  # lrpilot

    rollout = []
    with torch.no_grad():
        for _ in range(STEPS):
            policy = Categorical(logits=actor(state))
            action = policy.sample()
            later, reward, terminated, truncated, _ = envs.step(action.numpy())
            done = terminated | truncated
            totals += reward
            returns += totals[done].tolist()
            totals[done] = 0
            outcome = torch.tensor(np.array([0.1 * reward, ~done]), dtype=torch.float32)
            rollout.append((state, action, policy.log_prob(action), *outcome))
            state = torch.tensor(later)
        states, actions, log_probs, rewards, alive = map(torch.stack, zip(*rollout, strict=True))
        values = critic(torch.cat([states, state[None]]))[..., 0]
        advantages, advantage = torch.zeros_like(rewards), 0
        for t in reversed(range(STEPS)):
            error = rewards[t] + GAMMA * alive[t] * values[t + 1] - values[t]
            advantages[t] = advantage = error + GAMMA * LAMBDA * alive[t] * advantage
        batch = states, actions, log_probs, advantages, advantages + values[:-1]

    for _ in range(EPOCHS):
        approx_kls = []
        for rows in torch.randperm(ENVS * STEPS).chunk(MINIBATCHES):
            s, a, old_log_prob, gain, target = (part.flatten(0, 1)[rows] for part in batch)
            log_ratio = Categorical(logits=actor(s)).log_prob(a) - old_log_prob
            ratio, gain = log_ratio.exp(), (gain - gain.mean()) / (gain.std() + 1e-8)
            approx_kls.append((ratio - 1 - log_ratio).mean().item())
            policy_loss = -torch.min(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain).mean()
            optimizer.zero_grad()
            (policy_loss + 0.5 * (critic(s)[:, 0] - target).square().mean()).backward()
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.5)
            optimizer.step()

    run.step(kl=np.mean(approx_kls), episode_return=np.mean(returns[-20:]))  # lrpilot
run.close()  # lrpilot

print(f"before: {np.mean(returns[:20]):.0f}")
print(f"after: {np.mean(returns[-20:]):.0f}")
