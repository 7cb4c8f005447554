"""A study's table and curves."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.ppo.training import ROLLOUT
from lrpilot.sim.plotting import COLOURS, panels

Results = dict[tuple[str, str, float], list[dict[str, Any]]]  # By task, controller and rate.
SMOOTHING = 4  # Rollouts that a point of a curve looks back over.


def table(results: Results) -> str:
    """Markdown: each score's mean over seeds, and its standard error."""
    tasks = list(dict.fromkeys(key[0] for key in results))
    lines = [f"| Controller | Start rate | {' | '.join(tasks)} |", "|---" * (len(tasks) + 2) + "|"]
    for controller, rate in dict.fromkeys(key[1:] for key in results):
        scores = [[run["score"] for run in results[task, controller, rate]] for task in tasks]
        cells = [f"{np.mean(s):.0f} ± {np.std(s, ddof=1) / np.sqrt(len(s)):.0f}" for s in scores]
        lines.append(f"| `{controller}` | {_short(rate)} | {' | '.join(cells)} |")
    seconds = sum(run["seconds"] for runs in results.values() for run in runs)
    return "\n".join([*lines, "", f"CPU time: {seconds / 60:.0f} minutes", ""])


def plot(results: Results, path: Path) -> None:
    """A row of panels for each task, with one panel a controller and one curve a start rate."""
    cells = list(dict.fromkeys(key[:2] for key in results))
    rates = sorted({key[2] for key in results})
    titles = [f"{task}: {controller}" for task, controller in cells]
    with panels(path, titles, "thousands of timesteps", "episode return") as axes:
        first_of_task: dict[str, Any] = {}
        for (task, controller, rate), runs in results.items():
            panel = axes[cells.index((task, controller))]
            if first_of_task.setdefault(task, panel) is not panel:
                panel.sharey(first_of_task[task])
            curve = np.mean([_curve(run["returns"]) for run in runs], axis=0)
            timesteps = np.arange(1, len(curve) + 1) * ROLLOUT / 1000
            colour = COLOURS[rates.index(rate)]
            panel.plot(timesteps, curve, color=colour, label=f"from {_short(rate)}")
    Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(
        path
    )  # Smaller.


def _curve(returns: list[list[float]]) -> list[float]:
    windows = (returns[max(0, end - SMOOTHING) : end] for end in range(1, len(returns) + 1))
    return [float(np.mean(w)) if len(w) else np.nan for w in map(np.concatenate, windows)]


def _short(rate: float) -> str:
    return f"{rate:.0e}".replace("e-0", "e-")
