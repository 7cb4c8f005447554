"""Plots of NEU and of the rate, against episodes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from lrpilot.sim.intervals import Interval
from lrpilot.sim.plotting import COLOURS, draw_band, panels
from lrpilot.sim.td.results import Results, TaskResult

MAX_NEU_SPAN = 1e3  # A curve that starts out exploding must not flatten the rest of its panel.
MARGIN = 1.5


def plot_neu(results: Results, path: Path) -> None:
    x, styles = results.checkpoints, _styles(results)
    with panels(path, [task.task for task in results.tasks], "Episode", "NEU") as axes:
        for panel, task in zip(axes, results.tasks, strict=True):
            for rule in task.rules:
                _draw(panel, x, rule.neu.curve, rule.rule, *styles[rule.rule])
            _draw(panel, x, task.lstd.curve, "LSTD (the limit)", "black", ":")
            _finish(panel, task, results.runs, MAX_NEU_SPAN)


def plot_rates(results: Results, path: Path) -> None:
    styles = _styles(results)
    with panels(path, [task.task for task in results.tasks], "Episode", "Step size") as axes:
        for panel, task in zip(axes, results.tasks, strict=True):
            for rule in task.rules:
                _draw(panel, results.rate_marks, rule.rate, rule.rule, *styles[rule.rule])
            _finish(panel, task, results.runs)


def _styles(results: Results) -> dict[str, tuple[str, str]]:
    """Each rule's colour and dashes: a colour for each family, dashed for the paper's constants."""
    names = [rule.rule for task in results.tasks for rule in task.rules]
    family = {name: name.partition(" (")[0] for name in names}
    families = list(dict.fromkeys(family.values()))
    return {
        name: (
            COLOURS[families.index(family[name]) % len(COLOURS)],
            "--" if name.endswith("(paper)") else "-",
        )
        for name in names
    }


def _draw(
    panel: Axes, x: list[int], curve: Sequence[Interval], label: str, colour: str, dashes: str
) -> None:
    points: Sequence[Interval | None] = curve or [None] * len(x)
    marker = "o" if len(x) == 1 else ""
    draw_band(panel, x, points, label=label, color=colour, linestyle=dashes, marker=marker)


def _finish(panel: Axes, task: TaskResult, runs: int, max_span: float = np.inf) -> None:
    means = [y for line in panel.lines for y in np.ravel(line.get_ydata()) if y > 0]
    if means:  # Without rewards, every error is zero.
        panel.set_yscale("log")
        panel.set_ylim(min(means) / MARGIN, min(max(means), min(means) * max_span) * MARGIN)
    notes = "\n".join(
        f"{rule.rule}: {rule.neu.diverged} of {runs} diverged"
        for rule in task.rules
        if rule.neu.diverged
    )
    panel.text(0.02, 0.02, notes, transform=panel.transAxes, fontsize=8, parse_math=False)
