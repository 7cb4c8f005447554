"""A small seeded trainer whose parameters depend on every rate that it was given."""

import numpy as np

import lrpilot
from lrpilot.core.controllers import CONTROLLERS

OPTIONS = {
    "slope": {"sigma": 0.5, "window": 12},
    "fqi": {"policy": "minigolf"},
    "explore": {"low": 0.01, "high": 0.5, "seed": 7},
}
EVERY_CONTROLLER = list(CONTROLLERS)


def settings(controller, **overrides):
    """Arguments for `lrpilot.start` that suit the controller and `Trainer`."""
    options = OPTIONS.get(controller)
    return {"rate": 0.1, "controller": controller, "options": options, "horizon": 600, **overrides}


class Trainer:
    """Noisy descent on a bowl. Its shapes are those of the shipped minigolf policy."""

    def __init__(self, seed=0, kl=True):
        self.random = np.random.default_rng(seed)
        self.theta = np.array([0.3, 1.0])
        self.sends_kl = kl

    def train(self, rate):
        """One update, and the keywords for `Run.step`."""
        error = np.array([0.2, 1.5]) - self.theta
        gradient = error + 0.3 * self.random.normal(size=2)
        move = min(rate, 1.0) * gradient
        self.theta = self.theta + move
        return {
            "params": self.theta,
            "gradient": gradient,
            "context": [0.85, 0.13],
            "episode_return": -10 - float(error @ error),
            "loss": float(error @ error),
            "kl": float(move @ move) * 500 if self.sends_kl else None,
        }

    def rates(self, run, steps):
        return [run.step(**self.train(run.rate)) for _ in range(steps)]


def trainer_for(controller, seed=0):
    return Trainer(seed, kl=controller == "kl" or seed % 2 == 1)


def undisturbed(controller, steps, seed=0, **overrides):
    with lrpilot.start(**settings(controller, **overrides)) as run:
        return trainer_for(controller, seed).rates(run, steps)
