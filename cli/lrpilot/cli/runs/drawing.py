"""What the figures share. Only they need Matplotlib."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from lrpilot.cli.runs.files import image_format, replacing
from lrpilot.cli.runs.fonts import legible
from lrpilot.cli.runs.traces import Floats
from lrpilot.sim.plotting import COLOURS, STYLE

# Matplotlib's tick arithmetic overflows near the ends of the floats, where a diverged run goes.
LARGEST = 1e100
NAME_LENGTH = 60


def save(draw: Callable[[], Figure], path: Path) -> None:
    style: dict[Any, Any] = STYLE | {"text.usetex": False}  # TeX would run names as code.
    with matplotlib.rc_context(style), replacing(path) as stream:
        draw().savefig(stream, format=image_format(path), dpi=110, bbox_inches="tight")


def stacked_panels(labels: dict[str, str]) -> tuple[Figure, dict[str, Axes]]:
    """A panel for each key, above one axis of steps."""
    figure = Figure(figsize=(9, 0.6 + 1.9 * len(labels)), layout="constrained")
    axes = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
    for panel, label in zip(axes, labels.values(), strict=True):
        panel.set_ylabel(label)
    axes[-1].set_xlabel("step")
    axes[-1].xaxis.get_major_locator().set_params(integer=True)
    return figure, dict(zip(labels, axes, strict=True))


def colours(count: int) -> Sequence[str]:
    if count <= len(COLOURS):
        return COLOURS[:count]
    return [to_hex(c) for c in matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def add_legend(figure: Figure, keys: list[tuple[str, Artist]]) -> None:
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


def drawable(values: Floats) -> Floats:
    sizes = np.abs(values)
    bounded: Floats = np.sign(values) * np.clip(sizes, 1 / LARGEST, LARGEST)
    return np.where(np.isfinite(values), bounded, np.nan)


def spans_a_decade(series: list[Floats]) -> bool:
    """Whether a log scale suits: no value is negative, and the rest lie far apart."""
    values = np.concatenate(series)
    values = values[np.isfinite(values) & (values != 0)]
    return bool(len(values) and values.max() / 10 > values.min() > 0)
