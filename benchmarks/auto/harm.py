"""Does `auto` harm a network? Random problems, each against its start rate held."""

import numpy as np

from benchmarks.auto.jobs import Jobs, markdown, typical
from benchmarks.auto.networks import HELD, SEEDS, STARTS, Arm, best_schedules, errors, numbered
from benchmarks.auto.supervised import DIVERGED, RANDOM

# An arm and a factor on its start. The first shows how far any small change scatters the results.
HIGHER = {"Holding a rate 10% higher": (HELD, 1.1), "`auto`": (Arm(True), 1.0)}
WITH_EVAL = {"`auto`, with `eval_loss`": (Arm(True, eval_loss=True), 1.0)}
OPEN_ENDED = {"`auto`, with no horizon": (Arm(True, decay=False), 1.0)}
GROUPS = {
    "Fresh data": (RANDOM[:20], HIGHER | WITH_EVAL | OPEN_ENDED),
    "400 examples": (numbered(range(60, 72), 400), HIGHER | WITH_EVAL),
}
LONG, LONG_CASES, LONG_START = 100_000, RANDOM[:4], 0.1
CLEARLY_WORSE = 1.5


def report(jobs: Jobs) -> str:
    rows = []
    for group, (cases, arms) in GROUPS.items():
        starts = best_schedules(jobs, cases)[0] * STARTS
        held = errors(jobs, cases, HELD, starts)
        for name, (arm, factor) in arms.items():
            rows.append([group, name, *_cells(errors(jobs, cases, arm, starts * factor), held)])
    starts = best_schedules(jobs, LONG_CASES)[0] * LONG_START
    cases = [case._replace(updates=LONG) for case in LONG_CASES]
    held = errors(jobs, cases, HELD, starts, SEEDS[:1])
    for name, (arm, factor) in (HIGHER | OPEN_ENDED).items():
        ended = errors(jobs, cases, arm, starts * factor, SEEDS[:1])
        rows.append([f"{LONG:,} updates", name, *_cells(ended, held)])
    header = ["Runs", "Rule", "Cases", "Diverged", f"Over {CLEARLY_WORSE}", "Mean", "Worst"]
    return "Test loss over that of the start rate held:\n\n" + markdown(header, rows)


def _cells(ended: np.ndarray, held: np.ndarray) -> list[str]:
    """A case that diverges when it is held is left out."""
    stable = np.isfinite(held).all(axis=0)
    relative = ended[:, stable] / held[:, stable]
    diverged = (relative > DIVERGED).any(axis=0)
    cases = typical(relative[:, ~diverged])
    counts = (stable.sum(), diverged.sum(), (cases > CLEARLY_WORSE).sum())
    return [*map(str, counts), f"{typical(cases):.2f}", f"{cases.max():.2f}"]
