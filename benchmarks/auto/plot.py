"""Final error against start rate: `auto` beside what is used today."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from benchmarks.auto import networks, supervised, td
from benchmarks.auto.jobs import Jobs, typical
from lrpilot.sim.plotting import COLOURS, panels

TD_TASKS, PROBLEM = ("MountainCar", "Pendulum"), "Peaks"
LOOKS = {
    "auto": (COLOURS[0], 2.4),
    "constant": (COLOURS[1], 1.4),
    "linear decay": (COLOURS[2], 1.4),
}
TOP = 60


def report(jobs: Jobs) -> str:
    path = Path(jobs.folder.parent, "start-rate.png")
    titles = [*(f"Linear TD, {name}" for name in TD_TASKS), f"Network under Adam, {PROBLEM}"]
    with panels(path, titles, "start rate", "final error ÷ the best swept schedule's") as axes:
        for panel, name in zip(axes, TD_TASKS, strict=False):
            outcome = td.measure(jobs, name, td.LONG)
            _draw(panel, "auto", td.STARTS, outcome.relative(typical(outcome.auto["Horizon"])))
            for label, family in (("constant", "fixed"), ("linear decay", "linear")):
                neu = [outcome.baselines[td.Baseline(family, rate)] for rate in td.STARTS]
                _draw(panel, label, td.STARTS, outcome.relative(np.array(neu)))
        cases = [networks.Case(PROBLEM, "Adam")]
        best, lowest = networks.best_schedules(jobs, cases)
        starts = best * networks.STARTS
        for label, arm in zip(
            LOOKS, (networks.AUTO, networks.HELD, networks.SCHEDULE), strict=True
        ):
            errors = typical(networks.errors(jobs, cases, arm, starts)) / lowest
            _draw(axes[-1], label, starts[0], errors[0])
        rival = (supervised.prodigy_errors(jobs, cases) / lowest).item()
        axes[-1].axhline(rival, color=COLOURS[4], linestyle="--", label="Prodigy, tuned")
        for panel in axes:
            panel.axhline(1, color=COLOURS[-1], linewidth=0.8, linestyle=":")
            panel.set(xscale="log", yscale="log", ylim=(0.7, TOP))
            panel.set_yticks((1, 3, 10, 30), ("1×", "3×", "10×", "30×"))
    return f"Wrote {path}"


def _draw(panel: Axes, label: str, starts: Any, errors: Any) -> None:
    colour, width = LOOKS[label]
    off_the_top = np.minimum(errors, TOP * 10)
    panel.plot(starts, off_the_top, "o-", color=colour, linewidth=width, markersize=4, label=label)
