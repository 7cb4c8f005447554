"""Gradient ascent for a cohort of learners, each in a context of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from lrpilot.sim.pg.estimates import Estimates, estimate
from lrpilot.sim.pg.tasks import FAMILIES
from lrpilot.sim.pg.tasks.family import Array, Family

# What a policy file records as its update rule.
UPDATE_RULES = {"natural": "normalised natural gradient", "plain": "plain gradient"}
TINY = 1e-12  # A gradient below this is rounding error: every episode returned the same.

# Given the number of updates so far, returns each learner's change of parameters. It is also
# shown the estimates after the last update, and that answer is not used.
Rule = Callable[[int, Estimates], Array]


class Split(IntEnum):
    """Separate random streams, so that no context serves two purposes whatever the seeds."""

    EXPLORATION = 0
    VALIDATION = 1
    TUNING = 2
    TEST = 3


@dataclass(frozen=True)
class Cohort:
    """Learners by number. A number fixes the context, the start and the noise for every rule."""

    task: str
    update_rule: str
    seed: int
    split: Split
    learners: range

    @property
    def family(self) -> Family:
        return FAMILIES[self.task]

    @property
    def largest_step(self) -> float:
        return self.family.largest_step[self.update_rule]

    def gradient(self, estimates: Estimates) -> Array:
        """The gradient that the update rule follows."""
        return estimates.natural_gradient if self.update_rule == "natural" else estimates.gradient

    def direction(self, estimates: Estimates) -> Array:
        """What the step size multiplies."""
        gradient = self.gradient(estimates)
        if self.update_rule == "plain":
            return gradient
        norm = np.linalg.norm(gradient, axis=1, keepdims=True)
        return np.asarray(gradient / np.where(norm > TINY, norm, np.inf))

    def parts(self) -> list["Cohort"]:
        """The same learners in groups that make one job each."""
        size = self.family.test_contexts // 4
        starts = range(0, len(self.learners), size)
        return [replace(self, learners=self.learners[i : i + size]) for i in starts]


class Curves(NamedTuple):
    returns: Array  # [learner, update], from the start to after the last update.
    steps: Array  # The step size that gives a move of the same length; NaN without a gradient.

    @property
    def final(self) -> Array:
        return self.returns[:, -1]

    @property
    def mean(self) -> Array:
        """Each learner's mean return over the curve, after the start that all rules share."""
        return np.asarray(self.returns[:, 1:].mean(axis=1))

    @staticmethod
    def join(parts: Sequence["Curves"]) -> "Curves":
        return Curves(*map(np.concatenate, zip(*parts, strict=True)))


def ascend(cohort: Cohort, rule: Rule) -> Curves:
    family = cohort.family
    generators = [np.random.default_rng([cohort.split, i, cohort.seed]) for i in cohort.learners]
    contexts = np.array([family.draw_context(rng) for rng in generators])
    weights = np.array([family.draw_weights(rng) for rng in generators])
    returns, steps = [], []
    for update in range(family.updates + 1):
        estimates = estimate(family, contexts, weights, generators)
        change = rule(update, estimates)
        weights = weights + change.reshape(weights.shape)
        unit = np.linalg.norm(cohort.direction(estimates), axis=1)
        returns.append(estimates.episode_return)
        steps.append(np.linalg.norm(change, axis=1) / np.where(unit > TINY, unit, np.nan))
    return Curves(np.transpose(returns), np.transpose(steps[:-1]))
