"""Learners whose step sizes come from lrpilot, asked for as any trainer would."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

import lrpilot
from lrpilot.sim.pg.estimates import Estimates
from lrpilot.sim.pg.tasks.family import Array
from lrpilot.sim.pg.trainer import UPDATE_RULES, Cohort, Curves, ascend

START_RATE = 0.1  # As a share of the largest step. It caps the fqi controller's cautious step.
TIMEOUT = 60.0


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

    def train(self, cohort: Cohort) -> Curves:
        shared = {
            "low": 0,
            "high": cohort.largest_step,
            "power": 1,
            "update_rule": UPDATE_RULES[cohort.update_rule],
            "task": cohort.family.env_id,
        }
        options = ({**shared, "seed": cohort.seed << 32 | learner} for learner in cohort.learners)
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
