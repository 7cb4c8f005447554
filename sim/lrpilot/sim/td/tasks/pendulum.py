"""Pendulum-v1 under uniformly random torques, with a Fourier basis of order 3."""

from collections.abc import Iterator

import numpy as np

from lrpilot.sim.td.compiling import compiled
from lrpilot.sim.td.features import fourier
from lrpilot.sim.td.task import Episode, Floats, Task

STEPS = 200
MAX_SPEED, MAX_TORQUE = 8.0, 2.0
HIGH = np.array([1.0, 1.0, MAX_SPEED])  # Cosine, sine and angular speed.
LOW = -HIGH
GRAVITY, SECONDS_PER_STEP = 10.0, 0.05  # Mass and length are 1.


@compiled()
def rollout(angle: float, speed: float, torques: Floats) -> tuple[Floats, Floats]:
    """Observations and rewards. The angle is in radians from upright."""
    states = np.empty((len(torques) + 1, 3))
    rewards = np.empty(len(torques))
    states[0, 0], states[0, 1], states[0, 2] = np.cos(angle), np.sin(angle), speed
    for t in range(len(torques)):
        tilt = angle - 2 * np.pi * np.rint(angle / (2 * np.pi))
        rewards[t] = -(tilt**2 + 0.1 * speed**2 + 0.001 * torques[t] ** 2)
        speed += (1.5 * GRAVITY * states[t, 1] + 3 * torques[t]) * SECONDS_PER_STEP
        speed = min(max(speed, -MAX_SPEED), MAX_SPEED)
        angle += speed * SECONDS_PER_STEP
        states[t + 1, 0], states[t + 1, 1], states[t + 1, 2] = np.cos(angle), np.sin(angle), speed
    return states, rewards


def stream(rng: np.random.Generator) -> Iterator[Episode]:
    while True:
        states, rewards = rollout(
            rng.uniform(-np.pi, np.pi),
            rng.uniform(-1, 1),
            rng.uniform(-MAX_TORQUE, MAX_TORQUE, STEPS),
        )
        yield Episode(fourier(states, LOW, HIGH, 3), rewards)


TASK = Task("Pendulum", 4**3, stream)
