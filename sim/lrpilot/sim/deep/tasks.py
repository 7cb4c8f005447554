"""The tasks. A new one is a line in the table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    env_id: str  # gymnax's.
    continuous: bool = False
    pixels: bool = False  # Actor and critic then share their hidden layers, as is usual on Atari.
    reward_scale: float = 1.0  # For learning only: it keeps values within about ten.
    set_aside: bool = False  # No rule is tuned on it.


TASKS = {
    "cartpole": Task("CartPole-v1", reward_scale=0.1),
    "breakout": Task("Breakout-MinAtar", pixels=True),
    "space-invaders": Task("SpaceInvaders-MinAtar", pixels=True),
    "pendulum": Task("Pendulum-v1", continuous=True, reward_scale=0.02),
    "swimmer": Task("Swimmer-misc", continuous=True, reward_scale=0.1),
    "point-robot": Task("PointRobot-misc", continuous=True),
    "acrobot": Task("Acrobot-v1", reward_scale=0.1, set_aside=True),
    "snake": Task("Snake-misc", pixels=True, set_aside=True),
    "reacher": Task("Reacher-misc", continuous=True, reward_scale=0.1, set_aside=True),
}
