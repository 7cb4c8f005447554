"""A stand-in for PPO whose best rates are known, and the runs that a service would store of it."""

import math

import numpy as np

from lrpilot.core.meta import stretch_recipe
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.v1 import service_pb2 as pb

HORIZON, RIGHT = 40, 1e-3  # That rate's KL is `auto`'s target.


def learn(seed, step, rate=RIGHT, scale=1.0, horizon=HORIZON):
    """Gives the final skill. A high rate helps it in the first half, and harms it in the second.

    In both halves, it lowers the returns for as long as it lasts.
    """
    rng, skill = np.random.default_rng(seed), 0.0
    for t in range(horizon):
        height = rate / RIGHT
        skill += (height if 2 * t < horizon else 2 - 2 * height) / horizon
        rate = step(kl=0.02 * height, episode_return=scale * (skill - height + rng.normal(0, 0.05)))
    return skill


def explored(seed, task="toy", horizon=HORIZON, **settings):
    """A run's spec and steps."""
    options = {"seed": str(seed), "task": task}
    spec = pb.RunSpec(controller="explore", options=options, rate=RIGHT, horizon=horizon)
    pilot, steps = Pilot(spec, PolicyLibrary()), []

    def step(**signals):
        steps.append(pb.Step(observation=pb.Observation(step=len(steps) + 1, **signals)))
        pilot.advance(steps[-1].observation, steps[-1].decision)
        return pilot.rate

    learn(seed, step, horizon=horizon, **settings)
    return spec, steps


def blown_up(run, after):
    spec, steps = run
    steps[after].observation.kl = math.nan
    return spec, steps[: after + 1]


def posed(runs):
    infos = [pb.RunInfo(run_id=str(number), spec=spec) for number, (spec, _) in enumerate(runs)]
    history = [  # In two chunks, as a long run arrives.
        pb.ReadHistoryResponse(run_id=str(number), steps=part)
        for number, (_, steps) in enumerate(runs)
        for part in (steps[:7], steps[7:])
    ]
    return stretch_recipe.read(infos, history)
