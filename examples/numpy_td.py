"""Linear TD(0) on Gymnasium's MountainCar, with no sweep over the step size.

Run it as `python examples/numpy_td.py`. Set LRPILOT_ADDRESS to use a service.
"""

from itertools import pairwise

import gymnasium as gym
import numpy as np

import lrpilot

EPISODES, DISCOUNT = 600, 0.99
env = gym.make("MountainCar-v0")
low, high = env.observation_space.low, env.observation_space.high
frequencies = np.pi * np.indices((4, 4)).reshape(2, -1)


def play(seed):
    """The Fourier features of an episode's states, under a policy that pushes with the motion."""
    states, done = [env.reset(seed=seed)[0]], False
    while not done:
        state, _, terminated, truncated, _ = env.step(2 if states[-1][1] >= 0 else 0)
        states.append(state)
        done = terminated or truncated
    features = np.cos((np.array(states) - low) / (high - low) @ frequencies)
    features[-1] *= not terminated  # Nothing is earned after the goal.
    return features


def value_error(theta):
    """Against the true values: each step to the goal costs 1."""
    features = play(seed=EPISODES)[:-1]
    true_values = -np.cumsum(DISCOUNT ** np.arange(len(features)))[::-1]
    return np.sqrt(np.mean((features @ theta - true_values) ** 2))


theta = np.zeros(16)
print(f"before: {value_error(theta):.2f}")
with lrpilot.start("mountain-car-td", rate=0.01, horizon=EPISODES, params=theta) as run:
    for episode in range(EPISODES):
        features = play(episode)
        for now, then in pairwise(features):
            theta += run.rate * (-1 + DISCOUNT * then @ theta - now @ theta) * now
        run.step(params=theta)
print(f"after: {value_error(theta):.2f}")
