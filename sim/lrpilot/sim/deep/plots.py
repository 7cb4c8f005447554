"""Return and rate through a run, one panel for each case."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lrpilot.sim.deep.results import Results, RuleResult
from lrpilot.sim.intervals import Interval
from lrpilot.sim.plotting import COLOURS, draw_band, panels


def plot_returns(results: Results, path: Path) -> None:
    _plot(results, path, "return in training", "linear", lambda rule: rule.returns)


def plot_rates(results: Results, path: Path) -> None:
    _plot(results, path, "learning rate", "log", lambda rule: rule.rates)


def _plot(
    results: Results,
    path: Path,
    label: str,
    scale: str,
    curve_of: Callable[[RuleResult], Sequence[Interval | None]],
) -> None:
    cases = [result.case for result in results.cases]
    titles = [f"{c.algorithm.upper()} on {c.task}, {c.length:,} × {c.batch:,}" for c in cases]
    with panels(path, titles, "share of the run", label) as axes:
        for panel, result in zip(axes, results.cases, strict=True):
            panel.set_yscale(scale)
            for index, rule in enumerate(result.rules):
                curve = curve_of(rule)
                known = [k for k, point in enumerate(curve) if point]  # Long episodes leave gaps.
                if known:
                    draw_band(
                        panel,
                        [result.progress[k] for k in known],
                        [curve[k] for k in known],
                        label=rule.rule.replace("$", r"\$"),
                        color=COLOURS[index % len(COLOURS)],
                    )
