"""What an experiment found, as it is printed, plotted and written to JSON."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lrpilot.sim.intervals import Interval, mean_interval
from lrpilot.sim.pg.baselines import FIXED, Baseline
from lrpilot.sim.pg.experiment import Contest, Outcome, Tested
from lrpilot.sim.pg.tasks.family import Array

VERSION = 1


@dataclass(frozen=True)
class Score:
    value: Interval
    over_fixed: Interval  # Paired by context.
    # The gain from the start, over the best baseline's. None if no baseline gained.
    share_of_best_gain: float | None
    constants: dict[str, float]  # Those that a baseline was tuned to for this measure.


@dataclass(frozen=True)
class RuleResult:
    rule: str
    learned: bool
    mean_return: Score  # Over the curve, after the start.
    final_return: Score
    updates_to_match_fixed: int | None  # Until the return reaches the best fixed step's final one.
    returns: list[Interval]  # These curves are of the constants tuned for the mean.
    step_sizes: list[Interval | None]


@dataclass(frozen=True)
class TaskResult:
    task: str
    update_rule: str
    seed: int
    tuning_contexts: int
    test_contexts: int
    start_return: Interval
    rules: list[RuleResult]


@dataclass(frozen=True)
class Results:
    tasks: list[TaskResult]
    version: int = VERSION


def summarise(contest: Contest, outcomes: Sequence[Outcome]) -> TaskResult:
    names = [outcome.for_mean.contender.name for outcome in outcomes]
    fixed = outcomes[names.index(FIXED)]
    start = fixed.for_mean.curves.returns[:, 0]
    means = _scores([outcome.for_mean for outcome in outcomes], "mean", start)
    finals = _scores([outcome.for_final for outcome in outcomes], "final", start)
    to_match = max(tested.curves.returns.mean(axis=0)[-1] for tested in fixed)
    rules = []
    for name, ((contender, curves), _), mean, final in zip(
        names, outcomes, means, finals, strict=True
    ):
        matched = np.flatnonzero(curves.returns.mean(axis=0) >= to_match)
        moved = [steps[~np.isnan(steps)] for steps in curves.steps.T]
        rules.append(
            RuleResult(
                rule=name,
                learned=not isinstance(contender, Baseline),
                mean_return=mean,
                final_return=final,
                updates_to_match_fixed=int(matched[0]) if matched.size else None,
                returns=[mean_interval(returns) for returns in curves.returns.T],
                step_sizes=[mean_interval(steps) if steps.size else None for steps in moved],
            )
        )
    return TaskResult(
        contest.task,
        contest.update_rule,
        contest.seed,
        contest.tuning_contexts,
        contest.test_contexts,
        mean_interval(start),
        rules,
    )


def _scores(tested: Sequence[Tested], measure: str, start: Array) -> list[Score]:
    values = {contender: getattr(curves, measure) for contender, curves in tested}
    fixed = next(value for contender, value in values.items() if contender.name == FIXED)
    best_gain = max((v - start).mean() for c, v in values.items() if isinstance(c, Baseline))
    return [
        Score(
            mean_interval(value),
            mean_interval(value - fixed),
            float((value - start).mean() / best_gain) if best_gain > 0 else None,
            dict(contender.constants) if isinstance(contender, Baseline) else {},
        )
        for contender, value in values.items()
    ]
