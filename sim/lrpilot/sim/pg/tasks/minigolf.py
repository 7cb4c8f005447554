"""Minigolf: sink a putt in few strokes, never overshooting. The context is the putter's length
and the green's friction; the state is the distance to the hole, in metres.
"""

from numpy.random import Generator

from lrpilot.sim.pg.tasks.dynamics import Dynamics, State
from lrpilot.sim.pg.tasks.family import Array

FARTHEST = 20.0
SWING = (1e-5, 10.0)
SWING_NOISE = 0.3
ROLLING = 5 / 7 * 9.81  # A solid ball's deceleration per unit of friction, in m/s².
CAPTURE = 7.332  # The largest squared speed at which the hole still holds the ball, in m²/s².


def start(rng: Generator) -> State:
    return (FARTHEST * rng.random(),)


def move(state: Array, action: Array, context: Array, rng: Generator) -> tuple[State, float, bool]:
    distance, putter, deceleration = state[0], context[0], ROLLING * context[1]
    slip = min(max(SWING_NOISE * rng.standard_normal(), -1.0), 1.0)
    speed = min(max(action[0], SWING[0]), SWING[1]) * putter * (1 + slip)
    spare = speed * speed - 2 * deceleration * distance  # The squared speed at the hole.
    reward = -1.0 if spare < 0 else -100.0 if spare > CAPTURE else 0.0
    return (max(distance - speed * speed / (2 * deceleration), 0.0),), reward, spare >= 0


DYNAMICS = Dynamics(
    start,
    move,
    context_ranges=((0.7, 1.0), (0.065, 0.196)),
    state_ranges=((0.0, FARTHEST),),
    action_ranges=(SWING,),
)
FAMILY = DYNAMICS.family(
    name="minigolf",
    env_id="lrpilot/Minigolf-v0",
    length=20,
    batch=400,
    sigma=0.1,
    updates=20,
    largest_step={"natural": 1.0, "plain": 0.003},
    weight_ranges=((0.0, 0.5), (0.0, 2.0)),
)
