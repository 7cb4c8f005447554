"""Return and step size against updates, one panel for each family."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lrpilot.sim.intervals import Interval
from lrpilot.sim.pg.results import Results, RuleResult
from lrpilot.sim.plotting import COLOURS, draw_band, panels


def plot_returns(results: Results, path: Path) -> None:
    _plot(results, path, "return", "linear", lambda rule: rule.returns)


def plot_steps(results: Results, path: Path) -> None:
    _plot(results, path, "step size (of a move as long)", "log", lambda rule: rule.step_sizes)


def _plot(
    results: Results,
    path: Path,
    label: str,
    scale: str,
    curve_of: Callable[[RuleResult], Sequence[Interval | None]],
) -> None:
    with panels(path, [task.task for task in results.tasks], "updates", label) as axes:
        for panel, task in zip(axes, results.tasks, strict=True):
            panel.set_yscale(scale)
            panel.locator_params("x", integer=True)
            for index, rule in enumerate(task.rules):
                curve = curve_of(rule)
                draw_band(
                    panel,
                    range(len(curve)),
                    curve,
                    label=rule.rule.replace("$", r"\$"),
                    color=COLOURS[index % len(COLOURS)],
                    linewidth=2.2 if rule.learned else 1.1,
                    zorder=3 if rule.learned else 2,
                )
