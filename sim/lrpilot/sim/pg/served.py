"""Learners whose step sizes come from lrpilot, asked for as any trainer would."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

import lrpilot
from lrpilot.admin import Admin
from lrpilot.sim.pg.estimates import Estimates
from lrpilot.sim.pg.tasks.family import Array
from lrpilot.sim.pg.trainer import UPDATE_RULES, Cohort, Curves, ascend

START_RATE = 0.1  # As a share of the largest step. It caps the fqi controller's cautious step.
TIMEOUT = 60.0
LEARNERS_PER_SEED = 2**32


@dataclass(frozen=True)
class MetaPolicy:
    """The fqi controller. Without an address it runs in this process, and takes a path."""

    name: str
    policy: str
    address: str | None

    def train(self, cohort: Cohort) -> Curves:
        options = {"policy": self.policy, "update_rule": UPDATE_RULES[cohort.update_rule]}
        run_name = f"{cohort.task}/{self.name}"
        return _train(cohort, run_name, "fqi", [options] * len(cohort.learners), self.address)


@dataclass(frozen=True)
class Explorer:
    """The explore controller, drawing uniformly up to the family's largest step."""

    run_name: str
    address: str
    name: str = "explore"

    def new_learners(self, seed: int, count: int) -> range:
        """Numbers after those already stored, so that collecting again adds data, not copies."""
        with Admin(self.address) as admin:
            stored = admin.runs(name=self.run_name, controller="explore")
            used = [divmod(int(run.spec.options["seed"]), LEARNERS_PER_SEED) for run in stored]
        first = max((learner + 1 for its_seed, learner in used if its_seed == seed), default=0)
        return range(first, first + count)

    def train(self, cohort: Cohort) -> Curves:
        shared = {
            "low": 0,
            "high": cohort.largest_step,
            "power": 1,
            "update_rule": UPDATE_RULES[cohort.update_rule],
            "task": cohort.family.env_id,
        }
        options = (
            {**shared, "seed": cohort.seed * LEARNERS_PER_SEED + learner}
            for learner in cohort.learners
        )
        return _train(cohort, self.run_name, "explore", options, self.address)


def _train(
    cohort: Cohort,
    name: str,
    controller: str,
    options: Iterable[dict[str, Any]],
    address: str | None,
) -> Curves:
    with ExitStack() as stack:
        runs = [
            stack.enter_context(
                lrpilot.start(
                    name,
                    rate=START_RATE * cohort.largest_step,
                    controller=controller,
                    options=its_options,
                    horizon=cohort.family.updates + 1,
                    address=address,
                    on_outage="raise",
                    timeout=TIMEOUT,
                )
            )
            for its_options in options
        ]

        def rule(t: int, seen: Estimates) -> Array:
            rates = lrpilot.step_many(
                runs,
                params=seen.params,
                gradient=cohort.gradient(seen),
                episode_return=seen.episode_return,
                context=seen.context,
            )
            return np.asarray(np.array(rates)[:, None] * cohort.direction(seen))

        return ascend(cohort, rule)
