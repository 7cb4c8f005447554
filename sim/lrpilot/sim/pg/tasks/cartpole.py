"""CartPole with Gymnasium's physics, pushed by the sign of the action. The context is the pole's
mass and half its length.
"""

import math

from numpy.random import Generator

from lrpilot.sim.pg.tasks.dynamics import Dynamics, State
from lrpilot.sim.pg.tasks.family import Array

GRAVITY = 9.8
CART_MASS = 1.0
FORCE = 10.0
TICK = 0.02  # Seconds.
TRACK = 2.4  # Metres to either side.
FALLEN = math.radians(12)
FASTEST = 100.0  # Beyond any speed that an episode reaches.


def start(rng: Generator) -> State:
    return (
        0.1 * rng.random() - 0.05,
        0.1 * rng.random() - 0.05,
        0.1 * rng.random() - 0.05,
        0.1 * rng.random() - 0.05,
    )


def move(state: Array, action: Array, context: Array, rng: Generator) -> tuple[State, float, bool]:
    x, speed, angle, spin = state[0], state[1], state[2], state[3]
    mass, arm = context[0], context[1]
    share = mass / (mass + CART_MASS)
    sin, cos = math.sin(angle), math.cos(angle)
    push = math.copysign(FORCE, action[0]) / (mass + CART_MASS) + share * arm * spin * spin * sin
    spin_rate = (GRAVITY * sin - cos * push) / (arm * (4 / 3 - share * cos * cos))
    acceleration = push - share * arm * spin_rate * cos
    x, angle = x + TICK * speed, angle + TICK * spin
    ended = abs(x) > TRACK or abs(angle) > FALLEN
    return (x, speed + TICK * acceleration, angle, spin + TICK * spin_rate), 1.0, ended


DYNAMICS = Dynamics(
    start,
    move,
    context_ranges=((0.1, 2.0), (0.5, 1.5)),
    state_ranges=tuple((-limit, limit) for limit in (2 * TRACK, FASTEST, 2 * FALLEN, FASTEST)),
    action_ranges=((-1.0, 1.0),),
)
FAMILY = DYNAMICS.family(
    name="cartpole",
    env_id="lrpilot/CartPole-v0",
    length=100,
    batch=100,
    sigma=1.0,
    updates=15,
    largest_step={"natural": 10.0, "plain": 0.05},
)
