"""The figure of `lrpilot runs compare`: each experiment's mean over its seeds, in its 95% band."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lrpilot.cli.runs.describe import OUTCOMES
from lrpilot.cli.runs.drawing import (
    NAME_LENGTH,
    add_legend,
    colours,
    drawable,
    spans_a_decade,
    stacked_panels,
)
from lrpilot.cli.runs.experiments import Experiment
from lrpilot.cli.runs.traces import Floats
from lrpilot.sim.intervals import geometric_interval, mean_interval

PANELS = {**OUTCOMES, "rate": "rate"}
BINS = 50


def draw(experiments: Sequence[Experiment]) -> Figure:
    bands = {name: [_band(each, name) for each in experiments] for name in PANELS}
    shown = [name for name in PANELS if name == "rate" or any(map(np.size, bands[name]))]
    figure, panels = stacked_panels({name: PANELS[name] for name in shown})
    palette = colours(len(experiments))
    for name, panel in panels.items():
        if name != "episode_return" and spans_a_decade([band[1] for band in bands[name]]):
            panel.set_yscale("log")
        for (steps, mean, _, _), colour in zip(bands[name], palette, strict=True):
            panel.plot(steps, mean, color=colour, marker="." if len(steps) == 1 else "")
        for (steps, _, low, high), colour in zip(bands[name], palette, strict=True):
            panel.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    titles = (experiment.title(NAME_LENGTH) for experiment in experiments)
    lines = (Line2D([], [], color=colour) for colour in palette)
    add_legend(figure, list(zip(titles, lines, strict=True)))
    return figure


def _band(experiment: Experiment, name: str) -> Floats:
    """Rows of steps, means, lows and highs. Each seed gives one value in each bin of steps."""
    last = max(run.latest.decision.step for run in experiment.runs)
    width = -(-last // BINS)
    by_bin: dict[int, list[float]] = {}
    for summary in experiment.summaries:
        curve = summary.curves[name]
        values = drawable(np.array(curve.values))
        known = np.isfinite(values)
        bins = (np.array(curve.steps, int)[known] - 1) // width
        totals, counts = np.bincount(bins, values[known]), np.bincount(bins)
        for index in np.flatnonzero(counts).tolist():
            by_bin.setdefault(index, []).append(totals[index] / counts[index])
    points = []
    for index, means in sorted(by_bin.items()):
        with np.errstate(over="ignore"):
            interval = geometric_interval(means) if name == "rate" else mean_interval(means)
        middle = (index * width + 1 + min((index + 1) * width, last)) / 2
        points.append((middle, interval.mean, interval.low, interval.high))
    return drawable(np.array(points, float).reshape(-1, 4).T)
