"""The figure of `lrpilot runs plot`: each run's own steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lrpilot.cli.runs.describe import advice_line, title
from lrpilot.cli.runs.drawing import (
    NAME_LENGTH,
    add_legend,
    colours,
    drawable,
    spans_a_decade,
    stacked_panels,
)
from lrpilot.cli.runs.text import assignments, printable, shorten
from lrpilot.cli.runs.traces import Floats, Trace, thin, thin_with_gaps
from lrpilot.core.signals import REPORTED
from lrpilot.v1 import service_pb2 as pb

PANELS = {
    "rate": "rate",
    "diagnostic": "diagnostic",
    **{name: kind.label for name, kind in REPORTED.items()},
}
STRETCHES = 1000  # About one for each pixel of a panel's width.
SMOOTHED_POINTS = 200
FEW_POINTS = 50
CUT: dict[str, Any] = {"marker": "v", "markersize": 5, "linestyle": "none"}
THRESHOLD: dict[str, Any] = {"linestyle": "--", "linewidth": 0.9, "drawstyle": "steps-post"}
ADVICE: dict[str, Any] = {"linestyle": "-.", "linewidth": 1.2, "drawstyle": "steps-post"}
BRANCH: dict[str, Any] = {"linestyle": ":", "linewidth": 1.2}
PIN: dict[str, Any] = {"alpha": 0.15}


def draw(traces: Sequence[Trace]) -> Figure:
    shown = [name for name in PANELS if any(np.isfinite(t.rows[name]).any() for t in traces)]
    figure, panels = stacked_panels({name: PANELS[name] for name in shown})
    keys: list[tuple[str, Artist]] = []
    marks: dict[str, Artist] = {}
    for trace, colour in zip(traces, colours(len(traces)), strict=True):
        keys.append((_key(trace.run), Line2D([], [], color=colour)))
        for name, panel in panels.items():
            _draw_series(panel, trace, name, colour)
        marks |= _draw_marks(panels, trace, colour)
    for name, panel in panels.items():
        series = [trace.rows[name] for trace in traces]
        series += [trace.rows["advice"] for trace in traces if name == "rate"]
        if name != "episode_return" and spans_a_decade(series):
            panel.set_yscale("log", nonpositive="mask")
    add_legend(figure, [*keys, *marks.items()])
    return figure


def _key(run: pb.RunInfo) -> str:
    """Seeds share a name, so their labels tell them apart."""
    labels = shorten(assignments(run.spec.labels), NAME_LENGTH)
    name, advice = f"{title(run, NAME_LENGTH)} {labels}".rstrip(" "), advice_line(run)
    return printable(f"{name}: {advice}" if advice else name)


def _draw_series(panel: Axes, trace: Trace, name: str, colour: str) -> None:
    """Long, noisy signals are drawn faintly, under their means over equal stretches."""
    steps, values = trace.rows["step"], drawable(trace.rows[name])
    known = np.isfinite(values)
    smoothed = name in REPORTED and known.sum() > 2 * SMOOTHED_POINTS
    panel.plot(
        *thin(steps, values, STRETCHES),
        color=colour,
        linewidth=0.6 if smoothed else 1.2,
        alpha=0.25 if smoothed else 1,
        drawstyle="steps-post" if name == "rate" else "default",
        marker="." if known.sum() <= FEW_POINTS else "",
    )
    if smoothed:
        panel.plot(_means(steps[known]), _means(values[known]), color=colour, linewidth=1.2)


def _draw_marks(panels: dict[str, Axes], trace: Trace, colour: str) -> dict[str, Artist]:
    """Returns a key for each kind of mark that it drew."""
    keys: dict[str, Artist] = {}
    if len(cuts := trace.cuts()):
        points = thin(cuts["step"], drawable(cuts["rate"]), STRETCHES)
        panels["rate"].plot(*points, color=colour, **CUT)
        keys["cut"] = Line2D([], [], color="grey", **CUT)
    steps, thresholds = thin(trace.rows["step"], drawable(trace.rows["threshold"]), STRETCHES)
    if len(steps) and "diagnostic" in panels:
        panels["diagnostic"].plot(steps, thresholds, color=colour, **THRESHOLD)
        keys["threshold"] = Line2D([], [], color="grey", **THRESHOLD)
    if np.isfinite(advice := drawable(trace.rows["advice"])).any():
        panels["rate"].plot(
            *thin_with_gaps(trace.rows["step"], advice, STRETCHES), color=colour, **ADVICE
        )
        keys["advice"] = Line2D([], [], color="grey", **ADVICE)
    if pins := trace.pins():
        spans = [(first, last + 1 - first) for first, last, _ in pins]
        for panel in panels.values():
            upright = panel.get_xaxis_transform()
            panel.broken_barh(spans, (0, 1), transform=upright, color=colour, **PIN)
        keys["pinned"] = Patch(color="grey", **PIN)
    if trace.run.parent_step:
        for panel in panels.values():
            panel.axvline(trace.run.parent_step, color=colour, **BRANCH)
        keys["resumed"] = Line2D([], [], color="grey", **BRANCH)
    return keys


def _means(values: Floats) -> list[float]:
    return [part.mean() for part in np.array_split(values, SMOOTHED_POINTS)]
