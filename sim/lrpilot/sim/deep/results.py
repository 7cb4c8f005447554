"""What an experiment found, as it is printed, plotted and written to JSON."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from lrpilot.sim.deep.training import Curves, random_return, stretches
from lrpilot.sim.deep.trials import Case, Rule, Trial
from lrpilot.sim.intervals import Interval, geometric_interval, mean_interval

VERSION = 1


@dataclass(frozen=True)
class RuleResult:
    rule: str
    final_return: Interval
    final_returns: list[float]  # One for each seed.
    returns: list[Interval | None]
    rates: list[Interval]


@dataclass(frozen=True)
class CaseResult:
    case: Case
    random_return: float
    progress: list[float]  # The share of the run that is done at each point of a curve.
    rules: list[RuleResult]


@dataclass(frozen=True)
class Results:
    cases: list[CaseResult]
    version: int = VERSION


def summarise(curves: Mapping[Trial, Curves]) -> Results:
    grouped: dict[Case, dict[Rule, list[Curves]]] = {}
    for trial, run in curves.items():
        grouped.setdefault(trial.case, {}).setdefault(trial.rule, []).append(run)
    return Results(
        [
            CaseResult(
                case,
                random_return(case.task),
                [stretch.stop / case.decisions for stretch in stretches(case)],
                [_over_seeds(rule, runs) for rule, runs in rules.items()],
            )
            for case, rules in grouped.items()
        ]
    )


def _over_seeds(rule: Rule, runs: Sequence[Curves]) -> RuleResult:
    finals = [run.final_return for run in runs]
    return RuleResult(
        str(rule),
        mean_interval(finals),
        finals,
        [_where_known(point) for point in zip(*(run.returns for run in runs), strict=True)],
        [geometric_interval(point) for point in zip(*(run.rates for run in runs), strict=True)],
    )


def _where_known(values: Iterable[float | None]) -> Interval | None:
    known = [value for value in values if value is not None]
    return mean_interval(known) if known else None
