"""The look that all of the simulator's plots share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lrpilot.sim.intervals import Interval

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#999999", "#000000")
PANELS_PER_ROW = 3
STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@contextmanager
def panels(path: Path, titles: Sequence[str], x_label: str, y_label: str) -> Iterator[list[Axes]]:
    """One panel for each title. On leaving, they get one shared legend and are saved to `path`."""
    columns = min(len(titles), PANELS_PER_ROW)
    rows = -(-len(titles) // columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(max(3.8 * columns, 6), 3.1 * rows + 0.7), layout="constrained")
        axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
        for panel, title in zip(axes, titles, strict=True):
            panel.set_title(title, parse_math=False)
            panel.set_xlabel(x_label)
        for panel in axes[::columns]:
            panel.set_ylabel(y_label)
        yield axes
        lines = {
            label: line
            for panel in axes
            for line, label in zip(*panel.get_legend_handles_labels(), strict=True)
        }
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=columns + 1)
        figure.savefig(path, dpi=110)


def draw_band(
    panel: Axes, x: Sequence[float], curve: Sequence[Interval | None], **line_style: Any
) -> None:
    """A curve of means inside its shaded confidence band. None leaves a gap."""
    mean, low, high = np.array(
        [(point.mean, point.low, point.high) if point else (None,) * 3 for point in curve], float
    ).T
    (line,) = panel.plot(x, mean, **line_style)
    panel.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
