"""Picks the "tuned" constants of `lrpilot sim td`, on a seed that no reported result uses.

Run it as `python -m benchmarks.td_sweep`. For each task it prints every family's best settings.
"""

from itertools import product

import click
import numpy as np

from lrpilot.cli import sim_options
from lrpilot.cli.common import progress
from lrpilot.cli.sim_td import PAPER_TASKS
from lrpilot.sim.intervals import geometric_interval
from lrpilot.sim.td.experiment import Contest, compare, total_episodes
from lrpilot.sim.td.rules import Rule, backoff, fixed, slope
from lrpilot.sim.td.tasks import find_task
from lrpilot.sim.td.training import Plan

TUNING_SEED = 1
SHOWN = 4


def grid(low: float, high: float, digits: tuple[int, ...]) -> list[float]:
    values = (float(f"{digit}e{power}") for power in range(-6, 5) for digit in digits)
    return [value for value in values if low <= value <= high]


GRID = {
    "fixed": [fixed(rate) for rate in grid(2e-5, 0.05, (1, 2, 5))],
    "backoff": [backoff(*pair) for pair in product(grid(0.003, 3, (1, 3)), (0.4, 0.6, 0.8, 1))],
    "slope": [slope(*pair) for pair in product((0.002, 0.01, 0.05), grid(0.003, 300, (1, 3)))],
}


@click.command(help=__doc__)
@click.option("--task", "tasks", multiple=True, default=PAPER_TASKS, show_default=True)
@click.option("--runs", type=click.IntRange(min=1), default=10, show_default=True)
@click.option("--episodes", type=click.IntRange(min=1), default=10_000, show_default=True)
@sim_options.worker_options
def main(
    tasks: tuple[str, ...], runs: int, episodes: int, workers: int | None, ray: str | None
) -> None:
    rules = [Rule(family, arguments) for family in GRID for arguments in GRID[family]]
    contests = [Contest(find_task(name), rules) for name in tasks]
    plan = Plan(runs, episodes, episodes, TUNING_SEED)
    pool = sim_options.make_workers(workers, ray)
    with pool.joined(), progress("Sweeping", total_episodes(contests, plan)) as advance:
        curves = compare(contests, plan, pool, advance)
    for task, measured in zip(tasks, curves, strict=True):
        stable = [
            (geometric_interval(finals), rule)
            for rule, finals in zip(rules, measured.neu[:, :, -1].T, strict=True)
            if np.isfinite(finals).all()
        ]
        for family in GRID:
            scored = [(neu, rule.arguments) for neu, rule in stable if rule.name == family]
            for neu, arguments in sorted(scored, key=lambda pair: pair[0].mean)[:SHOWN]:
                click.echo(f"{task}  {neu:.2e}  {arguments}")


if __name__ == "__main__":
    main()
