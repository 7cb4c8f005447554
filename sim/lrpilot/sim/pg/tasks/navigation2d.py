"""Navigation2D: walk from the origin to a goal in the plane. The context is the goal."""

from numpy.random import Generator

from lrpilot.sim.pg.tasks.dynamics import Dynamics, State
from lrpilot.sim.pg.tasks.family import Array

STRIDE = 0.1
ARRIVED = 0.01
LENGTH = 10


def start(rng: Generator) -> State:
    return 0.0, 0.0


def move(state: Array, action: Array, goal: Array, rng: Generator) -> tuple[State, float, bool]:
    x = state[0] + min(max(action[0], -STRIDE), STRIDE)
    y = state[1] + min(max(action[1], -STRIDE), STRIDE)
    dx, dy = x - goal[0], y - goal[1]
    return (x, y), -(dx * dx + dy * dy), max(abs(dx), abs(dy)) < ARRIVED


DYNAMICS = Dynamics(
    start,
    move,
    context_ranges=((-0.5, 0.5),) * 2,
    state_ranges=((-(LENGTH + 1) * STRIDE, (LENGTH + 1) * STRIDE),) * 2,
    action_ranges=((-STRIDE, STRIDE),) * 2,
)
FAMILY = DYNAMICS.family(
    name="navigation2d",
    env_id="lrpilot/Navigation2D-v0",
    length=LENGTH,
    batch=200,
    sigma=1.0,
    updates=20,
    largest_step={"natural": 8.0, "plain": 1.0},
)
