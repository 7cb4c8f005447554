"""A tiny trainer, its stored runs, and a policy small enough to write out by hand."""

import dataclasses

import msgspec
import numpy as np

from lrpilot.core.meta import dataset
from lrpilot.core.meta.features import Layout
from lrpilot.core.meta.forest import Forests
from lrpilot.core.meta.policy import Metadata, Policy
from lrpilot.v1 import service_pb2 as pb

UPDATES = 8


def stump(poor=0.4, good=0.2, **changes):
    """Takes the step `poor` while the return is at most −1, and `good` above that."""
    steps = sorted([poor, good])
    prefer = {steps[0]: [1.0, 0.0], steps[1]: [0.0, 1.0]}
    forests = Forests(
        feature=np.array([0, -2, -1, -1, -2, -1, -1] * 2, np.int16),
        right=np.array([4, 3, 0, 0, 6, 0, 0, 11, 10, 0, 0, 13, 0, 0], np.uint32),
        value=np.array([-1.0, 0, *prefer[poor], 0, *prefer[good]] * 2),
        roots=np.array([0, 7], np.uint32),
    )
    metadata = Metadata(
        update_rule="plain gradient",
        observation=Layout("rich", params=0, gradient=2, context=0, horizon=10),
        steps=steps,
        cautious_step=0.01,
        pessimism=0.75,
        fence=[(-10.0, 2.0), (-5.0, 5.0), (-1.0, 2.0), (-2.0, 2.0), (-2.0, 2.0)],
        provenance={},
    )
    arrays = {key: changes.pop(key) for key in list(changes) if hasattr(forests, key)}
    policy = Policy(metadata, forests)  # Changes come after, since they may make it invalid.
    policy.forests = dataclasses.replace(forests, **arrays)
    policy.metadata = msgspec.structs.replace(metadata, **changes)
    return policy


def climb(seed, choose_rate, size=2, scale=1.0):
    """Plain ascent on −k·‖θ‖²/2, where the best step is 1/k and any above 2/k diverges."""
    rng = np.random.default_rng(seed)
    curvature, theta, returns = rng.uniform(1, 4), rng.normal(size=size), []
    for _ in range(UPDATES + 1):
        returns.append(-scale * curvature * theta @ theta / 2)
        gradient = -curvature * theta
        rate = choose_rate(
            params=theta, gradient=gradient, episode_return=returns[-1], context=[curvature]
        )
        theta = theta + rate * gradient
    return returns


def explored(seed, high=1.0, **task):
    """The observations of one run at uniformly random rates."""
    rng, observations, rates = np.random.default_rng([seed, 1]), [], [0.1]

    def choose_rate(**signals):
        step = len(observations) + 1
        observations.append(pb.Observation(step=step, applied_rate=rates[-1], **signals))
        rates.append(rng.uniform(0, high))
        return rates[-1]

    climb(seed, choose_rate, **task)
    return observations


def read(runs, kind="rich"):
    """The data set of these runs, each a list of observations."""
    infos, history = [], []
    for number, observations in enumerate(runs):
        steps = [pb.Step(observation=o, decision=pb.Decision(step=o.step)) for o in observations]
        infos.append(pb.RunInfo(run_id=f"run{number}", latest=steps[-1]))
        history += [  # In two chunks, as a long run arrives.
            pb.ReadHistoryResponse(run_id=f"run{number}", steps=part)
            for part in (steps[:3], steps[3:])
        ]
    return dataset.read(infos, history, kind)
