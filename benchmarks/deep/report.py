"""A study's table, and the plot of one."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.auto.jobs import markdown
from benchmarks.deep.scores import FIRST_TEST_SEED, Scored
from benchmarks.deep.studies import Study
from lrpilot.sim.deep.plots import plot_returns
from lrpilot.sim.deep.results import summarise
from lrpilot.sim.deep.training import random_return
from lrpilot.sim.deep.trials import Rule, Trial


def table(study: Study, cases: Sequence[Scored]) -> str:
    """Markdown. A cell is the mean over seeds, with the lowest and the highest."""
    rows = [
        ["Random actions' return", *(f"{random_return(c.case.task):.1f}" for c in cases), ""],
        ["Reference", *(_name(c.best) for c in cases), ""],
        ["Its return", *(_spread(c.returns(c.best), 1) for c in cases), ""],
    ]
    for rule in study.contenders:
        scores = [case.scores(rule) for case in cases]
        mean = fmean(map(fmean, scores))
        rows.append([_name(rule), *(_spread(values, 2) for values in scores), f"{mean:.2f}"])
    return markdown(["", *(c.case.task for c in cases), "Mean score"], rows)


def plot(cases: Sequence[Scored], path: Path) -> None:
    curves = {
        Trial(scored.case, rule, seed): run
        for scored in cases
        for rule, runs in scored.runs.items()
        for seed, run in enumerate(runs, FIRST_TEST_SEED)
    }
    plot_returns(summarise(curves), path)


def _name(rule: Rule) -> str:
    return f"`{rule.controller}` {rule.rate:.0e}".replace("e-0", "e-")


def _spread(values: Sequence[float], digits: int) -> str:
    return f"{fmean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"
