"""Tunes the baselines on some contexts, then trains every rule on the same fresh ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from lrpilot.core.errors import InvalidInputError
from lrpilot.sim.parallel import Report, Workers
from lrpilot.sim.pg.baselines import BASELINES, FIXED, Baseline, grid
from lrpilot.sim.pg.served import MetaPolicy
from lrpilot.sim.pg.tasks.family import Family
from lrpilot.sim.pg.trainer import Cohort, Curves, Split

# Tuning has two rounds: a whole grid on this share of the contexts, then its best on all of them.
SCREENING_SHARE = 1 / 8
FINALISTS = 4


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def train(self, cohort: Cohort) -> Curves: ...


class News(NamedTuple):
    """Some learners have finished."""

    cohort: Cohort
    rule: str
    final_return: float
    step_size: float


class Tested(NamedTuple):
    contender: Contender
    curves: Curves


class Outcome(NamedTuple):
    """A rule on the test contexts. A baseline is tuned once for each of the two measures."""

    for_mean: Tested
    for_final: Tested


@dataclass(frozen=True)
class Contest:
    task: str
    update_rule: str
    seed: int
    policies: tuple[MetaPolicy, ...]
    baselines: tuple[str, ...]
    tuning_contexts: int
    test_contexts: int

    @staticmethod
    def of(
        family: Family,
        address: str,
        policies: Sequence[str] = (),
        baselines: Sequence[str] = (),
        update_rule: str = "natural",
        seed: int = 0,
        tuning_contexts: int | None = None,
        test_contexts: int | None = None,
    ) -> "Contest":
        """By default: the policy named after the family, every baseline, the family's budget."""
        if unknown := set(baselines) - set(BASELINES):
            raise InvalidInputError(
                f"unknown baseline {min(unknown)!r}; choose from {', '.join(BASELINES)}"
            )
        labels = {f"fqi:{policy}": policy for policy in policies} or {"fqi": family.name}
        return Contest(
            family.name,
            update_rule,
            seed,
            tuple(MetaPolicy(label, policy, address) for label, policy in labels.items()),
            tuple(name for name in BASELINES if not baselines or name in (FIXED, *baselines)),
            tuning_contexts or family.tuning_contexts,
            test_contexts or family.test_contexts,
        )

    def cohort(self, split: Split, count: int) -> Cohort:
        return Cohort(self.task, self.update_rule, self.seed, split, range(count))

    @property
    def screening(self) -> Cohort:
        count = max(round(self.tuning_contexts * SCREENING_SHARE), min(self.tuning_contexts, 4))
        return self.cohort(Split.TUNING, count)

    def planned(self) -> dict[str, int]:
        """How many learners each rule trains, at most."""
        screened = len(self.screening.learners)
        later = FINALISTS * self.tuning_contexts + 2 * self.test_contexts
        return {policy.name: self.test_contexts for policy in self.policies} | {
            name: len(grid(name, self.screening)) * screened + later for name in self.baselines
        }


def compare(contest: Contest, workers: Workers, follow: Callable[[News], object]) -> list[Outcome]:
    """One outcome for each policy, then one for each baseline."""

    def train(contenders: Sequence[Contender], cohort: Cohort) -> dict[Contender, Curves]:
        return train_all(contenders, cohort, workers, follow)

    test = contest.cohort(Split.TEST, contest.test_contexts)
    curves = train(contest.policies, test)  # First, so that a missing policy shows at once.

    grids = [grid(name, contest.screening) for name in contest.baselines]
    screened = train([entry for entries in grids for entry in entries], contest.screening)
    finalists = [_ranked(entries, screened)[:FINALISTS] for entries in grids]
    tuning = contest.cohort(Split.TUNING, contest.tuning_contexts)
    tuned = train([entry for entries in finalists for entry in entries], tuning)
    winners: list[tuple[Contender, Contender]] = [
        (
            max(entries, key=lambda entry: tuned[entry].mean.mean()),
            max(entries, key=lambda entry: tuned[entry].final.mean()),
        )
        for entries in finalists
    ]
    curves |= train([entry for pair in winners for entry in pair], test)
    pairs = [*((policy, policy) for policy in contest.policies), *winners]
    return [Outcome(Tested(a, curves[a]), Tested(b, curves[b])) for a, b in pairs]


def train_all(
    contenders: Sequence[Contender],
    cohort: Cohort,
    workers: Workers,
    follow: Callable[[News], object],
) -> dict[Contender, Curves]:
    distinct, parts = list(dict.fromkeys(contenders)), cohort.parts()
    done = iter(workers.map(_train, [(c, part) for c in distinct for part in parts], follow))
    return {contender: Curves.join([next(done) for _ in parts]) for contender in distinct}


def _train(job: tuple[Contender, Cohort], report: Report) -> Curves:
    contender, cohort = job
    curves = contender.train(cohort)
    last_step = float(np.nan_to_num(curves.steps[:, -1]).mean())
    report(News(cohort, contender.name, float(curves.final.mean()), last_step))
    return curves


def _ranked(entries: list[Baseline], curves: dict[Contender, Curves]) -> list[Baseline]:
    """Best first, taking turns between the two measures."""
    by_mean = sorted(entries, key=lambda entry: -curves[entry].mean.mean())
    by_final = sorted(entries, key=lambda entry: -curves[entry].final.mean())
    return list(dict.fromkeys(e for pair in zip(by_mean, by_final, strict=True) for e in pair))
