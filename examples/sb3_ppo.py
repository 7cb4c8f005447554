"""Stable-Baselines3's PPO on CartPole, from a rate that is far too low.

Run it as `python examples/sb3_ppo.py`. Set LRPILOT_ADDRESS to use a service.
"""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from lrpilot.integrations.sb3 import PilotCallback

env = make_vec_env("CartPole-v1", 8)
model = PPO("MlpPolicy", env, learning_rate=1e-5, n_steps=128, batch_size=256, seed=0)

print(f"before: {evaluate_policy(model, env, deterministic=False)[0]:.0f}")
model.learn(25_000, callback=PilotCallback("cartpole-ppo"))
print(f"after: {evaluate_policy(model, env, deterministic=False)[0]:.0f}")
