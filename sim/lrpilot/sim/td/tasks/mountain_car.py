"""MountainCar-v0, pushed left or right at random, with a Fourier basis of order 3."""

from collections.abc import Iterator

import numpy as np

from lrpilot.sim.td.compiling import compiled
from lrpilot.sim.td.features import fourier
from lrpilot.sim.td.task import Episode, Floats, Task, make_episode

STEPS = 200
LOW, HIGH = np.array([-1.2, -0.07]), np.array([0.6, 0.07])  # Position and velocity.
GOAL, FORCE, GRAVITY = 0.5, 0.001, 0.0025
# The paper's range. From Gymnasium's narrower one, random pushes never reach the goal.
START = (-0.6, 0.4)


@compiled()
def rollout(position: float, draws: Floats) -> tuple[Floats, Floats, bool]:
    """States, rewards and whether the goal was reached. A draw under 0.5 pushes left."""
    states = np.empty((len(draws) + 1, 2))
    velocity = 0.0
    states[0, 0], states[0, 1] = position, velocity
    steps, arrived = 0, False
    while steps < len(draws) and not arrived:
        push = -FORCE if draws[steps] < 0.5 else FORCE
        velocity = min(max(velocity + (push - GRAVITY * np.cos(3 * position)), LOW[1]), HIGH[1])
        position = min(max(position + velocity, LOW[0]), HIGH[0])
        if position == LOW[0] and velocity < 0:
            velocity = 0.0
        arrived = position >= GOAL and velocity >= 0
        steps += 1
        states[steps, 0], states[steps, 1] = position, velocity
    return states[: steps + 1], np.full(steps, -1.0), arrived


def stream(rng: np.random.Generator) -> Iterator[Episode]:
    while True:
        states, rewards, arrived = rollout(rng.uniform(*START), rng.random(STEPS))
        yield make_episode(fourier(states, LOW, HIGH, 3), rewards, arrived)


TASK = Task("MountainCar", 4**2, stream)
