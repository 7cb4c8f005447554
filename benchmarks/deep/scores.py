"""Sweeps on some seeds, then scores every contender against the sweep's winner on others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmarks.auto.jobs import Jobs, auto_version
from benchmarks.deep.studies import Study
from lrpilot.sim.deep.training import Curves, random_return, train
from lrpilot.sim.deep.trials import Case, Rule, Trial

FIRST_SWEEP_SEED, FIRST_TEST_SEED = 100, 200  # `auto` was tuned on lower ones.


@dataclass(frozen=True)
class Scored:
    """One case, on the test seeds."""

    case: Case
    best: Rule
    runs: dict[Rule, list[Curves]]

    def returns(self, rule: Rule) -> list[float]:
        return [run.final_return for run in self.runs[rule]]

    def scores(self, rule: Rule) -> list[float]:
        """Each run's gain over random actions, as a share of the best rule's mean gain."""
        chance = random_return(self.case.task)
        best = fmean(self.returns(self.best))
        return [(value - chance) / (best - chance) for value in self.returns(rule)]


def score(study: Study, jobs: Jobs) -> list[Scored]:
    best = _sweep(study, jobs)
    pairs = [(case, rule) for case in study.cases for rule in (best[case], *study.contenders)]
    runs = _train_all(pairs, range(FIRST_TEST_SEED, FIRST_TEST_SEED + study.seeds), jobs)
    return [
        Scored(case, best[case], {rule: runs[c, rule] for c, rule in pairs if c == case})
        for case in study.cases
    ]


def _sweep(study: Study, jobs: Jobs) -> dict[Case, Rule]:
    pairs = [(case, rule) for case in study.cases for rule in study.sweep]
    runs = _train_all(pairs, range(FIRST_SWEEP_SEED, FIRST_SWEEP_SEED + study.sweep_seeds), jobs)
    totals = {pair: sum(run.final_return for run in runs[pair]) for pair in pairs}
    return {case: max(study.sweep, key=lambda rule: totals[case, rule]) for case in study.cases}


def _train_all(
    pairs: Iterable[tuple[Case, Rule]], seeds: Sequence[int], jobs: Jobs
) -> dict[tuple[Case, Rule], list[Curves]]:
    distinct = list(dict.fromkeys(pairs))
    versioned = [
        (Trial(case, rule, seed), version_of(rule)) for case, rule in distinct for seed in seeds
    ]
    done = iter(jobs.map(deep_rl, versioned))
    return {pair: [next(done) for _ in seeds] for pair in distinct}


def version_of(rule: Rule) -> str:
    """Kept results of `auto` go stale when it changes."""
    return auto_version("on_policy", "off_policy") if rule.controller == "auto" else ""


def deep_rl(trial: Trial, version: str) -> Curves:
    return train(trial)
