"""Small networks: `auto` against the best swept warm-up and linear decay, and against Prodigy."""

from itertools import product

import numpy as np

from benchmarks.auto.jobs import Jobs, markdown, ratios, typical
from benchmarks.auto.networks import (
    AUTO,
    SCHEDULE,
    STARTS,
    SWEPT,
    Arm,
    Case,
    best_schedules,
    errors,
    numbered,
)
from benchmarks.auto.problems import PROBLEMS
from lrpilot.sim.td.task import Floats

NAMED = [Case(*pair) for pair in product(PROBLEMS, SWEPT)]
RANDOM = numbered(range(32))
TUNED_ON = list(PROBLEMS)[:5]
ARMS = {"With the same warm-up": AUTO, "With no warm-up": Arm(True)}
FAR_BEHIND, DIVERGED = 2.0, 1000.0


def prodigy_errors(jobs: Jobs, cases: list[Case]) -> Floats:
    """With its bias correction and a linear decay, and the better of a warm-up and none."""
    rivals, ones = [c._replace(optimizer="Prodigy") for c in cases], np.ones((len(cases), 1))
    return np.minimum(*(typical(errors(jobs, rivals, a, ones)) for a in (SCHEDULE, Arm(False))))


def report(jobs: Jobs) -> str:
    cases = NAMED + RANDOM
    rates, lowest = best_schedules(jobs, cases)
    scores = {
        name: typical(errors(jobs, cases, arm, rates * STARTS)) / lowest
        for name, arm in ARMS.items()
    }
    tuned = np.array([case.name in TUNED_ON for case in cases])
    groups = {"Held out": ~tuned, "Tuned on": tuned} | {
        f"Held out, {name}": ~tuned & [case.optimizer == name for case in cases] for name in SWEPT
    }
    summary = [
        [group, name, *_summary(score[chosen])]
        for (name, score), (group, chosen) in product(scores.items(), groups.items())
    ]
    warmed, adam = scores[next(iter(ARMS))], np.array([c.optimizer == "Adam" for c in cases])
    prodigy = prodigy_errors(jobs, [c for c in cases if c.optimizer == "Adam"]) / lowest[adam]
    named = zip(PROBLEMS, warmed[: len(NAMED)].reshape(len(PROBLEMS), len(SWEPT), -1), strict=True)
    header = ["Problems", "`auto`", "Cases", "Mean", "By start", f"Over {FAR_BEHIND:g}", "Diverged"]
    return "\n".join(
        [
            f"Test loss over the best's, from {' / '.join(map(str, STARTS))} of its rate:\n",
            markdown(header, summary),
            markdown(["Problem", *SWEPT], ([name, *map(ratios, row)] for name, row in named)),
            f"On {adam.sum()} Adam problems, `auto` has {typical(warmed[adam].ravel()):.2f}"
            f" and tuned Prodigy {typical(prodigy).item():.2f}.",
        ]
    )


def _summary(scores: Floats) -> list[str]:
    """The means leave out cases in which a seed diverged."""
    logs = np.ma.masked_array(np.log(scores), scores > DIVERGED)
    means = ratios([np.exp(logs.mean())]), ratios(np.exp(logs.mean(axis=0)))
    return [str(scores.size), *means, *(str((scores > x).sum()) for x in (FAR_BEHIND, DIVERGED))]
