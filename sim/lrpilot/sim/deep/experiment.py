"""Trains every rule on every task, from the same seeds."""

from collections.abc import Callable, Sequence

from lrpilot.sim.deep.learners import LEARNERS
from lrpilot.sim.deep.results import Results, summarise
from lrpilot.sim.deep.training import Curves, News, train
from lrpilot.sim.deep.trials import Case, Rule, Trial, tasks_for
from lrpilot.sim.parallel import Report, Workers


def plan(
    algorithm: str,
    tasks: Sequence[str],
    rules: Sequence[str],
    seeds: range,
    length: int | None,
    batch: int | None,
    width: int,
) -> list[Trial]:
    """By default: every task that suits the algorithm, and its usual rate, length and batch."""
    usual = LEARNERS[algorithm].usual
    cases = [
        Case(algorithm, task, length or usual.length, batch or usual.batch, width)
        for task in tasks or tasks_for(algorithm)
    ]
    parsed = [Rule.parse(rule, usual.rate) for rule in rules]
    return list(dict.fromkeys(Trial(c, r, seed) for c in cases for seed in seeds for r in parsed))


def compare(
    trials: Sequence[Trial], address: str, workers: Workers, follow: Callable[[News], object]
) -> Results:
    curves = workers.map(_train, [(trial, address) for trial in trials], follow)
    return summarise(dict(zip(trials, curves, strict=True)))


def _train(job: tuple[Trial, str], report: Report) -> Curves:
    return train(*job, report)
