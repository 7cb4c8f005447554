"""Drawing traces. This is the only module of `lrpilot runs` that needs Matplotlib."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lrpilot.cli.runs.describe import title
from lrpilot.cli.runs.fonts import legible
from lrpilot.cli.runs.traces import Floats, Trace, thin
from lrpilot.core.signals import REPORTED
from lrpilot.sim.plotting import COLOURS, STYLE

PANELS = {
    "rate": "rate",
    "diagnostic": "diagnostic",
    **{name: kind.label for name, kind in REPORTED.items()},
}
STRETCHES = 1000  # About one for each pixel of a panel's width.
SMOOTHED_POINTS = 200
FEW_POINTS = 50
# Matplotlib's tick arithmetic overflows near the ends of the floats, where a diverged run goes.
LARGEST = 1e100
NAME_LENGTH = 60
CUT: dict[str, Any] = {"marker": "v", "markersize": 5, "linestyle": "none"}
THRESHOLD: dict[str, Any] = {"linestyle": "--", "linewidth": 0.9, "drawstyle": "steps-post"}
BRANCH: dict[str, Any] = {"linestyle": ":", "linewidth": 1.2}
PIN: dict[str, Any] = {"alpha": 0.15}


def save_figure(traces: Sequence[Trace], stream: BinaryIO, image_format: str) -> None:
    with matplotlib.rc_context(STYLE | {"text.usetex": False}):  # TeX would run names as code.
        draw(traces).savefig(stream, format=image_format, dpi=110, bbox_inches="tight")


def draw(traces: Sequence[Trace]) -> Figure:
    shown = [name for name in PANELS if any(np.isfinite(t.rows[name]).any() for t in traces)]
    figure = Figure(figsize=(9, 0.6 + 1.9 * len(shown)), layout="constrained")
    axes = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    panels: dict[str, Axes] = dict(zip(shown, axes, strict=True))
    keys: list[tuple[str, Artist]] = []
    marks: dict[str, Artist] = {}
    for trace, colour in zip(traces, _colours(len(traces)), strict=True):
        keys.append((title(trace.run, NAME_LENGTH), Line2D([], [], color=colour)))
        for name, panel in panels.items():
            _draw_series(panel, trace, name, colour)
        marks |= _draw_marks(panels, trace, colour)
    for name, panel in panels.items():
        panel.set_ylabel(PANELS[name])
        if name != "episode_return" and _spans_a_decade([trace.rows[name] for trace in traces]):
            panel.set_yscale("log", nonpositive="mask")
    axes[-1].set_xlabel("step")
    axes[-1].xaxis.get_major_locator().set_params(integer=True)
    _add_legend(figure, [*keys, *marks.items()])
    return figure


def _colours(count: int) -> Sequence[str]:
    if count <= len(COLOURS):
        return COLOURS[:count]
    return [to_hex(c) for c in matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def _draw_series(panel: Axes, trace: Trace, name: str, colour: str) -> None:
    """Long, noisy signals are drawn faintly, under their means over equal stretches."""
    steps, values = trace.rows["step"], _drawable(trace.rows[name])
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
        points = thin(cuts["step"], _drawable(cuts["rate"]), STRETCHES)
        panels["rate"].plot(*points, color=colour, **CUT)
        keys["cut"] = Line2D([], [], color="grey", **CUT)
    steps, thresholds = thin(trace.rows["step"], _drawable(trace.rows["threshold"]), STRETCHES)
    if len(steps) and "diagnostic" in panels:
        panels["diagnostic"].plot(steps, thresholds, color=colour, **THRESHOLD)
        keys["threshold"] = Line2D([], [], color="grey", **THRESHOLD)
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


def _add_legend(figure: Figure, keys: list[tuple[str, Artist]]) -> None:
    """Labels go in afterwards: a legend drops those that start with _, and parses $."""
    legend = figure.legend(
        [artist for _, artist in keys],
        ["label"] * len(keys),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=max(1, min(len(keys), 120 // (8 + max(len(label) for label, _ in keys)))),
    )
    for text, (label, _) in zip(legend.get_texts(), keys, strict=True):
        label, families = legible(label)
        text.set(text=label, parse_math=False, fontfamily=families)


def _drawable(values: Floats) -> Floats:
    sizes = np.abs(values)
    bounded: Floats = np.sign(values) * np.clip(sizes, 1 / LARGEST, LARGEST)
    return np.where(np.isfinite(values), bounded, np.nan)


def _means(values: Floats) -> list[float]:
    return [part.mean() for part in np.array_split(values, SMOOTHED_POINTS)]


def _spans_a_decade(series: list[Floats]) -> bool:
    """Whether a log scale suits: no value is negative, and the rest lie far apart."""
    values = np.concatenate(series)
    values = values[np.isfinite(values) & (values != 0)]
    return bool(len(values) and values.max() / 10 > values.min() > 0)
